import html
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from apps.ledger.models import Run
from apps.schedules import scheduler
from apps.schedules.models import Schedule
from tests.support.graphs import approval, graph, value
from tests.support.network import eventually

NOW = datetime.now(UTC)
#: Once a day, at an hour that is far from the present one.
DAILY = f"0 {(NOW.hour + 12) % 24} * * *"


@pytest.fixture
def schedule(workspace, api):
    """Adds one, and returns a function that makes it due: just now, or so many of its times ago."""
    api.define({"when": value("{{ run.scheduled_for }}")})

    def add(creator=api, **fields):
        creator.post("/schedules", {"name": "daily", "cron": DAILY, "workflow": "flow", **fields})
        return make_due

    def make_due(days=0):
        with workspace.scope():
            upcoming = Schedule.objects.get().next_at
            due = upcoming - timedelta(days=days) if days else datetime.now(UTC) - timedelta(seconds=1)
            Schedule.objects.update(next_at=due)
        return due

    return add


def firings(api, count):
    found = eventually(lambda: len(found := api.all("/schedules/daily/firings")) >= count and found)
    return found[::-1]


def test_a_time_fires_once_however_many_clocks_see_it(api, schedule):
    def tick(_):
        scheduler.fire_due()
        connection.close()

    due = schedule()()
    with ThreadPoolExecutor(6) as clocks:
        list(clocks.map(tick, range(12)))

    [fired], [run] = firings(api, 1), api.all("/runs?metadata.schedule=daily")
    assert (fired["run_id"], run["principal"]) == (run["id"], api.email)
    assert datetime.fromisoformat(api.ended(run)["output"]) == due
    assert (
        api.get("/schedules/daily")["next_run_at"]
        == api.post("/schedules/preview", {"cron": DAILY})["times"][0]
    )


def test_an_agent_can_be_scheduled_and_run_now(api, model, schedule):
    schedule(workflow=None, agent="support", input="Summarise.")()
    api.ended({"id": firings(api, 1)[0]["run_id"]})

    asked = [api.post("/schedules/daily/run?wait=50", headers={"Idempotency-Key": "k"}) for _ in range(2)]

    assert (asked[0]["output"], asked[1]["idempotent_replay"]) == ("Done.", True)
    assert [request.json["messages"][-1]["content"] for request in model.received] == ["Summarise."] * 2
    assert [one["due_at"] is None for one in firings(api, 2)] == [False, True]


def test_missed_times_are_skipped_shown_and_notified(api, schedule, mailbox):
    schedule()(days=3)

    [skipped] = firings(api, 1)

    assert (skipped["status"], skipped["reason"], skipped["count"], api.all("/runs")) == (
        "skipped",
        "missed",
        3,
        [],
    )
    assert "The schedule daily skipped" in eventually(lambda: mailbox.subjects_for(api))[0]
    assert "skipped 3 times" in api.pages.get("/console/schedules/").text


def test_missed_times_are_caught_up_on_one_after_the_other(api, schedule):
    api.define({"ask": approval("{{ run.scheduled_for }}")})
    first = schedule(catch_up=True)(days=2)

    for day in range(2):
        [asked] = eventually(api.pending)
        scheduler.fire_due()
        assert datetime.fromisoformat(asked["arguments"]["message"]) == first + timedelta(days=day)
        assert len(api.all("/runs")) == day + 1
        api.decide()

    assert [one["status"] for one in firings(api, 2)] == ["started"] * 2


def test_only_so_many_times_are_caught_up_on(api, schedule, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_CATCH_UP", 2)
    schedule(catch_up=True, overlap=True)(days=5)

    assert [(one["reason"], one["count"]) for one in firings(api, 3)] == [("missed", 3), (None, 1), (None, 1)]


@pytest.mark.parametrize(
    ("overlap", "reasons"), [(False, [None, "overlap", "overlap"]), ("allow", [None] * 3)]
)
def test_an_overlap_is_skipped_unless_it_is_allowed_and_told_of_once(
    api, schedule, mailbox, overlap, reasons
):
    api.define({"ask": approval()})
    make_due = schedule(overlap=overlap)

    for count in (1, 2, 3):
        make_due()
        scheduler.fire_due()
        found = firings(api, count)
    eventually(lambda: not api.all("/deliveries?status=pending"))

    assert [one["reason"] for one in found] == reasons
    assert sum("skipped" in subject for subject in mailbox.subjects_for(api)) == (not overlap)


def test_a_time_at_which_the_run_cannot_start_is_skipped_with_the_reason(api, schedule):
    make_due = schedule()
    api.define({"one": value()}, input_schema={"required": ["order"]})
    make_due()

    assert [(one["reason"], one["message"]) for one in firings(api, 1)] == [
        ("refused", "input.order: This is required.")
    ]


def test_a_schedule_stops_visibly_when_its_principal_loses_access(workspace, api, schedule, mailbox):
    dev = workspace.member("dev")
    make_due = schedule(dev)
    api.patch(f"/members/{dev.member_id}", {"role": "viewer"})
    assert api.get("/schedules/daily")["stopped_reason"] == f"{dev.email} may not run the workflow flow."

    make_due()

    assert eventually(lambda: mailbox.subjects_for(api))[0].endswith("The schedule daily has stopped")
    assert api.refused("POST", "/schedules/daily/resume")["status"] == 403
    api.patch(f"/members/{dev.member_id}", {"role": "dev"})
    assert (api.get("/schedules/daily")["status"], api.all("/runs")) == ("stopped", [])
    assert "It has stopped." in api.pages.get("/console/schedules/daily/").text
    assert dev.post("/schedules/daily/resume")["status"] == "active"
    api.ok("DELETE", f"/members/{dev.member_id}")
    assert {change["action"] for change in api.post("/apply", api.get("/export"))["changes"]} == {"unchanged"}
    assert api.patch("/schedules/daily", {"run_as": api.email})["status"] == "active"


def test_nobody_borrows_rights_through_a_schedule(workspace, api, schedule):
    dev, admin = workspace.member("dev"), workspace.member("admin")
    api.post("/service-accounts", {"name": "robot", "role": "dev"})
    schedule(admin, run_as="robot")
    new = {"name": "mine", "cron": DAILY, "workflow": "flow"}

    refusals = [
        dev.refused("POST", "/schedules", {**new, "run_as": "robot"}),
        dev.refused("PATCH", "/schedules/daily", {"input": {"order": "mine"}}),
        dev.refused("POST", "/schedules/daily/run"),
        admin.refused("POST", "/schedules", {**new, "run_as": api.email}),
        dev.with_key("write", allowed_tools=["tool:http:lookup"]).refused("POST", "/schedules", new),
    ]

    assert {error["code"] for error in refusals} == {"FORBIDDEN"}
    assert admin.post("/schedules/daily/run")["principal"] == api.get("/service-accounts/robot")["principal"]
    paused = dev.patch("/schedules/daily", {"enabled": False})
    assert (paused["status"], paused["next_run_at"]) == ("paused", None)
    assert dev.refused("POST", "/schedules/daily/resume")["code"] == "FORBIDDEN"


def test_applying_a_manifest_again_keeps_a_schedules_principal_and_pause(workspace, api):
    entry = {
        "name": "digest",
        "cron": "0  8 * * 1-5",
        "timezone": "Europe/Berlin",
        "agent": "support",
        "input": "Hi",
    }
    api.apply(schedules=[entry])
    api.patch("/schedules/digest", {"enabled": False})

    assert workspace.member("dev").apply(schedules=[entry])["changes"][0]["action"] == "unchanged"
    assert [api.get("/schedules/digest")[name] for name in ("run_as", "status")] == [api.email, "paused"]
    assert "used by schedule digest" in api.refused("DELETE", "/agents/support")["message"]


def test_each_mistake_in_a_schedule_names_its_field(workspace, api):
    api.define({"one": value()}, input_schema={"required": ["order"]})
    right = {"name": "daily", "cron": DAILY, "agent": "support", "input": "Hi"}
    mistakes = [
        ("cron", {"cron": "daily"}),
        ("timezone", {"timezone": "Europe/Berln"}),
        ("agent", {"workflow": "flow"}),
        ("agent", {"agent": "nobody"}),
        ("input", {"input": None}),
        ("input.order", {"agent": None, "workflow": "flow", "input": None}),
        ("run_as", {"run_as": "nobody@example.com"}),
        ("run_as", {"run_as": workspace.member("viewer").email}),
    ]

    places = [
        api.refused("POST", "/schedules", {**right, **wrong})["details"]["field"] for _, wrong in mistakes
    ]

    assert places == [place for place, _ in mistakes]


def test_the_form_saves_a_schedule_as_it_was(api, schedule):
    given = {"n": 3, "code": "3", "list": [1], "text": "a\nb"}
    schedule(input=given)
    page = html.unescape(api.pages.get("/console/schedules/daily/").text)
    cells = {part: re.findall(f'name="values-{part}" value="(.*)" aria', page) for part in ("name", "value")}

    fields = {"subject": "workflow:flow", "run_as": api.email, "timezone": "UTC"}
    fields |= {"repeats": "cron", "cron": "@daily"}
    api.pages.post("/console/schedules/daily/", **fields, **{f"values-{part}": cells[part] for part in cells})

    assert [api.get("/schedules/daily")[name] for name in ("cron", "input")] == ["@daily", given]


def test_one_manifest_gives_the_grant_and_the_schedule_which_outlives_its_account(api):
    manifest = {
        "soit": 1,
        "service_accounts": [{"name": "nightly", "role": "viewer"}],
        "workflows": [{"name": "flow", **graph({"one": value()})}],
        "grants": [{"workflow": "flow", "service_account": "nightly", "permission": "run"}],
        "schedules": [{"name": "daily", "cron": DAILY, "workflow": "flow", "run_as": "nightly"}],
    }
    api.post("/apply", manifest)
    assert api.send("DELETE", "/service-accounts/nightly").is_success
    api.post("/apply", manifest)
    assert api.send("POST", "/schedules/daily/run").status_code == 403

    api.post("/schedules/daily/resume")

    assert api.ended(api.post("/schedules/daily/run"))["status"] == "succeeded"


def test_catching_up_waits_for_a_run_from_before_the_outage(workspace, api, schedule):
    api.define({"ask": approval()})
    make_due = schedule(catch_up=True)
    run = api.settled(api.post("/schedules/daily/run"))
    with workspace.scope():
        Run.objects.filter(id=run["id"]).update(created_at=NOW - timedelta(days=4))
    make_due(days=1)
    scheduler.fire_due()

    api.decide()

    assert all(one["run_id"] for one in firings(api, 2))


def test_an_idempotency_key_serves_one_schedule(api, schedule):
    schedule()
    schedule(name="other")

    first, second = (
        api.send("POST", f"/schedules/{name}/run", headers={"Idempotency-Key": "k"})
        for name in ("daily", "other")
    )

    assert (first.status_code, second.json()["code"]) == (202, "IDEMPOTENCY_MISMATCH")


def test_run_now_is_offered_only_to_those_who_may_act_for_its_principal(workspace, api, schedule):
    schedule()
    page = "/console/schedules/daily/"

    assert "Run now" in api.pages.get(page).text
    assert "Run now" not in workspace.member("dev").pages.get(page).text
