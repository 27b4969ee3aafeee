import pytest

from tests.support.openai import calls


def test_runs_are_found_by_their_labels(api, model):
    model.will(calls(("refund", {"order": "7"})))
    labelled = api.run(end_user="ann", metadata={"ticket": "12", "a.b": "true", "0": "zero", 'q"': "x"})
    direct = api.invoke("lookup", {"order": "7"}).json()

    def found(query):
        return [run["id"] for run in api.all(f"/runs?{query}")]

    for query in (
        "end_user=ann",
        "metadata.ticket=12",
        "metadata.a.b=true",
        "metadata.0=zero",
        'metadata.q"=x',
        "tool=tool:http:refund",
        "tool=refund",
        "mode=agent",
    ):
        assert found(query) == [labelled["id"]], query
    assert found("status=succeeded") == [direct["run_id"], labelled["id"]]
    assert found(f"to={labelled['created_at']}") == found("metadata.ticket=1") == found("status=failed") == []


def test_a_list_pages_newest_first_without_repeats(api):
    ids = [api.invoke("lookup", {"order": "7"}).json()["run_id"] for _ in range(3)]

    first = api.get("/runs?limit=2")
    second = api.get(first["next"])

    assert [run["id"] for run in first["results"] + second["results"]] == ids[::-1]
    assert second["next"] is None


@pytest.mark.parametrize("query", ["limit=201", "status=done", "from=yesterday", "staus=failed"])
def test_a_bad_filter_is_named(empty, query):
    assert empty.owner.refused("GET", f"/runs?{query}")["details"]["field"] == query.partition("=")[0]


@pytest.mark.parametrize(
    ("role", "sees"), [("viewer", False), ("dev", False), ("auditor", True), ("admin", True)]
)
def test_other_peoples_content_is_for_auditors_and_up(workspace, api, model, role, sees):
    model.will(calls(("refund", {"order": "confidential", "amount": "confidential"})))
    run, reader = api.run("confidential"), workspace.member(role)

    pages = [f"/console/runs/{page}" for page in ("", f"{run['id']}/", f"{run['id']}/exchange/")]
    shown = [
        str(reader.record(run)),
        str(reader.all("/runs")),
        *(reader.pages.get(page).text for page in pages),
    ]

    assert ["confidential" in text for text in shown] == [sees] * 5
    assert reader.record(run)["run"]["cost"] == run["cost"]


def test_waiting_gives_up_on_time_and_the_run_goes_on(api, model):
    model.will(model.hang)

    response = api.send("POST", "/agents/support/runs?wait=0.2", {"input": "Hi"})

    assert (response.status_code, response.json()["ended_at"]) == (202, None)
    model.release.set()
    assert api.settled(response.json())["status"] == "succeeded"


@pytest.mark.parametrize(
    ("query", "body", "field"),
    [
        ("", {}, "input"),
        ("", {"input": {"a": 1}}, "input"),
        ("", {"input": "x", "version": 10**30}, "version"),
        ("", {"input": "x", "metadata": {"k": {"nested": 1}}}, "metadata.k"),
        ("", {"input": "x", "thread_id": "\x00"}, "thread_id"),
        ("?wait=121", {"input": "x"}, "wait"),
    ],
)
def test_a_bad_request_starts_no_run(api, query, body, field):
    assert api.refused("POST", f"/agents/support/runs{query}", body)["details"]["field"] == field
    assert api.all("/runs") == []
