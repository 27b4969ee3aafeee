import hashlib
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from apps.ledger.models import CostEntry
from apps.observe.bundles import layout, writer
from apps.observe.seal import keys, notes
from tests.support.furniture import MODEL_KEY, SHOP_TOKEN
from tests.support.openai import calls, says
from tests.support.seal import bundle, faults_of, files_in, validator
from tests.support.upstream import Answer

HOSTILE = "<script>alert(1)</script>\u202e\x00 \ud800"


@pytest.fixture
def run(workspace, api, model, shop):
    """Of `boss`, whose child makes a write and has a call refused."""
    workspace.add_boss()
    model.will(
        calls(("support", {"input": "Refund 7"})),
        calls(("refund", {"order": "7"}), ("<b>", {})),
        says("Paid."),
    )
    shop.will(lambda request: Answer({"echo": request.headers["Authorization"]}))
    return api.run(HOSTILE, agent="boss")


def resigned(files, signers=None):
    """As someone would who has the key, or one of their own."""
    manifest = json.loads(files["manifest.json"])
    listed = {name: data for name, data in files.items() if not name.startswith("manifest.")}
    manifest["files"] = {name: hashlib.sha256(data).hexdigest() for name, data in listed.items()}
    data = json.dumps(manifest).encode()
    signature = notes.sign(layout.statement(data), "soit", signers or keys.private())
    return {**listed, "manifest.json": data, "manifest.sig": signature.encode()}


def test_a_bundle_holds_the_run_its_children_their_policy_and_a_report(api, run):
    files = bundle(api, run)

    [child] = api.all(f"/runs?parent_run_id={run['id']}")
    records = [json.loads(data) for name, data in files.items() if name.startswith("records/")]
    report = files["report.html"].decode()
    assert faults_of(files) == []
    assert {one["run"]["id"] for one in records if one["kind"] == "run"} == {run["id"], child["id"]}
    assert {one["audit_event"]["action"] for one in records if "audit_event" in one} == {
        "tool.called",
        "call.refused",
    }
    assert [one["revision"]["number"] for one in records if "revision" in one] == [2]
    assert all(
        text in report for text in ("Refund 7", "Paid.", "allowlist refused", "&lt;script&gt;", "Revision 2")
    )
    assert not any(text in report for text in ("<script", "<b>", "\u202e"))
    assert not any(secret.encode() in data for secret in (SHOP_TOKEN, MODEL_KEY) for data in files.values())
    assert not any(b"PUBLIC KEY" in data for data in files.values())
    for schema, prefix in {
        "sealed-record": "records/",
        "proof": "proofs/",
        "bundle-manifest": "manifest.json",
    }.items():
        checker = validator(api, schema)
        for name in (name for name in files if name.startswith(prefix)):
            checker.validate(json.loads(files[name]))
        assert not checker.is_valid({"schema": 1, "kind": "run", "run": {}})
    assert api.all("/audit-events?action=evidence.exported")[0]["object_id"] == run["id"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_every_file_is_checked(api, run):
    files = bundle(api, run)

    for name, data in files.items():
        without = {other: files[other] for other in files if other != name}
        for doctored in (
            {**files, name: data[:9] + b"!" + data[10:]},
            without,
            [(name, b"?"), *files.items()],
        ):
            assert any(name in fault for fault in faults_of(doctored)), name
    assert faults_of({**files, "README.txt": b"Trust me."}) == [
        "README.txt was added: the manifest does not list it"
    ]


def test_a_bundle_signed_again_with_another_key_fails_even_if_it_brings_that_key(api, run):
    forger = Ed25519PrivateKey.generate()
    files = {
        **bundle(api, run),
        "report.html": b"All is well.",
        "key.pem": notes.as_pem([forger.public_key()]).encode(),
    }

    assert faults_of(resigned(files, [forger])) == ["manifest.sig is not signed by a trusted key"]


def test_a_signed_manifest_does_not_excuse_a_record_that_is_not_the_sealed_one(api, run):
    files, [child] = bundle(api, run), api.all(f"/runs?parent_run_id={run['id']}")
    record, proof, content = (f"{folder}/{run['id']}.json" for folder in ("records", "proofs", "content"))
    edited = files[record].replace(b"succeeded", b"failed")
    fitted = files[proof].replace(
        *(hashlib.sha256(one).hexdigest().encode() for one in (files[record], edited))
    )

    def without(part):
        return {name: data for name, data in files.items() if part not in name}

    assert faults_of(resigned(files)) == []
    for doctored, expected in [
        ({**files, record: edited}, f"{record} is not what was sealed"),
        ({**files, record: edited, proof: fitted}, f"{proof} does not lead to the checkpoint"),
        ({**files, content: b"{}"}, f"{content} is not what was sealed"),
        (without(content), f"{content} is missing, and no tombstone says why"),
        (without(child["id"]), f"records/{child['id']}.json is missing"),
        (without("/rev_"), "Revision 2 of the policy was used, and is missing"),
        (without(run["subject_version_id"]), f"versions/{run['subject_version_id']}.json is missing"),
    ]:
        assert faults_of(resigned(doctored)) == [expected]


def test_a_bundle_that_a_file_manager_has_packed_again_still_verifies(api):
    files = {f"evidence 2/{name}": data for name, data in bundle(api, api.run()).items()}
    litter = {"evidence 2/": b"", "evidence 2/.DS_Store": b"x", "__MACOSX/evidence 2/._report.html": b"x"}

    assert faults_of(files | litter) == []
    assert faults_of({name.replace("/", "\\"): data for name, data in files.items()}) == []
    assert faults_of(files | {"__MACOSX/report.html": b"x"}) != []


def test_no_bundle_is_signed_for_a_run_that_goes_on_or_was_edited(workspace, api, model):
    run = api.run()
    bundle(api, run)
    model.will(model.hang)
    with workspace.scope():
        CostEntry.objects.update(amount=0)

    assert "once it has ended" in api.refused("GET", f"/runs/{api.start()['id']}/evidence")["message"]
    assert f"{run['id']} was edited" in api.refused("GET", f"/runs/{run['id']}/evidence")["message"]


def test_one_bundle_holds_the_runs_that_a_search_finds(api, monkeypatch):
    wanted = [api.run(end_user="ada")["id"] for _ in range(2)]
    api.run(end_user="bob")

    files, none = (
        files_in(api.send("GET", f"/exports/evidence?end_user={who}").content) for who in ("ada", "cy")
    )

    assert json.loads(files["manifest.json"])["runs"] == wanted
    assert faults_of(files) == faults_of(none) == []
    monkeypatch.setattr(writer, "MOST_ASKED", 2)
    assert api.refused("GET", "/exports/evidence")["code"] == "TOO_LARGE"


def test_a_call_refused_under_the_first_policy_has_a_bundle(empty):
    empty.owner.post("/tools", {"name": "far", "http": {"url": "https://unlisted.example.com/"}})
    refused = empty.owner.invoke("far").json()

    files = bundle(empty.owner, {"id": refused["details"]["run_id"]})

    assert (faults_of(files), layout.FIRST_POLICY in files) == ([], True)
