"""What `make run` opens on."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from apps.demo.past import PastClock
from tests.support.api import Pages
from tests.support.instances import EMAIL, PASSWORD, Instance


def age_of(row):
    return datetime.now(UTC) - datetime.fromisoformat(row["created_at"])


def test_the_sample_history_is_labelled_true_to_the_ledger_and_made_once(tmp_path):
    with Instance(tmp_path) as instance:
        server = instance.serve("--demo", "--sample-history")
        api = instance.admin()
        runs = api.all("/runs?limit=200")
        *tagged, ingestion = runs

        assert "incomplete" not in instance.log
        assert age_of(tagged[-1]) > timedelta(weeks=4) > timedelta(hours=1) > age_of(runs[0]) > timedelta(0)
        assert sorted(runs, key=age_of) == runs
        assert (ingestion["mode"], api.all("/runs?limit=200&tag=sample")) == ("ingestion", tagged)
        assert {run["error"]["code"] for run in runs if run["error"]} == {"PROVIDER_ERROR", "BUDGET_EXCEEDED"}
        assert {one["status"] for one in api.all("/approvals")} == {"pending", "approved", "rejected"}
        assert min(len(api.all(path)) for path in ("/conversations", "/chats", "/policy/revisions")) > 1
        assert [run["output"] for run in runs if run["mode"] == "workflow"] == [{"urgent": [101]}]
        assert [schedule["enabled"] for schedule in api.all("/schedules")] == [False]
        assert {bool(key["last_used_at"]) for key in api.all("/api-keys")} == {True}
        assert [member["email"] for member in api.all("/members")] == [EMAIL]
        budget = api.get("/budgets/sample-finance")
        assert Decimal(budget["spent"]) < Decimal(budget["amount"])
        figures, costs = api.get("/observe/figures?period=90d"), api.get("/observe/costs?group_by=group")
        assert Decimal(figures["total"]["cost"]) == Decimal(costs["total"]) > 1
        assert len(costs["results"]) >= 3
        pages = Pages.signed_in(instance.url, EMAIL, PASSWORD)
        assert all(
            "five weeks of sample history" in pages.get(path).text for path in ("/console/", "/admin/")
        )
        assert "0 of 11 done" in pages.get("/console/").text

        old = next(run for run in reversed(runs) if run["mode"] == "agent")
        replayed = api.steer(old, "replay", mode="recorded")
        assert replayed["output"] == old["output"] != ""
        assert age_of(replayed) < timedelta(minutes=10)
        assert api.ended({"id": api.decide()["run_id"]})["status"] == "succeeded"
        # The replay and the approval are the reader's own work.
        assert "2 of 11 done" in pages.get("/console/").text
        instance.command("verify", "--ledger")

        before = api.all("/runs?limit=200")
        server.terminate()
        server.wait(30)
        instance.serve("--demo", "--sample-history")
        assert [run["id"] for run in api.all("/runs?limit=200")] == [run["id"] for run in before]


def test_a_process_that_may_serve_cannot_be_set_back():
    with pytest.raises(RuntimeError, match="real time"):
        PastClock(timedelta(days=1)).take_over()
