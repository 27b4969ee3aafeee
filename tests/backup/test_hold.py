"""What a restore does to one workspace, on the shared server."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.files.storage import default_storage
from django.db import transaction
from django.utils import timezone

from apps.knowledge.models import Edition
from apps.knowledge.sweeper import sweep
from apps.ledger.models import Artifact, Spend
from apps.notifications.endpoints import signed_headers
from apps.observe.retention import eraser
from apps.ops.backup import post_restore
from apps.outbox import backup_guard
from apps.outbox.models import Delivery
from apps.schedules import scheduler
from apps.schedules.models import Schedule
from apps.tenancy import models
from apps.tools.mcp import sync
from apps.tools.models import McpServer
from tests.support.api import Api
from tests.support.graphs import child, question, refund, value
from tests.support.knowledge import Base
from tests.support.mcp import Scripted, install
from tests.support.network import eventually
from tests.support.seal import problems, seal_all
from tests.support.upstream import Answer, Upstream
from tests.support.workspaces import Workspace

HOLDS = "/admin/policy/hold/"


def restore(workspace):
    """Returns the hold's route."""
    with workspace.scope(), transaction.atomic():
        row = models.Workspace.objects.get(id=workspace.id)
        post_restore.hold_workspace(row, timezone.now().isoformat(), 0, post_restore.HoldSummary())
    [hold] = [one for one in workspace.owner.all("/holds") if one["is_of_a_restore"]]
    return f"/holds/{hold['id']}"


def test_only_an_owner_who_is_signed_in_lifts_it_and_other_holds_stay(workspace, api):
    earlier, admin = api.post("/holds", {"reason": "An incident"}), workspace.member("admin")
    key, hold = api.with_key("admin"), restore(workspace)

    for caller in (admin, key):
        assert "Only an owner" in caller.refused("DELETE", hold)["message"]
    assert "Only an owner can lift" in admin.pages.get(HOLDS).text
    assert admin.pages.post(HOLDS, lift=hold.rpartition("/")[2]).status_code == 403
    assert "restored from a backup" in api.invoke("lookup", {"order": "7"}).json()["message"]

    assert api.pages.confirm(HOLDS, revoke=key.key_id).status_code == 302
    assert key.refused("GET", "/me")["status"] == 401
    assert api.get(hold)["restore"]["api_keys"][0]["revoked_at"]
    api.pages.post(HOLDS, lift=hold.rpartition("/")[2])
    assert [one["id"] for one in api.all("/holds")] == [earlier["id"]]
    assert api.get(f"/holds/{earlier['id']}")["restore"] is None


def test_a_write_in_flight_is_in_doubt_and_its_run_waits_for_a_person(workspace, api, shop):
    api.define({"pay": refund(), "again": refund("8")}, "pay>again", name="inner")
    api.define({"inner": child("inner")})
    shop.will(shop.hang)
    run = api.flow(wait=0)
    eventually(lambda: shop.received)

    hold = restore(workspace)
    shop.release.set()

    parent, inner = api.get(hold)["restore"]["runs"]
    assert (parent["id"], parent["status"], parent["may_have_called"]) == (
        run["id"],
        "paused",
        ["workflow:inner"],
    )
    assert [(call["tool"], call["status"]) for call in inner["calls"]] == [("tool:http:refund", "in_doubt")]
    assert inner["calls"][0]["idempotency_key"] in api.pages.get(HOLDS).text
    with workspace.scope():
        assert [(spend.reserved, str(spend.amount.normalize())) for spend in Spend.objects.all()] == [
            (0, "0.002")
        ]
    api.ok("DELETE", hold)
    api.resolve("happened")
    assert (api.settled(run)["status"], len(shop.received)) == ("paused", 1)

    api.steer(run, "resume")
    assert api.ended(run)["status"] == "succeeded"
    assert [request.path for request in shop.received] == ["/orders/7/refunds", "/orders/8/refunds"]
    seal_all(workspace)
    assert problems(workspace) == []


def test_the_page_resumes_and_cancels_and_nothing_is_sent_before_the_lifting(workspace, api, shop):
    api.define({"ask": question(), "pay": refund()}, "ask>pay")
    kept, dropped, rehearsed = api.flow(), api.flow(), api.flow(sandbox=True)
    hold = restore(workspace)
    assert api.settled(rehearsed)["status"] == "waiting_input"
    assert "Resumes when" not in api.pages.get(HOLDS).text

    api.pages.post(HOLDS, cancel=dropped["id"])
    api.pages.post(HOLDS, resume=kept["id"])
    api.flow()
    page = api.pages.get(HOLDS).text
    assert (page.count("Resumes when the hold is lifted"), f"Cancel {kept['id']}" in page) == (1, True)
    assert "began after the restore</a>, 1 will go on" in page
    assert api.settled(kept)["status"] == "waiting_input"
    assert api.steer(kept, "resume", input={"word": "yes"})["waiting_on"]["reason"] == "hold"
    assert [run["status"] for run in api.get(hold)["restore"]["runs"]] == [
        "paused",
        "canceled",
        "waiting_input",
    ]
    assert shop.received == []

    api.ok("DELETE", hold)
    assert (api.ended(kept)["status"], len(shop.received)) == ("succeeded", 1)


def test_neither_an_answer_nor_an_approval_sets_a_paused_run_going(workspace, api, shop):
    api.apply(rules=[{"name": "ask", "when": "run.workflow == 'approved'", "action": "require_approval"}])
    api.define({"ask": question(), "pay": refund()}, "ask>pay")
    api.define({"pay": refund()}, name="approved")
    asking, approved = api.flow(), workspace.member("dev").flow(name="approved")
    api.ok("DELETE", restore(workspace))

    api.send("POST", f"/runs/{asking['id']}/resume", {"input": {"word": "yes"}})
    api.decide()

    assert ([api.settled(run)["status"] for run in (asking, approved)], shop.received) == (["paused"] * 2, [])
    api.steer(approved, "resume")
    assert (api.ended(approved)["status"], len(shop.received)) == ("succeeded", 1)


def test_an_approved_direct_call_is_not_sent_by_its_repeat(workspace, api, shop):
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    caller = workspace.member("dev")
    caller.invoke("refund", {"order": "7"}, key="once")
    api.decide()

    [shown] = api.get(hold := restore(workspace))["restore"]["runs"]
    api.ok("DELETE", hold)

    assert (shown["status"], shown["calls"][0]["tool"]) == ("canceled", "tool:http:refund")
    assert "Look at the remote system" in caller.invoke("refund", {"order": "7"}, key="once").text
    assert shop.received == []


def test_a_direct_write_in_flight_is_in_doubt(workspace, api, shop):
    shop.will(shop.hang)
    with ThreadPoolExecutor(1) as caller:
        caller.submit(api.invoke, "refund", {"order": "7"})
        eventually(lambda: shop.received)
        restore(workspace)
        [call] = eventually(api.in_doubt)
        shop.release.set()

    assert (call["tool"], len(shop.received)) == ("tool:http:refund", 1)


def test_no_schedule_fires_and_none_catches_up(workspace, api):
    api.define({"done": value()})
    cron = f"0 {(timezone.now().hour + 12) % 24} * * *"
    api.post("/schedules", {"name": "daily", "cron": cron, "workflow": "flow", "catch_up": True})
    hold = restore(workspace)
    with workspace.scope():
        upcoming = Schedule.objects.get().next_at
        Schedule.objects.update(next_at=upcoming - timedelta(days=3))

    scheduler.fire_due()
    assert api.refused("POST", "/schedules/daily/run")["code"] == "ON_HOLD"
    assert api.get(hold)["restore"]["schedules"] == ["daily"]
    api.ok("DELETE", hold)
    scheduler.fire_due()

    assert [(one["reason"], one["count"]) for one in api.all("/schedules/daily/firings")] == [("missed", 3)]
    assert api.all("/runs") == []
    with workspace.scope():
        assert Schedule.objects.get().next_at == upcoming


def test_a_trigger_is_refused_until_the_lifting(workspace, api):
    api.post("/secrets", {"name": "signing", "value": "a signing secret", "hosts": ["shop.example.com"]})
    api.define({"done": value()})
    url = api.post("/triggers", {"name": "hook", "workflow": "flow", "secret_id": "signing"})["url"]
    signed = signed_headers("a signing secret", "msg_1", int(time.time()), b"{}")
    hold = restore(workspace)

    assert Api(api.url).refused("POST", url, b"{}", headers=signed)["code"] == "ON_HOLD"
    api.ok("DELETE", hold)
    assert Api(api.url).post(url, b"{}", headers=signed)["idempotent_replay"] is False


def test_deliveries_wait_in_the_restored_workspace_alone(server):
    restored, other = Workspace(server), Workspace(server)
    hold = restore(restored)
    with Upstream() as chat:
        for path, api in (("restored", restored.owner), ("other", other.owner)):
            hook = {"name": "chat", "url": f"{chat.url}/{path}", "format": "slack", "topics": ["failed_runs"]}
            api.apply(egress={"allow_private": [chat.host]}, webhooks=[hook])
            api.define({"broken": value("{{ input.absent.field }}")})
            assert api.flow()["status"] == "failed"

        eventually(lambda: other.owner.all("/deliveries?status=delivered"))
        assert [request.path for request in chat.received] == ["/other"]
        assert {one["attempts"] for one in restored.owner.all("/deliveries")} == {0}
        restored.owner.ok("DELETE", hold)
        eventually(lambda: [request.path for request in chat.received] == ["/other", "/restored"])


def test_no_mcp_server_is_read_in_the_background(workspace, api):
    with Scripted() as crm:
        install(api, crm)
        hold, asked, due = restore(workspace), len(crm.received), timezone.now()
        with workspace.scope():
            McpServer.objects.update(next_sync_at=due)
        sync.sync_due()
        with workspace.scope():
            assert McpServer.objects.get().next_sync_at == due

        api.ok("DELETE", hold)
        eventually(lambda: len(crm.received) > asked)


def test_a_second_restore_keeps_the_time_of_the_first_backup(workspace, api):
    first = api.get(restore(workspace))["restore"]["backup_at"]

    assert api.get(restore(workspace))["restore"]["backup_at"] == first


def test_an_erased_file_stays_until_the_backup_has_ended(workspace, api, shop):
    assert backup_guard.CONSUMER == eraser.FILES
    shop.will(Answer({"long": "x" * 140_000}))
    run_id = api.invoke("lookup", {"order": "7"}).json()["run_id"]
    seal_all(workspace)
    with workspace.scope():
        path = Artifact.objects.first().path

    with backup_guard.postponing_file_deletion(), workspace.scope():
        eraser.erase_content([run_id], "test", timezone.now())
        time.sleep(1.5)
        assert Delivery.objects.get(consumer=eraser.FILES).attempts == 0
        assert default_storage.exists(path)

    eventually(lambda: not default_storage.exists(path))


def test_a_deleted_documents_file_stays_until_the_backup_has_ended(workspace, api):
    document = (base := Base.create(api)).add()
    with workspace.scope():
        path = Edition.objects.get().path

    with backup_guard.postponing_file_deletion():
        api.ok("DELETE", f"{base.path}/documents/{document['id']}")
        assert (base.found("trains"), default_storage.exists(path)) == ([], True)

    sweep(is_whole=False)
    assert not default_storage.exists(path)


@pytest.mark.lengthy
def test_retention_erases_nothing_under_the_restored_terms(workspace, api):
    run_id, hold = api.invoke("lookup", {"order": "7"}).json()["run_id"], restore(workspace)
    api.apply(retention={"content_free": True, "grace_seconds": 2})

    time.sleep(4)
    assert api.get(f"/runs/{run_id}")["erased_at"] is None

    api.ok("DELETE", hold)
    eventually(lambda: api.get(f"/runs/{run_id}")["erased_at"])
