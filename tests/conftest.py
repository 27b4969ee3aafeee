"""One real server, worker and database serve all tests. Each test keeps to a workspace of its own."""

import os
import socket
import threading
from contextlib import ExitStack

import pytest
from django.conf import settings
from django.db import connection, transaction
from hypothesis import settings as property_settings

from apps.audit import services as audit
from apps.audit.wording import SENTENCES
from apps.core import loop
from apps.core.scope import unscoped
from apps.llm.targets import base as model_targets
from apps.observe.models import Retention
from apps.ops import schema
from apps.policy.models import Budget
from soit_site import environment
from soit_site.server import Server
from tests.support import openai, programs
from tests.support.api import Api
from tests.support.doors import Doors
from tests.support.furniture import furnish
from tests.support.mailbox import Mailbox
from tests.support.network import confine_to_loopback
from tests.support.providers import Provider
from tests.support.providers.issuers import Issuer
from tests.support.schema import copy_into, postgres
from tests.support.upstream import Upstream
from tests.support.workspaces import Workspace

confine_to_loopback()
property_settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
property_settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # These start the product as processes of its own, or drive a browser.
        if item.path.parent.name == "e2e":
            item.add_marker(pytest.mark.lengthy)
    # The long tests go first, so that no worker is left alone with them at the end.
    items.sort(
        key=lambda item: (
            item.path.parent.name not in ("architecture", "backup", "chaos", "deploy", "e2e", "ops")
        )
    )


@pytest.fixture(scope="session")
def server(django_db_blocker):
    """Its URL."""
    with ExitStack() as stack:
        stack.enter_context(django_db_blocker.unblock())
        if settings.SOIT_DATABASE_URL:
            port = settings.DATABASES["default"]["PORT"]
            if os.environ["TEST_DATABASE"] == "pgbouncer":
                stack.enter_context(programs.pgbouncer(stack.enter_context(postgres()).port, port))
            else:
                stack.enter_context(postgres(port))
            stack.callback(connection.close_pool)
        else:
            copy_into(settings.SOIT_DATA_DIR)
        schema.migrate()
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        settings.SOIT_PUBLIC_URL = f"http://127.0.0.1:{listener.getsockname()[1]}"
        web, ready = Server(), threading.Event()
        serving = loop.submit(web.run_on(listener, ready.set))
        assert ready.wait(30)
        yield settings.SOIT_PUBLIC_URL
        loop.stopping.set()
        web.should_exit = True
        serving.result(60)


@pytest.fixture(autouse=True)
def replies_are_as_described(request, monkeypatch):
    """With CHECK_REPLIES=1, what a test gets from the API is held against the OpenAPI description."""
    if not (os.environ.get("CHECK_REPLIES") and "server" in request.fixturenames):
        yield
        return
    from tests.support import description

    description.description(url := request.getfixturevalue("server"))
    monkeypatch.setitem(Api.gathering, url, replies := [])
    yield
    assert description.contradictions(url, [*replies]) == []


@pytest.fixture(autouse=True)
def audited_actions_have_sentences(monkeypatch):
    """Many actions' names are computed, so this watches those that the tests cause."""
    build, actions = audit.event, set()

    def watched(author, action, *args, **kwargs):
        actions.add(action)
        return build(author, action, *args, **kwargs)

    monkeypatch.setattr(audit, "event", watched)
    yield
    # Tests make up these kinds.
    unworded = {
        action for action in actions - SENTENCES.keys() if not action.startswith(("test.", "delegate."))
    }
    assert not unworded, "Give each a sentence in apps/audit/wording.py."


@pytest.fixture
def mailbox(server, settings, monkeypatch):
    with Mailbox() as box:
        monkeypatch.setenv("MAIL", box.url)
        settings.SOIT_MAIL = environment.mail("MAIL")
        yield box


@pytest.fixture(scope="session")
def vault_server():
    from tests.support.backends import Vault

    with Vault() as started:
        yield started


@pytest.fixture(scope="session")
def s3_server():
    from tests.support.backends import S3

    with S3() as started:
        yield started


@pytest.fixture
def shop():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def model():
    with Provider() as provider:
        provider.default = openai.says("Done.")
        yield provider


@pytest.fixture
def doors_for():
    with ExitStack() as stack:
        yield lambda api: stack.enter_context(Doors(api))


@pytest.fixture
def key(api):
    return api.with_key("run")


@pytest.fixture
def doors(doors_for, key):
    return doors_for(key)


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A model's retries wait for seconds. The test of that sets it back."""
    monkeypatch.setattr(model_targets, "FIRST_PAUSE_SECONDS", 0.25)


@pytest.fixture
def tidied(server):
    """Afterwards removes the budgets and retention periods, which the clock would go on checking."""
    yield
    with unscoped(), transaction.atomic():
        # Locked first, since the clock may be adding an alert to one.
        if ids := list(Budget.objects.select_for_update().order_by("id").values_list("id", flat=True)):
            Budget.objects.filter(id__in=ids).delete()
        Retention.objects.all().delete()


@pytest.fixture
def empty(server, tidied):
    return Workspace(server)


@pytest.fixture
def workspace(server, tidied, shop, model):
    furnished = Workspace(server)
    furnish(furnished.owner, shop, model)
    return furnished


@pytest.fixture
def api(workspace):
    return workspace.owner
