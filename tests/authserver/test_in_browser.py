"""The consent page in Chromium, whose content security policy could stop the way back to the app."""

import pytest

from apps.authserver.models import AuthorizationCode
from tests.support.apps import App, query_of
from tests.support.browser import signed_in_page
from tests.support.upstream import Upstream
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_a_double_click_on_allow_takes_one_code_to_the_app(server, empty):
    with Upstream() as listener, signed_in_page(server, empty.owner.email, PASSWORD) as page:
        app = App(server, redirect_uris=[f"{listener.url}/callback"])
        page.goto(app.address())

        page.get_by_role("button", name="Allow").dblclick()
        page.wait_for_url(f"{listener.url}/**")

        assert app.trade(query_of(page.url)["code"]).is_success
    assert AuthorizationCode.objects.filter(client_id=app.client_id).count() == 1
