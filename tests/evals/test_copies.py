"""A case that was made from a run is no easier to read than the run, and is erased with it."""

import pytest

from tests.support.graphs import value
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.seal import bundle, days_pass, faults_of, problems, seal_all
from tests.support.storage import everything_stored
from tests.support.suites import GOOD, POLICY, define, evaluate
from tests.support.upstream import Answer

WORD = "xylophone"


@pytest.fixture
def kept(api, shop, model):
    """A run of the owner's, saved as the second case of the suite `checks`."""
    define(api, POLICY)
    shop.default = Answer(WORD)
    model.will(calls(("lookup", {"order": WORD})))
    run = api.run(WORD, end_user="ada")
    api.post("/suites/checks/cases", {"run_id": run["id"], "expect": [f"output != '{WORD}'"]})
    return run


def shown_to(member, *paths):
    api_paths, pages = ("/suites", "/suites/checks", "/export", *paths), ("/console/suites/checks/",)
    return repr([*map(member.get, api_paths), *(member.pages.get(page).text for page in pages)])


def test_only_those_who_may_read_the_run_read_its_case(workspace, api, kept):
    report = f"/reports/{evaluate(api)['id']}"

    readers = [workspace.member(role) for role in ("viewer", "dev", "auditor")]

    assert [WORD in shown_to(one, report, "/runs") for one in readers] == [False, False, True]
    assert readers[0].get("/suites/checks")["cases"][1] == {
        "name": f"Case from {kept['id']}",
        "source_run_id": kept["id"],
        "withheld": True,
    }


def test_running_the_suite_shows_no_more_of_a_case(workspace, api, model, kept):
    dev = workspace.member("dev")

    report = evaluate(dev)

    written, copied = (case["candidate"] for case in report["cases"])
    assert (written["output"], copied["output"], copied["status"]) == (GOOD, None, "passed")
    assert WORD not in repr([report, dev.record(copied), list(dev.events({"id": copied["run_id"]}))])
    assert dev.refused("POST", f"/runs/{copied['run_id']}/replay", {"mode": "recorded"})["status"] == 403
    assert api.get(f"/runs/{copied['run_id']}")["input"] == WORD


def test_a_builder_who_may_not_read_a_case_keeps_it_when_saving_the_suite(workspace, api, kept):
    dev, [_, case] = workspace.member("dev"), api.get("/suites/checks")["cases"]
    [suite] = dev.get("/export")["suites"]

    assert [one["action"] for one in dev.apply(suites=[suite])["changes"]] == ["unchanged"]
    answers = [
        dev.apply(suites=[{**suite, "description": "New"}]),
        dev.post("/suites/checks/cases", {"name": "more", "input": "Hi"}),
        dev.patch("/suites/checks", {"gate": True}),
        dev.refused("PATCH", "/suites/checks", {"cases": [POLICY]}),
        dev.refused("PATCH", "/suites/checks", {"cases": [{**suite["cases"][1], "expect": ["true"]}]}),
        dev.refused("POST", "/suites", {**suite, "name": "other"}),
        dev.pages.get(f"/console/suites/checks/case/?name={WORD}").status_code,
    ]

    assert WORD not in repr(answers)
    assert api.get("/suites/checks")["cases"][1] == case


def test_a_case_shows_nothing_of_a_restricted_agent_that_its_run_called(workspace, api, model, shop):
    workspace.add_boss()
    dev, shop.default = workspace.member("dev"), Answer(WORD)
    define(api, agent="boss")
    model.will(calls(("support", {"input": "Go"})), calls(("lookup", {"order": WORD})), says("Found."))
    run = dev.run(agent="boss")
    api.patch("/agents/support", {"restricted": True})

    whole = api.post("/suites/checks/cases", {"run_id": run["id"]})
    own = dev.post("/suites/checks/cases", {"run_id": run["id"]})

    assert WORD in repr(whole["recorded"])
    assert [case.get("input") for case in dev.get("/suites/checks")["cases"]] == [None, own["input"]]
    assert [WORD in shown_to(one) for one in (dev, workspace.member("viewer"), api)] == [False, False, True]


def test_erasing_a_person_takes_the_cases_of_their_runs_and_what_those_made(workspace, api, kept):
    report = evaluate(workspace.member("admin"))
    seal_all(workspace)

    path = f"/erasures/{api.post('/erasures', {'end_user': 'ada'})['id']}"

    erasure = eventually(lambda: (found := api.get(path))["status"] == "done" and found)
    assert (erasure["erased_cases"], erasure["erased_runs"]) == (1, 2)
    assert [case["name"] for case in api.get("/suites/checks")["cases"]] == ["policy"]
    assert [case["name"] for case in api.get(f"/reports/{report['id']}")["cases"]] == [
        "policy",
        f"Case from {kept['id']}",
    ]
    files = bundle(api, kept)
    assert WORD not in everything_stored(workspace) + repr(files)
    assert (faults_of(files), problems(workspace)) == ([], [])


def test_retention_keeps_the_record_that_says_whose_a_case_is(workspace, api, kept):
    api.apply(retention={"records_days": 30})
    evaluate(api)

    days_pass(workspace, 400)

    assert [(run["id"], run["end_user"]) for run in api.all("/runs")] == [(kept["id"], "ada")]
    define(api, POLICY)
    days_pass(workspace, 400)
    assert (api.all("/runs"), WORD in everything_stored(workspace)) == ([], False)


def erase_ada(workspace, api):
    seal_all(workspace)
    path = f"/erasures/{api.post('/erasures', {'end_user': 'ada'})['id']}"
    return eventually(lambda: (found := api.get(path))["status"] == "done" and found)


def test_a_stand_in_that_is_listed_twice_is_refused_without_its_name(workspace, kept):
    cases = (dev := workspace.member("dev")).get("/suites/checks")["cases"]

    refusal = dev.refused("PATCH", "/suites/checks", {"cases": [*cases, cases[1]]})

    assert (refusal["status"], WORD in repr(refusal)) == (400, False)


def test_a_case_stays_tied_to_its_run_and_no_manifest_brings_it_back(workspace, api, kept):
    suites, cases = api.get("/export")["suites"], api.get("/suites/checks")["cases"]
    del cases[1]["source_run_id"]
    api.patch("/suites/checks", {"cases": cases})
    assert WORD not in shown_to(workspace.member("viewer"))

    assert erase_ada(workspace, api)["erased_cases"] == 1

    assert "has been erased" in api.refused("POST", "/apply", {"soit": 1, "suites": suites})["message"]
    assert WORD not in everything_stored(workspace)


def test_an_erasure_reaches_the_error_of_a_case_that_could_not_start(workspace, api):
    def define_flow(kind):
        owes = {"type": "object", "additionalProperties": {"type": kind}}
        api.define({"go": value()}, input_schema={"type": "object", "properties": {"owes": owes}})

    define_flow("string")
    run = api.flow({"owes": {WORD: "5"}}, end_user="ada")
    api.post("/suites", {"name": "debts", "workflow": "flow"})
    api.post("/suites/debts/cases", {"run_id": run["id"]})
    define_flow("number")
    assert WORD in evaluate(api, "debts")["cases"][0]["candidate"]["error"]["message"]

    erase_ada(workspace, api)

    assert WORD not in everything_stored(workspace)
