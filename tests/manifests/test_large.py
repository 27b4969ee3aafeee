"""However long an apply takes, calls go on meanwhile, and it is still all or nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from django.db import IntegrityError, connection, transaction

from apps.audit.models import AuditEvent
from apps.core import long_transactions
from apps.core.db.sqlite import staging
from apps.core.errors import SoitError
from apps.manifests import apply
from apps.tenancy.models import Group, Workspace
from tests.support.network import eventually

ORDER = {"order": "7"}
on_sqlite = pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite stages a transaction.")


def tools(shop, *names):
    return [{"name": name, "http": {"url": f"{shop.url}/{name}"}} for name in names]


def names(api, path):
    return {one["name"] for one in api.all(path)}


@contextmanager
def slow_apply(api, monkeypatch, query="", **sections):
    """Holds an apply after its last write until the block ends. Yields the future of its response."""
    is_written, goes_on, load = threading.Event(), threading.Event(), apply.load_policy

    def wait_once(workspace):
        if not is_written.is_set():
            is_written.set()
            assert goes_on.wait(60)
        return load(workspace)

    monkeypatch.setattr(apply, "load_policy", wait_once)
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(api.send, "POST", f"/apply{query}", {"soit": 1, **sections})
        assert is_written.wait(60)
        try:
            yield response
        finally:
            goes_on.set()


@pytest.mark.parametrize("query", ["", "?dry_run=true"])
def test_calls_go_on_during_an_apply_and_see_none_of_it(api, shop, monkeypatch, query):
    with slow_apply(api, monkeypatch, query, tools=tools(shop, "one", "two")) as response:
        assert api.invoke("refund", ORDER).is_success
        assert names(api, "/tools") == {"lookup", "refund"}

    assert response.result().is_success
    assert names(api, "/tools") - {"lookup", "refund"} == (set() if query else {"one", "two"})


def test_pruning_cancels_a_run_that_started_while_it_was_prepared(api, model, monkeypatch):
    model.will(model.hang)
    with slow_apply(api, monkeypatch, "?prune=true", agents=[]) as response:
        run = api.post("/agents/support/runs", {"input": "Hello"})
        eventually(lambda: model.received)

    assert response.result().is_success
    assert api.ended(run)["status"] == "canceled"


@on_sqlite
def test_an_apply_is_judged_again_if_the_workspace_changed_meanwhile(api, shop, monkeypatch):
    api.apply(tools=tools(shop, "spare"))
    agent = {"name": "new", "model": "fast", "tools": ["spare"]}

    with slow_apply(api, monkeypatch, tools=tools(shop, "one"), agents=[agent]) as response:
        api.ok("DELETE", "/tools/spare")

    assert (response.result().status_code, "spare" in response.result().text) == (400, True)
    assert (names(api, "/tools"), names(api, "/agents")) == ({"lookup", "refund"}, {"support"})


def run_long(workspace, work):
    with workspace.scope():
        return long_transactions.run(work, Workspace.objects.filter(id=workspace.id))


def in_another_thread(workspace, change):
    def work():
        with workspace.scope():
            change()
        connection.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def groups(workspace):
    with workspace.scope():
        return dict(Group.objects.values_list("name", "members"))


def test_work_sees_its_own_writes_keeps_its_savepoints_and_has_its_hooks_called_once(empty, workspace):
    for one in (empty, workspace):
        one.owner.apply(groups=[{"name": name, "members": []} for name in ("changed", "replaced")])
    seen = []

    def work():
        with suppress(IntegrityError), transaction.atomic():
            Group.objects.all().delete()
            transaction.on_commit(lambda: seen.append("undone"))
            [Group.objects.create(name="twice") for _ in range(2)]
        Group.objects.create(name="new", members=[])
        Group.objects.filter(name="replaced").delete()
        Group.objects.create(name="replaced", members=["b"])
        Group.objects.filter(name="changed").update(members=["a"])
        transaction.on_commit(lambda: in_another_thread(empty, lambda: seen.append(groups(empty))))
        return groups(empty)

    expected = {"new": [], "replaced": ["b"], "changed": ["a"]}
    assert (run_long(empty, work), seen) == (expected, [expected])
    assert groups(workspace) == {"changed": [], "replaced": []}


@on_sqlite
def test_a_change_to_the_same_row_meanwhile_is_not_undone(empty):
    empty.owner.apply(groups=[{"name": "team", "members": []}])
    rivals = [lambda: Group.objects.update(members=["theirs"])]

    def work():
        Group.objects.update(members=[*Group.objects.get().members, "mine"])
        while rivals:
            in_another_thread(empty, rivals.pop())

    run_long(empty, work)

    assert groups(empty) == {"team": ["theirs", "mine"]}
    assert connection.cursor().execute("PRAGMA foreign_keys").fetchall() == [(1,)]
    assert connection.cursor().execute("SELECT name FROM temp.sqlite_master").fetchall() == []


@on_sqlite
def test_work_that_cannot_be_staged_holds_the_lock_only_briefly(empty, monkeypatch):
    empty.owner.apply(groups=[{"name": "team", "members": []}])
    monkeypatch.setattr(staging, "MAX_COPIED_ROWS", 0)
    run_long(empty, lambda: Group.objects.update(members=["quick"]))
    monkeypatch.setattr(long_transactions, "MAX_LOCKED_SECONDS", -1)

    with pytest.raises(SoitError, match="smaller parts"):
        run_long(empty, lambda: Group.objects.update(members=["slow"]))

    assert groups(empty) == {"team": ["quick"]}


@on_sqlite
def test_an_apply_adds_to_the_audit_trail_without_copying_it(empty, monkeypatch):
    copied, copy = set(), staging.Stage._copy_rows
    monkeypatch.setattr(
        staging.Stage, "_copy_rows", lambda stage, table: (copied.add(table), copy(stage, table))
    )

    empty.owner.apply(groups=[{"name": "team", "members": []}])

    assert "tenancy_workspace" in copied
    assert "audit_auditevent" not in copied
    with empty.scope():
        assert AuditEvent.objects.filter(action="group.created").count() == 1
