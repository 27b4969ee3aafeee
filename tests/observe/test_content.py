"""What users, models and tools said is in no table or file, is hidden from others, and can be erased."""

import json

import pytest
from django.conf import settings
from django.db import connection
from django.db.models import Value

from apps.audit.models import AuditEvent
from apps.core.crypto.fields import PREFIX
from apps.ledger.models import Run, Step
from apps.observe.metrics import run_counts
from apps.observe.models import Leaf
from tests.support.markers import (
    END_USER,
    deliver,
    found_by,
    found_in,
    plant_elsewhere,
    plant_in_runs,
    said,
)
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.seal import bundle, days_pass, faults_of, files_in, problems, seal_all, validator
from tests.support.storage import everything_stored, stored_files


def erased(api, **whose):
    path = f"/erasures/{api.post('/erasures', whose)['id']}"
    return eventually(lambda: (found := api.get(path))["status"] == "done" and found, seconds=60)


def found_in_tables():
    """Reads the columns as a copy of the database would show them."""
    found = {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            for row in cursor.fetchall():
                for column, value in zip(cursor.description, row, strict=True):
                    if markers := found_in(bytes(value) if isinstance(value, memoryview) else repr(value)):
                        found.setdefault(f"{table}.{column[0]}", set()).update(markers)
    return found


@pytest.mark.lengthy
def test_a_marker_in_every_kind_of_input_is_in_no_table_file_or_audit_event(workspace, api, shop, model):
    plant_in_runs(api, shop, model)
    plant_elsewhere(api)
    seal_all(workspace)

    assert len(found_in(everything_stored(workspace))) > 30
    assert found_in_tables() == {}
    assert said("host") in api.pages.get("/admin/policy/hostrequest/?q=-HOST.example").text
    # Closing a file of SQLite's would drop this process's locks on it. The test of upgrading reads those.
    files = [
        path for path in (settings.SOIT_DATA_DIR / "artifacts" / workspace.id).rglob("*") if path.is_file()
    ]
    assert (len(files) > 1, [path for path in files if found_in(path.read_bytes())]) == (True, [])
    with workspace.scope():
        events = {
            event["action"]: found
            for event in AuditEvent.objects.values()
            if (found := found_in(repr(event)))
        }
    assert events == {}


@pytest.mark.lengthy
def test_a_viewer_sees_only_labels_and_after_an_erasure_nobody_sees_anything(workspace, api, shop, model):
    run = plant_in_runs(api, shop, model)
    costs = api.get("/observe/costs")
    labels = {END_USER, *map(said, ["key", "value", "thread", "talk", "delivery"])}

    seen = found_by(workspace.member("viewer"), ["/console/"])

    assert set().union(*seen.values()) >= {END_USER}
    assert {path: markers - labels for path, markers in seen.items() if markers - labels} == {}

    erasure = erased(api, member=api.email)

    assert (erasure["erased_cases"], erasure["erased_notes"], erasure["kept_runs"]) == (1, 1, 0)
    assert erasure["erased_labels"] == erasure["erased_runs"] == len(api.all("/runs"))
    eventually(lambda: not stored_files(workspace))
    assert found_in(everything_stored(workspace)) == set()
    assert found_by(api) == {}
    files = files_in(api.send("GET", "/exports/evidence").content)
    assert (faults_of(files), [name for name, data in files.items() if found_in(data)]) == ([], [])
    assert (problems(workspace), api.get("/observe/costs")) == ([], costs)
    assert api.get(f"/runs/{run['id']}")["cost"] == run["cost"]
    again = deliver(api, api.get("/triggers/inbox")["url"]).json()
    assert again["idempotent_replay"] is True


def test_encrypted_labels_are_still_found_exactly(workspace, api, model):
    model.will(calls(("made_up", {})))
    run = api.run(end_user="ada", thread_id="t", metadata={"0": "true", "team": "é"})
    api.run(end_user="Ada", thread_id="T", metadata={"0": "é", "team": "true"})
    call = api.invoke("refund", {"order": "7"}, key="once").json()

    for query in ("end_user=ada", "thread_id=t", "metadata.0=true", "metadata.team=é", "tool=made_up"):
        assert [one["id"] for one in api.all(f"/runs?{query}")] == [run["id"]]
    assert [one["run_id"] for one in api.all("/tool-calls?idempotency_key=once")] == [call["run_id"]]
    assert len(api.all("/tool-calls?tool=tool:unknown:made_up")) == 1
    listed = api.pages.get("/admin/ledger/toolcall/?q=once").text
    assert ("tool:http:refund" in listed, "made_up" in listed) == (True, False)
    assert workspace.member("viewer").all("/tool-calls?idempotency_key=once") == []


def test_an_erased_end_users_costs_stay_under_a_pseudonym(workspace, api):
    theirs, other = [api.run(end_user="ada") for _ in range(2)], api.run(end_user="bob")
    seal_all(workspace)

    name = erased(api, end_user="ada")["end_user"]

    left = api.all(f"/runs?end_user={name}")
    assert [(run["id"], run["cost"]) for run in left] == [(run["id"], run["cost"]) for run in theirs[::-1]]
    assert (name.startswith("erased-"), api.all("/runs?end_user=ada")) == (True, [])
    assert (api.get(f"/runs/{other['id']}")["end_user"], problems(workspace)) == ("bob", [])
    assert "'ada'" not in everything_stored(workspace)


def test_an_erased_idempotency_key_still_repeats_nothing(workspace, api, shop):
    call = api.invoke("refund", {"order": "7"}, key="order-7").json()
    seal_all(workspace)
    erased(api, run_id=call["run_id"])

    assert api.invoke("refund", {"order": "7"}, key="order-7").json()["code"] == "SNAPSHOT_MISSING"
    assert workspace.member("dev").invoke("refund", {"order": "8"}, key="order-7").is_success
    assert [one.headers["Idempotency-Key"] == "order-7" for one in shop.received] == [True, False]


def test_an_erasure_that_matches_nothing_says_so_and_offers_the_near_match(workspace, api):
    runs = [api.run(end_user=name) for name in ("cust-7", "cust-8", "someone")]
    seal_all(workspace)

    missed = erased(api, end_user="Cust-7")

    assert (missed["nothing_matched"], missed["near_matches"], missed["erased_runs"]) == (True, ["cust-7"], 0)
    assert erased(api, end_user="someome")["near_matches"] == ["someone"]
    assert api.get(f"/runs/{runs[0]['id']}")["erased_at"] is None
    assert erased(api, end_user="cust-7")["nothing_matched"] is False
    assert api.get(f"/erasures/{missed['id']}")["near_matches"] == []


def test_labels_and_error_texts_are_sealed_until_an_erasure_and_not_by_retention(workspace, api, model):
    api.apply(retention={"content_days": 1})
    model.will(calls(("made_up", {})))
    edited, emptied, gone = runs = [api.run(end_user="ada") for _ in range(3)]
    days_pass(workspace, 2)
    files = bundle(api, edited)
    labels = json.loads(files.pop(name := f"labels/{edited['id']}.json"))["labels"]
    assert labels[edited["id"]] == {"end_user": "ada"}
    assert validator(api, "sealed-record").is_valid(json.loads(files[f"records/{edited['id']}.json"]))
    assert faults_of(files) == [f"{name} was removed"]
    erased(api, run_id=gone["id"])

    with workspace.scope():
        Step.objects.filter(run_id=edited["id"]).exclude(error_message="").update(
            error_message="All was well."
        )
        Run.objects.filter(id=emptied["id"]).update(end_user="")
        Leaf.objects.filter(id=emptied["id"]).update(
            labels_erased_by=Leaf.objects.get(id=gone["id"]).labels_erased_by
        )
        Run.objects.filter(id=gone["id"]).update(end_user="ada")

    faults = [
        "was edited: its labels or error texts are not those that were sealed",
        "had its labels removed, and no tombstone says so",
        "has labels or error texts again, after its erasure",
    ]
    expected = [f"{run['id']} {fault}" for run, fault in zip(runs, faults, strict=True)]
    assert sorted(problems(workspace)) == sorted(expected)


def test_text_that_looks_encrypted_is_only_text(workspace, api):
    api.run(end_user="ada")
    with connection.cursor() as cursor:
        cursor.execute("SELECT end_user FROM ledger_run WHERE workspace_id = %s", [workspace.id])
        [(token,)] = cursor.fetchall()

    run = api.run(token, end_user=token)

    assert token.startswith(PREFIX)
    assert [
        (one["id"], one["end_user"]) for one in api.get("/runs", params={"end_user": token})["results"]
    ] == [(run["id"], token)]


def test_a_name_that_the_upgrade_encrypted_gets_no_rollup(workspace, api):
    run_id = api.run()["id"]
    with workspace.scope():
        token = Step._meta.get_field("target").token_for("skill:invented")
        Step.objects.filter(run_id=run_id).update(target=Value(token))
        counted = repr(run_counts.of_runs([run_id]))

    assert ("'calls': 1" in counted, "skill:invented" in counted) == (True, False)
