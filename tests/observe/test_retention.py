from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.models import ContentRead
from apps.ledger.models import Feedback, Run, Thread
from apps.observe.models import Leaf, Tombstone
from apps.observe.retention import batches
from apps.observe.seal import records
from apps.tenancy import account_closure
from tests.support import graphs
from tests.support.api import Api
from tests.support.knowledge import Base
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.seal import bundle, checked, days_pass, faults_of, problems, seal_all
from tests.support.storage import everything_stored, stored_files
from tests.support.upstream import DROP, Answer
from tests.support.workspaces import PASSWORD

WORD = "xylophone"
ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}


def is_erased(api, run):
    return bool(api.get(f"/runs/{run.get('run_id') or run['id']}")["erased_at"])


def erased(api, **whose):
    """The erasure, once it is done or waits."""
    path = f"/erasures/{api.post('/erasures', whose)['id']}"
    return eventually(lambda: (found := api.get(path))["status"] != "queued" and found)


def test_with_content_kept_two_days_and_records_a_year_three_days_take_only_the_text(
    workspace, api, model, shop
):
    workspace.add_boss()
    api.apply(retention={"content_days": 2, "records_days": 365}, rules=[ASK])
    model.will(
        calls(("support", {"input": WORD})), calls(("refund", {"order": WORD})), says(WORD), says(WORD)
    )
    shop.will(Answer(WORD * 15_000))
    run = api.run(WORD, agent="boss")
    api.decide(note="A second word.")
    run = api.ended(run)
    api.post(f"/runs/{run['id']}/feedback", {"rating": 1, "comment": WORD})
    costs, figures, steps = (
        api.get("/observe/costs"),
        api.get("/observe/figures?period=7d")["total"],
        api.steps(run),
    )
    folder = settings.SOIT_DATA_DIR / "artifacts" / workspace.id
    days_pass(workspace, 1)
    assert (api.get(f"/runs/{run['id']}")["output"], bool(list(folder.glob("*/*")))) == (WORD, True)

    days_pass(workspace, 3)

    eventually(lambda: not stored_files(workspace))
    after = api.get(f"/runs/{run['id']}")
    assert WORD not in everything_stored(workspace)
    assert (after["input"], after["output"], after["status"], after["cost"]) == (
        None,
        None,
        "succeeded",
        run["cost"],
    )
    assert (api.get("/observe/costs"), api.get("/observe/figures?period=7d")["total"]) == (costs, figures)
    assert api.steps(run) == steps
    assert api.all("/approvals")[0]["votes"][0]["note"] == ""
    assert (problems(workspace), checked(workspace).erased) == ([], 3)
    assert faults_of(files := bundle(api, run)) == []
    assert not any(WORD.encode() in data for data in files.values())
    assert (
        api.refused("POST", f"/runs/{run['id']}/replay", {"mode": "recorded"})["code"] == "SNAPSHOT_MISSING"
    )
    assert "were erased" in api.pages.get(f"/console/runs/{run['id']}/").text
    for page in (f"runs/{run['id']}/exchange", "runs", f"approvals/{api.all('/approvals')[0]['id']}"):
        assert api.pages.get(f"/console/{page}/").status_code == 200
    assert list(api.events(run))[-1]["type"] == "run.succeeded"

    with workspace.scope():
        Run.objects.filter(id=run["id"]).update(output_summary="Something else.")
    assert problems(workspace) == [f"{run['id']} has content again, after its erasure"]


def test_old_records_go_in_bounded_batches_and_the_seal_still_verifies(workspace, api, model, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 3)
    workspace.add_boss()
    api.apply(
        retention={"records_days": 30},
        rules=[ASK],
        schedules=[{"name": "s", "cron": "@yearly", "agent": "support", "input": "Hi"}],
    )
    model.will(calls(("support", {"input": "Go"})), calls(("refund", {"order": "7"})))
    first = api.run(agent="boss", thread_id="t")
    api.decide()
    api.post(f"/runs/{api.ended(first)['id']}/feedback", {"rating": 1})
    api.steer(first, "replay", mode="recorded")
    api.ended(api.post("/schedules/s/run"))
    for _ in range(4):
        api.invoke("lookup", {"order": "7"})
    days_pass(workspace, 29)
    count = len(workspace.member("auditor").all("/runs"))

    # A replay goes in the first pass, and only then its source.
    for _ in range(2):
        days_pass(workspace, 31)

    assert (count, api.all("/runs"), api.all("/audit-events"), api.all("/approvals")) == (9, [], [], [])
    assert problems(workspace) == []
    with workspace.scope():
        assert not Thread.objects.exists()
        assert not ContentRead.objects.exists()
        taken = [
            [one for one in stone.record_ids if one.startswith("run_")] for stone in Tombstone.objects.all()
        ]
    assert max(map(len, taken)) <= 3
    assert api.run(thread_id="t")["status"] == "succeeded"


def test_what_a_live_run_or_an_unresolved_call_needs_is_spared(workspace, api, model, shop):
    api.apply(retention={"records_days": 30})
    shop.will(DROP)
    model.will(says("Earlier."), calls(("refund", {"order": "7"})), Answer(status=400))
    earlier, in_doubt, source = api.run(thread_id="t"), api.steer(api.run(), "cancel"), api.run()
    api.define(
        {"first": {"type": "agent", "agent": "support", "input": "Hi"}, "ask": graphs.question()}, "first>ask"
    )
    [child] = api.all(f"/runs?parent_run_id={(flow := api.flow())['id']}")
    free, hold = api.run(), api.post("/holds", {"model": "fast"})
    going = [api.run(thread_id="t"), api.steer(source, "retry")]

    days_pass(workspace, 400)

    assert free["id"] not in {run["id"] for run in api.all("/runs")}
    assert not any(is_erased(api, run) for run in (earlier, in_doubt, source, child))
    assert api.all(f"/audit-events?run_id={in_doubt['id']}")
    api.ok("DELETE", f"/holds/{hold['id']}")
    api.resolve("fail")
    api.steer(flow, "cancel")
    assert [api.ended(run)["status"] for run in going] == ["succeeded"] * 2
    for _ in range(2):
        days_pass(workspace, 400)
    assert (api.all("/runs"), problems(workspace)) == ([], [])


def test_a_document_keeps_the_record_of_its_ingestion_and_still_answers(workspace, api):
    api.apply(retention={"records_days": 30})
    document = (base := Base.create(api)).add()
    base.query("returns")

    days_pass(workspace, 400)

    assert [run["id"] for run in api.all("/runs")] == [document["run_id"]]
    assert api.get(f"{base.path}/documents/{document['id']}")["status"] == "ready"
    assert problems(workspace) == []


def test_retention_hides_no_tampering_behind_a_tombstone(workspace, api):
    runs = backdated, with_its_leaf, reworded, rated = [api.run()["id"] for _ in range(4)]
    api.post(f"/runs/{rated}/feedback", {"rating": -1})
    seal_all(workspace)
    with workspace.scope():
        Run.objects.filter(id__in=[backdated, with_its_leaf]).update(
            ended_at=timezone.now() - timedelta(days=99)
        )
        Leaf.objects.filter(id=with_its_leaf).update(digest=records.load(runs)[with_its_leaf].digest)
        Run.objects.filter(id=reworded).update(output_summary="Something else.")
        Feedback.objects.update(rating=1)
    before = problems(workspace)
    api.apply(retention={"records_days": 30})

    days_pass(workspace, 31)

    assert [(run["id"], run["erased_at"]) for run in api.all("/runs")] == [(run, None) for run in runs[::-1]]
    assert len(problems(workspace)) == len(before) == 5


def test_a_turn_is_still_retried_without_its_write_after_an_earlier_one_was_erased(
    workspace, api, model, shop
):
    first = api.run(WORD, thread_id="t")
    model.will(calls(("refund", {"order": "7"})), Answer(status=400))
    second = api.run(thread_id="t")
    seal_all(workspace)
    erased(api, run_id=first["id"])

    assert api.steer(second, "retry")["status"] == "succeeded"

    assert (len(shop.received), WORD.encode() in model.received[-1].body) == (1, False)


def test_a_failed_document_is_retried_after_its_runs_content_has_gone(workspace, api):
    api.apply(retention={"content_days": 1})
    document = (base := Base.create(api)).add("broken.pdf", b"%PDF-1.4 broken")
    days_pass(workspace, 2)

    again = base.settled(api.post(f"{base.path}/documents/{document['id']}/retry"))

    assert (again["error"], again["run_id"] == document["run_id"]) == (document["error"], False)


def test_a_file_that_a_refused_admission_left_behind_is_erased_too(workspace, api):
    api.apply(retention={"content_days": 1}, budgets=[{"name": "tight", "amount": "0.0001"}])
    api.refused(
        "POST",
        "/models/fast/invoke",
        {"arguments": {"messages": [{"role": "user", "content": WORD * 15_000}]}},
    )
    folder = settings.SOIT_DATA_DIR / "artifacts" / workspace.id
    assert len(list(folder.glob("*/*"))) == 2

    days_pass(workspace, 2)

    eventually(lambda: not list(folder.iterdir()))


def test_without_content_an_answer_is_given_and_then_dropped_and_its_write_is_not_repeated(
    workspace, api, model, shop
):
    api.ok("PUT", "/retention", {"content_free": True, "grace_seconds": 2})
    model.will(says(WORD))
    run, call = api.run(WORD, thread_id="t"), api.invoke("refund", {"order": WORD}, key="once").json()
    assert (run["output"], call["status"]) == (WORD, "succeeded")

    eventually(lambda: is_erased(api, run) and is_erased(api, call))

    assert WORD not in everything_stored(workspace)
    repeat = api.invoke("refund", {"order": WORD}, key="once").json()
    assert (repeat["code"], repeat["details"]["run_id"], len(shop.received)) == (
        "SNAPSHOT_MISSING",
        call["run_id"],
        1,
    )
    assert (
        api.refused("POST", f"/runs/{run['id']}/feedback", {"rating": 1, "comment": "Hm."})["status"] == 409
    )
    api.post(f"/runs/{run['id']}/feedback", {"rating": 1})
    assert api.run(thread_id="t")["status"] == "succeeded"
    assert WORD.encode() not in model.received[-1].body
    assert (faults_of(bundle(api, run)), problems(workspace)) == ([], [])


def test_a_call_that_its_caller_never_collected_is_still_recognised_after_its_erasure(workspace, api, shop):
    api.apply(retention={"content_days": 1})
    shop.will(DROP)
    run = api.invoke("refund", {"order": "7"}).json()["details"]
    api.resolve("happened")
    api.ended({"id": run["run_id"]})
    days_pass(workspace, 2)
    assert not is_erased(api, run)

    days_pass(workspace, 8)

    assert api.invoke("refund", {"order": "7"}).json()["code"] == "SNAPSHOT_MISSING"
    assert len(shop.received) == 1
    assert api.invoke("refund", {"order": "7"}).json()["status"] == "succeeded"


def test_erasing_a_run_takes_its_children_and_replays_and_no_other(workspace, api, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": WORD})))
    run, other = api.run(WORD, agent="boss"), api.run()
    api.steer(run, "replay", mode="recorded")
    [child] = api.all(f"/runs?parent_run_id={run['id']}")
    seal_all(workspace)
    assert run["id"] in api.refused("POST", "/erasures", {"run_id": child["id"]})["message"]

    erasure = erased(api, run_id=run["id"])

    assert (erasure["status"], erasure["erased_runs"], is_erased(api, other)) == ("done", 4, False)
    assert WORD not in everything_stored(workspace)
    assert problems(workspace) == []
    assert [one["action"] for one in api.all("/audit-events?action=erasure.*")] == [
        "erasure.finished",
        "erasure.requested",
    ]


@pytest.mark.parametrize("whose", ["member", "end_user"])
def test_erasing_a_person_takes_their_notes_and_waits_for_their_live_run(workspace, api, model, whose):
    workspace.publish(memory=True)
    api.apply(rules=[ASK])
    person = workspace.member("dev")
    model.will(calls(("remember", {"text": WORD})), says("Noted."), calls(("refund", {"order": "7"})))
    ended, going, other = (
        person.run(WORD, end_user="ada"),
        person.run(WORD, end_user="ada"),
        api.run(end_user="bob"),
    )
    seal_all(workspace)

    erasure = erased(api, **{whose: person.email.upper() if whose == "member" else "ada"})

    assert (erasure["status"], erasure["waiting_runs"], person.all("/me/notes")) == ("waiting", 1, [])
    assert [is_erased(api, run) for run in (ended, going, other)] == [True, False, False]
    assert "The erasure of" in api.pages.get("/admin/").text
    api.decide()
    eventually(lambda: api.get(f"/erasures/{erasure['id']}")["status"] == "done")
    assert WORD not in everything_stored(workspace)


def test_erasing_a_member_takes_the_runs_of_their_closed_account_too(server, workspace, api):
    earlier = (person := workspace.member("dev")).run(WORD)
    User.objects.filter(id=person.user.id).update(closes_at=timezone.now())
    account_closure.finish_closures()
    token = api.post("/invitations", {"email": person.email, "role": "dev"})["token"]
    Api(server).post("/invitations/accept", {"token": token, "password": PASSWORD})
    later = Api.signed_in(server, person.email, PASSWORD).run(WORD)
    seal_all(workspace)

    erased(api, member=person.email)

    assert [is_erased(api, run) for run in (earlier, later)] == [True, True]


def test_terms_and_erasures_that_make_no_sense_are_refused(api):
    for path, body, field in [
        ("/retention", {"records_days": 1}, "records_days"),
        ("/retention", {"content_days": 0}, "content_days"),
        ("/retention", {"content_days": 90, "records_days": 30}, "content_days"),
        ("/erasures", {}, "body"),
        ("/erasures", {"member": "a@example.com", "end_user": "ada"}, "body"),
        ("/erasures", {"member": "nobody@example.com"}, "member"),
    ]:
        assert api.refused("PUT" if path == "/retention" else "POST", path, body)["details"]["field"] == field


def test_the_admin_sets_the_terms_and_the_manifest_has_them(api):
    assert api.pages.confirm("/admin/observe/retention/", content_days=7, records_days=90).status_code == 302

    exported = api.get("/export")

    assert exported["retention"] == {
        "content_days": 7,
        "records_days": 90,
        "content_free": False,
        "grace_seconds": 30,
    }
    assert {change["action"] for change in api.post("/apply", exported)["changes"]} == {"unchanged"}
