import json
import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from apps.audit.models import AuditEvent
from apps.ledger.models import Run, Step
from apps.notifications.endpoints import signed_headers
from apps.observe.models import Unsealed
from apps.ops import clock
from apps.ops.backup.post_restore import HoldSummary, hold_workspace
from apps.oversight.models import Cursor
from apps.oversight.siem import receivers, sender
from tests.support import markers
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.seal import days_pass, seal_all
from tests.support.siem import TOKEN, Datadog, Otlp, Siem, Splunk
from tests.support.storage import everything_stored
from tests.support.upstream import DROP, Answer
from tests.support.workspaces import Workspace

DOWN = Answer(status=503)
pause_after = sender.pause_after


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(sender, "pause_after", lambda _, asked: timedelta(seconds=asked or 0.05))


def noted(workspace, count=1, **fields):
    """Writes audit events in one transaction, and returns their ids."""
    with workspace.scope():
        events = [AuditEvent(**{"actor": "ann", "action": "thing.noted", **fields}) for _ in range(count)]
        return [event.id for event in AuditEvent.objects.bulk_create(events)]


def status(api, name="siem"):
    return api.get(f"/siem-streams/{name}/status")


def caught_up(api, name="siem"):
    return eventually(lambda: not (found := status(api, name))["waiting_records"] and found)


def failing(api):
    return eventually(lambda: (found := status(api))["state"] == "failing" and found)


def is_at_rest(workspace):
    return all(turn.done() for turn, own in {**sender._turns}.items() if own.id == workspace.id)


def ids(events):
    return [event["id"] for event in events]


@pytest.mark.parametrize("kind", [Siem, Otlp, Splunk, Datadog])
def test_each_kind_of_receiver_gets_audit_events_and_findings(workspace, api, model, kind):
    with kind() as siem:
        siem.connect(api)
        model.will(says("Write to bob@example.org."))
        api.ok("PUT", "/safety", {"inbound": {"email": "block"}, "outbound": {"email": "redact"}})
        run = api.run("I am ann@example.org")
        # Datadog would drop it if it were given this time as the log's own.
        [old] = noted(workspace, created_at=timezone.now() - timedelta(days=2), object_name="é\u202e")

        findings = siem.awaited("safety.finding", 2)
        [late], [change] = siem.awaited("thing.noted"), siem.awaited("safety.updated")
        assert api.post("/siem-streams/siem/test")["ok"]

    assert [(one["details"], one["outcome"]) for one in findings] == [
        ({"direction": "inbound", "kind": "email", "action": "block", "count": 1}, "denied"),
        ({"direction": "outbound", "kind": "email", "action": "redact", "count": 1}, "succeeded"),
    ]
    assert {(one["run_id"], one["actor"], one["object_name"], one["workspace"]) for one in findings} == {
        (run["id"], api.email, "model:fast", workspace.name)
    }
    assert (late["id"], late["object_name"]) == (old, "é\u202e")
    assert change["id"] == api.all("/audit-events?action=safety.updated")[0]["id"]
    assert len({tuple(one) for one in (*findings, change, *siem.named("siem_stream.test"))}) == 1
    assert not any(b"example.org" in request.body for request in siem.received)


def test_nothing_that_was_said_is_sent(workspace, api, shop, model, siem):
    siem.connect(api)
    markers.plant_in_runs(api, shop, model)
    markers.plant_elsewhere(api)
    api.patch("/agents/support", {"instructions": markers.said("prompt")})
    noted(workspace, action="call.refused", details={"reason": markers.said("in-an-old-event")})
    caught_up(api)

    assert len({event["action"] for event in siem.events}) > 20
    assert markers.found_in(json.dumps(siem.events)) == set()
    assert siem.named("agent.updated")[-1]["details"] == {"changed": ["instructions"]}


def test_a_backlog_outlasts_an_outage_and_arrives_in_order_and_in_batches(empty, siem):
    siem.default = DOWN
    siem.connect(api := empty.owner)
    wanted = noted(empty, 1200)
    seal_all(empty)
    assert failing(api)["waiting_records"] > 1200
    assert (
        "It answered 503"
        in api.pages.get(f"/admin/oversight/siemstream/{api.all('/siem-streams')[0]['id']}/change/").text
    )
    eventually(lambda: "is failing" in api.pages.get("/admin/").text)

    siem.will(DROP, Answer(status=500), Answer(status=401))
    siem.default = siem.take
    after = caught_up(api)

    assert ids(siem.named("thing.noted")) == wanted
    assert max(siem.batches) == 500
    assert len(siem.batches) <= 4
    assert (after["failures"], after["lag_seconds"], after["delivered"]) == (0, 0, len(siem.events))
    assert "It answered 401" in after["last_error"]


def test_a_batch_whose_sender_died_is_sent_again_and_the_late_answer_changes_nothing(empty, siem):
    siem.connect(api := empty.owner)
    before = caught_up(api)["delivered"]
    siem.will(lambda request: siem.release.wait(60) and siem.take(request))
    requests, [wanted] = len(siem.received), noted(empty)
    eventually(lambda: len(siem.received) > requests)

    with empty.scope():
        Cursor.objects.update(lease_expires_at=timezone.now() - timedelta(seconds=5))
    siem.awaited("thing.noted")
    siem.release.set()

    eventually(lambda: ids(siem.named("thing.noted")) == [wanted, wanted])
    eventually(lambda: is_at_rest(empty))
    assert status(api)["delivered"] == before + 1


def test_an_event_that_commits_after_a_later_one_is_not_skipped(empty, siem):
    siem.connect(empty.owner)
    early, may_commit = AuditEvent(actor="ann", action="thing.slow"), threading.Event()

    def write_slowly():
        with empty.scope(), transaction.atomic():
            # SQLite has one writer at a time, so there only the id and the time are from before.
            if connection.vendor == "sqlite":
                return early.save()
            early.save()
            return may_commit.wait(30)

    slow = threading.Thread(target=lambda: (write_slowly(), connection.close()))
    if connection.vendor != "sqlite":
        slow.start()
    [later] = noted(empty)
    siem.awaited("thing.noted")
    may_commit.set()
    if connection.vendor == "sqlite":
        slow.start()
    slow.join()

    assert ids(siem.awaited("thing.slow")) == [early.id]
    assert early.id < later


def test_a_run_with_more_findings_than_fit_in_a_batch_loses_and_repeats_none(empty, siem):
    siem.connect(empty.owner, topics=["findings"])
    found = [
        {"direction": way, "kind": "email", "action": "observe", "count": 1} for way in ("out", "in", "x")
    ]
    siem.will(siem.take, DOWN)
    with empty.scope(), transaction.atomic():
        for count in (2001, 1):
            run = Run.objects.create(
                mode="model", status="succeeded", ended_at=timezone.now(), deadline_at=timezone.now()
            )
            Step.objects.bulk_create(
                Step(run=run, key=str(n), type="model", status="succeeded", findings=found)
                for n in range(count)
            )

    siem.awaited("safety.finding", 6006)

    assert len(siem.events) == 6006


def test_a_receiver_that_takes_less_gets_smaller_batches(empty, siem):
    siem.most_bytes = 20_000
    siem.connect(empty.owner)
    wanted = noted(empty, 200)

    assert ids(siem.awaited("thing.noted", 200)) == wanted
    assert status(empty.owner)["last_error"] == ""


def test_no_request_is_larger_than_splunk_takes(empty):
    with Splunk() as splunk:
        splunk.connect(empty.owner)
        noted(empty, 200, details={"text": "x" * 7000})
        noted(empty, details={"text": "x" * 2_000_000})

        assert splunk.awaited("thing.noted", 201)[-1]["details"] == {"omitted": True}
        assert max(len(request.body) for request in splunk.received) <= splunk.most_bytes


def test_an_event_that_is_refused_goes_without_its_details_and_holds_up_no_other(empty, siem):
    siem.default = lambda request: (
        Answer(status=400) if b"indigestible" in request.body else siem.take(request)
    )
    siem.connect(empty.owner)
    with transaction.atomic():
        for count, text in ((20, "fine"), (1, "indigestible"), (20, "fine")):
            noted(empty, count, details={"text": text})

    details = [event["details"] for event in siem.awaited("thing.noted", 41)]

    assert details == [*[{"text": "fine"}] * 20, {"omitted": True}, *[{"text": "fine"}] * 20]


@pytest.mark.parametrize("refusal", [400, 403])
def test_an_event_that_is_refused_for_what_a_caller_chose_goes_with_only_its_ids(empty, siem, refusal):
    siem.default = lambda request: Answer(status=refusal) if b"odd-" in request.body else siem.take(request)
    siem.connect(empty.owner)
    chosen = dict.fromkeys(("user_agent", "request_id", "object_name", "actor", "address"), "odd-text")
    wanted = [*noted(empty, outcome="denied", details={"a": 1}, **chosen), *noted(empty, details={"a": 1})]

    bare, whole = siem.awaited("thing.noted", 2)

    assert ids([bare, whole]) == wanted
    assert (bare["outcome"], bare["workspace_id"], bare["details"]) == ("denied", empty.id, {"omitted": True})
    assert (list(bare), whole["details"]) == (list(whole), {"a": 1})
    after = caught_up(empty.owner)
    assert (after["state"], f"{wanted[0]} was sent only in part" in after["last_error"]) == ("ok", True)


def test_a_workspace_whose_events_are_all_refused_delays_no_other_and_loses_none(empty, siem, monkeypatch):
    monkeypatch.setattr(sender, "pause_after", lambda failures, _: timedelta(hours=failures >= 3))
    siem.default = lambda request: Answer(status=403) if b"thing.odd" in request.body else siem.take(request)
    sibling, management = empty.sibling(), empty.tenant.management
    siem.connect(admin := empty.tenant_admin())
    noted(empty, action="thing.odd", details={"a": 1})
    eventually(lambda: status(admin)["failures"] == 3)

    noted(sibling)
    siem.awaited("thing.noted")
    eventually(lambda: is_at_rest(management))

    stuck = status(admin)
    assert (stuck["state"], stuck["failures"]) == ("failing", 3)
    assert stuck["next_attempt_at"] > (timezone.now() + timedelta(minutes=50)).isoformat()
    assert "is failing" in admin.pages.get("/admin/").text
    siem.default = siem.take
    assert admin.post("/siem-streams/siem/test")["ok"]
    assert siem.awaited("thing.odd")[0]["details"] == {"a": 1}
    assert caught_up(admin)["state"] == "ok"


def test_otlp_records_are_described_and_a_partial_success_is_reported_and_not_repeated(empty):
    with Otlp() as otlp:
        otlp.connect(api := empty.owner)
        caught_up(api)
        otlp.will(Otlp.receipt(rejected_log_records=2, error_message=f"Too old for {TOKEN}"))
        began, wanted = timezone.now(), noted(empty, 3, outcome="denied")
        eventually(lambda: status(api)["rejected"] == 2)
        after = caught_up(api)
        assert otlp.named("thing.noted") == []

        api.post("/siem-streams/siem/resend", {"since": began.isoformat()})
        assert ids(otlp.awaited("thing.noted", 3)) == wanted
        otlp.will(Otlp.receipt(error_message="Only a warning."))
        noted(empty, outcome="denied")
        assert caught_up(api)["rejected"] == 2
        [last] = noted(empty, outcome="denied", created_at=began)
        caught_up(api)

    assert "It dropped 2 of the 3 events" in after["last_error"]
    assert "Too old for" in after["last_error"]
    assert TOKEN not in after["last_error"]
    [record] = otlp.last.resource_logs[0].scope_logs[0].log_records
    attributes = {one.key: one.value.string_value for one in record.attributes}
    assert (record.severity_text, record.event_name) == ("WARN", "soit.audit")
    assert record.time_unix_nano // 1000 == round(began.timestamp() * 1e6)
    assert (attributes["log.record.uid"], attributes["soit.workspace_id"]) == (last, empty.id)


def test_retry_after_is_honoured_and_a_test_that_succeeds_ends_the_pause(empty, siem):
    siem.will(Answer(status=429, headers={"Retry-After": "600"}))
    siem.connect(api := empty.owner)

    assert failing(api)["next_attempt_at"] > (timezone.now() + timedelta(seconds=590)).isoformat()
    assert api.post("/siem-streams/siem/test")["ok"]
    siem.awaited("siem_stream.created")


@pytest.mark.parametrize(
    ("failures", "asked", "least", "most"),
    [(1, None, 0.8, 1), (4, 0, 6.4, 8), (10**6, None, 240, 300), (1, 90, 90, 90), (1, 1e99, 3600, 3600)],
)
def test_the_pause_doubles_up_to_a_bound(failures, asked, least, most):
    assert least <= pause_after(failures, asked).total_seconds() <= most


@pytest.mark.parametrize("kind", [Otlp, Splunk, Datadog])
def test_a_sign_in_page_is_not_taken_for_a_receipt(empty, kind):
    with kind() as siem:
        siem.default = Answer("<html>Sign in</html>", headers={"Content-Type": "text/html"})
        siem.connect(empty.owner)

        assert "not as such a receiver does" in failing(empty.owner)["last_error"]
        assert status(empty.owner)["delivered"] == 0


def test_a_stream_obeys_egress_and_its_secrets_hosts_and_stores_no_secret(empty):
    with Splunk() as splunk, Siem() as other:
        splunk.connect(api := empty.owner)
        caught_up(api)

        def tested(**changes):
            api.patch("/siem-streams/siem", changes)
            return api.post("/siem-streams/siem/test")

        assert tested(url=other.url)["reason"] == "host_not_allowed"
        api.ok("PUT", "/egress", {"allow_private": [splunk.host, other.host]})
        assert tested()["reason"] == "secret_not_bound"
        assert tested(url=splunk.url)["message"].endswith("should end in /services/collector/event.")
        splunk.default = lambda request: Answer({"text": f"Bad {request.headers['Authorization']}"}, 403)
        assert "It said" in tested(url=splunk.url + splunk.path)["message"]
        eventually(lambda: "It said" in status(api)["last_error"])

        assert other.received == []
        assert TOKEN not in everything_stored(empty) + status(api)["last_error"]
        assert "siem_stream siem" in api.refused("DELETE", "/secrets/siem")["message"]


def test_a_batch_can_be_signed(empty, siem):
    (api := empty.owner).post("/secrets", {"name": "signing", "value": "to sign with", "hosts": [siem.host]})
    siem.connect(api, signing_secret_id="signing")
    siem.awaited("siem_stream.created")

    headers, body = siem.received[0].headers, siem.received[0].body
    expected = signed_headers("to sign with", headers["webhook-id"], int(headers["webhook-timestamp"]), body)
    assert headers["webhook-signature"] == expected["webhook-signature"]


def test_a_tenants_stream_covers_all_its_workspaces_and_none_can_stop_it(server, empty, siem):
    admin, stranger = empty.tenant_admin(), Workspace(server)
    stream = siem.connect(admin)
    later = empty.sibling()
    api = later.owner
    api.ok("PUT", "/egress", {"block": [siem.host]})
    api.post("/holds", {})
    api.post("/apply?prune=true", {"soit": 1, "siem_streams": []})
    assert api.refused("DELETE", f"/siem-streams/{stream['id']}")["status"] == 404

    noted(stranger)
    seal_all(stranger)
    for workspace in (empty, later):
        noted(workspace)
    siem.awaited("thing.noted", 2)
    caught_up(admin)

    assert {one["workspace_id"] for one in siem.events} == {empty.id, later.id, empty.tenant.management_id}
    assert siem.named("hold.placed")[0]["tenant"] == empty.tenant.name
    assert "The tenant also sends" in api.pages.get("/admin/oversight/siemstream/").text


def test_a_workspaces_stream_has_only_its_own_events_from_when_it_was_added(empty, siem):
    [earlier] = noted(empty, action="thing.earlier")
    seal_all(empty)
    siem.connect(api := empty.owner)
    noted(sibling := empty.sibling())
    seal_all(sibling)
    caught_up(api)
    assert siem.named("thing.earlier") == []

    api.post("/siem-streams/siem/resend", {"since": "2020-01-01T00:00:00Z"})

    assert ids(siem.awaited("thing.earlier")) == [earlier]
    assert {event["workspace_id"] for event in siem.events} == {empty.id}


def test_receivers_that_hang_delay_neither_the_tenants_stream_nor_another_tenants(server, empty, monkeypatch):
    monkeypatch.setattr(sender, "MOST_AT_ONCE", 2)
    with ExitStack() as stack:
        hung, own, others = (stack.enter_context(Siem()) for _ in range(3))
        hung.default = lambda _: hung.release.wait(60) and DOWN
        hung.connect(empty.owner)
        for name in "abc":
            empty.owner.post("/siem-streams", {"name": name, "url": hung.url})
        eventually(lambda: len(hung.received) == 2)

        own.connect(empty.tenant_admin())
        others.connect((stranger := Workspace(server)).owner)
        for workspace, receiver in ((empty, own), (stranger, others)):
            noted(workspace)
            receiver.awaited("thing.noted")

        assert len(hung.received) == 2


def test_an_answer_that_never_ends_is_given_up(empty, siem, monkeypatch):
    monkeypatch.setattr(receivers, "TIMEOUT_SECONDS", 0.3)
    siem.default = lambda _: Answer(iter(lambda: b"" if siem.release.wait(0.05) else b" ", b""))
    siem.connect(empty.owner)

    assert "did not answer in time" in failing(empty.owner)["last_error"]


def test_retention_keeps_a_record_until_the_tenants_stream_has_sent_it(workspace, api, siem):
    siem.default = DOWN
    siem.connect(admin := workspace.tenant_admin())
    api.ok("PUT", "/safety", {"outbound": {"email": "redact"}})
    api.ok("PUT", "/retention", {"records_days": 30})
    run, [event] = api.run("I am ann@example.org"), noted(workspace)

    days_pass(workspace, 31)
    assert api.get(f"/runs/{run['id']}")["erased_at"]
    siem.default = siem.take
    caught_up(admin)
    assert ids(siem.named("thing.noted")) == [event]
    assert siem.named("safety.finding")[0]["run_id"] == run["id"]

    days_pass(workspace, 31)
    assert api.all("/runs") == api.all("/audit-events?action=thing.noted") == []


def test_a_workspaces_own_stream_keeps_a_record_only_until_the_tenants_period_ends(workspace, api, siem):
    workspace.tenant_admin().ok("PUT", f"/tenants/{workspace.name}/retention", {"records_days": 60})
    api.ok("PUT", "/retention", {"records_days": 30})
    siem.default = DOWN
    siem.connect(api)
    api.run()
    noted(workspace)

    def kept_after(days):
        days_pass(workspace, days)
        return len(api.all("/runs")), len(api.all("/audit-events?action=thing.noted"))

    assert [kept_after(59), kept_after(61)] == [(1, 1), (0, 0)]
    siem.default = siem.take
    assert caught_up(api)["state"] == "ok"


def test_after_a_restore_it_waits_for_the_hold_and_then_sends_both_logs(empty, siem):
    siem.default = DOWN
    siem.connect(api := empty.owner)
    [before] = noted(empty)
    seal_all(empty)
    with empty.scope(), transaction.atomic():
        hold_workspace(api.actor.workspace, timezone.now().isoformat(), 0, HoldSummary())
    [after] = noted(empty)
    with empty.scope():
        eventually(lambda: not Unsealed.objects.exists() and is_at_rest(empty))
        siem.default, turns = siem.take, Cursor.objects.get().lease_epoch
        Cursor.objects.update(due_at=timezone.now() - timedelta(seconds=1))
        ticked = clock.ticked_at
        eventually(lambda: clock.ticked_at > ticked + 0.3)
        assert Cursor.objects.get().lease_epoch == turns
    assert (status(api)["state"], siem.events) == ("on_hold", [])

    api.ok("DELETE", f"/holds/{api.all('/holds')[0]['id']}")

    assert sorted(ids(siem.awaited("thing.noted", 2))) == [before, after]


def test_sending_again_from_a_later_time_skips_nothing(empty, siem):
    siem.default = DOWN
    siem.connect(empty.owner)
    wanted = noted(empty)
    seal_all(empty)

    empty.owner.post("/siem-streams/siem/resend", {"since": "2999-01-01T00:00:00Z"})
    siem.default = siem.take

    assert ids(siem.awaited("thing.noted")) == wanted


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"headers": {"Authorization": "Splunk 1234"}}, "headers"),
        ({"headers": {"Content-Type": "text/plain"}}, "headers"),
        ({"topics": []}, "topics"),
        ({"url": "https://siem.example.com/?api_key=1"}, "url"),
    ],
)
def test_a_definition_that_cannot_work_or_holds_a_credential_is_refused(empty, fields, field):
    definition = {"name": "siem", "url": "https://siem.example.com/", **fields}

    assert empty.owner.refused("POST", "/siem-streams", definition)["details"]["field"].startswith(field)


def test_a_manifest_declares_a_bounded_number_of_streams(empty):
    streams = [
        {"name": f"s{n}", "url": "https://siem.example.com/", "topics": ["findings"]} for n in range(6)
    ]

    assert (
        "can have 5 streams"
        in empty.owner.refused("POST", "/apply", {"soit": 1, "siem_streams": streams})["message"]
    )
    report = empty.owner.apply(siem_streams=streams[:1])

    assert "allowlist" in json.dumps(report["warnings"])
    assert "siem_streams" in empty.owner.send("GET", "/export").text
    assert status(empty.owner, "s0")["state"] == "ok"


def test_the_admin_adds_tests_and_rewinds_a_stream(empty):
    api, pages = empty.owner, "/admin/oversight/siemstream"
    with Splunk() as splunk:
        api.post("/secrets", {"name": "hec", "value": TOKEN, "hosts": [splunk.host]})
        seal_all(empty)
        header = {"headers-name": "Authorization", "headers-value": "Splunk ", "headers-secret": "hec"}
        fields = {"name": "siem", "format": "splunk", "url": splunk.url + splunk.path, "topics": ["audit"]}
        page = api.pages.post(f"{pages}/add/", **fields, **header).headers["Location"].removesuffix("change/")

        assert "allowlist" in api.pages.post(f"{page}test/").text
        api.ok("PUT", "/egress", {"allow_private": [splunk.host]})
        assert "It works" in api.pages.post(f"{page}test/").text
        api.pages.post(f"{page}resend/", since="yesterday")
        assert "Give the date and the time" in api.pages.get(f"{page}change/").text
        api.pages.post(f"{page}resend/", since="2020-01-01T00:00")
        splunk.awaited("secret.created")
