"""What each release stored opens, whole, with the present code.

A release's file has its database, files and keys, the credentials that it issued and what its API answered.
"""

import base64
import gzip
import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest

from apps.observe.seal.notes import keys_in
from tests.e2e.release_writer import FOLDER, LARGE, PICTURE, outside
from tests.support.api import Api, http_client
from tests.support.doors import Doors
from tests.support.furniture import MODEL_KEY, SHOP_TOKEN
from tests.support.instances import EMAIL, PASSWORD, Instance
from tests.support.knowledge import HANDBOOK, Base
from tests.support.network import eventually
from tests.support.seal import bundle, faults_of, files_in

RELEASES = [
    pytest.param(saved, id=name)
    for path in sorted(FOLDER.glob("*.json.gz"))
    for name, saved in [(path.name.removesuffix(".json.gz"), json.loads(gzip.decompress(path.read_bytes())))]
]

_NEVER_EXPIRE = """
UPDATE accounts_signin SET expires_at = '2999-01-01';
UPDATE tenancy_invitation SET expires_at = '2999-01-01';
UPDATE tenancy_apikey SET expires_at = '2999-01-01';
UPDATE django_session SET expire_date = '2999-01-01';
"""


def within(new, old):
    """`new`, without the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: within(value, old[name]) for name, value in new.items() if name in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, new, old))
    return new


def check_that_work_goes_on(api, waiting_run_id):
    """None of it calls out: the servers that the release knew are gone."""
    resumed = api.steer({"id": waiting_run_id}, "resume", input={"word": "yes"})
    assert resumed["output"] == {"said": "yes", "orders": 2}
    assert api.post("/schedules/yearly/run?wait=50")["status"] == "succeeded"
    base = Base(api)
    assert base.found("trains") == ["Book trains through the office."]
    [document] = api.all(f"{base.path}/documents")
    assert api.send("GET", f"{base.path}/documents/{document['id']}/file").text == HANDBOOK


def check_that_runs_in_each_state_go_on(api, runs, proxy):
    api.decide()
    api.resolve("happened")
    for status in ("queued", "running", "waiting_approval", "paused"):
        assert api.ended({"id": runs[status]})["output"] == "Done."
    for status in ("succeeded", "failed", "canceled", "expired"):
        assert api.get(f"/runs/{runs[status]}")["status"] == status
    [artifact, *_] = api.record({"id": runs["succeeded"]})["artifacts"]
    assert api.get(f"/runs/{runs['succeeded']}/artifacts/{artifact['id']}") == LARGE
    # The running one had made its write, and the paused one's is in doubt.
    writes = [one.path.split("/")[4] for one in proxy.received if one.path.endswith("/refunds")]
    assert sorted(writes) == ["asked", "queued"]
    assert {one.headers["Authorization"] for one in proxy.received} == {
        f"Bearer {secret}" for secret in (SHOP_TOKEN, MODEL_KEY)
    }


def check_that_a_picture_opens(api, run_id):
    [file] = api.get(f"/runs/{run_id}")["attachments"]
    assert api.send("GET", f"/runs/{run_id}/files/{file['file_id']}").content == PICTURE


def check_that_a_client_goes_on(api, messages):
    [call] = messages[-1]["tool_calls"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Refunded."}
    with Doors(api) as doors:
        assert doors.post("chat/completions", model="pool", messages=[*messages, result]).is_success
    assert (2, 1) in [(one["model_calls"], one["tool_calls"]) for one in api.all("/conversations")]
    assert float(api.get("/tenants/default/policy")["budgets"][0]["amount"]) == 1000


def migrated(export):
    """With the one change that the migrations make on purpose: models move to the new default timeout."""
    models = [
        {**one, "timeout_seconds": 600} if one.get("timeout_seconds") == 120 else one
        for one in export["models"]
    ]
    return {**export, "models": models}


def check_answers(api, answers):
    answers = {path: migrated(old) if path == "/export" else old for path, old in answers.items()}
    assert {path: within(api.get(path), old) for path, old in answers.items()} == answers


def check_that_a_stored_run_is_found(api, run_id):
    run = api.get(f"/runs/{run_id}")
    words = quote(f"{run['input']} {run['output']}")
    eventually(lambda: run_id in [one["id"] for one in api.all(f"/runs?q={words}")])


def costs_in(database):
    """The sums of the entries themselves, by member and source."""
    rows = database.execute(
        "SELECT principal, source, total(amount), count(*) FROM ledger_costentry "
        "JOIN ledger_run ON ledger_run.id = run_id GROUP BY 1, 2"
    )
    return {(member, source): (round(amount, 12), count) for member, source, amount, count in rows}


def added_up(rows):
    found = {}
    for row in rows:
        amount, count = found.get(key := (row["member"], row["source"]), (0, 0))
        found[key] = round(amount + float(row["amount"]), 12), count + row["entries"]
    return found


def check_costs(api, saved, path):
    """The release's totals are unchanged. Its runs that were in flight have since added to them."""
    with closing(sqlite3.connect(":memory:")) as released, closing(sqlite3.connect(path)) as present:
        released.executescript(saved["database"])
        [(last,)] = released.execute("SELECT max(created_at) FROM ledger_costentry")
        before, now = costs_in(released), costs_in(present)
    report, until = (
        "/observe/costs?group_by=member,source",
        datetime.fromisoformat(last) + timedelta(seconds=1),
    )
    assert added_up(api.all(f"{report}&to={until.isoformat()}")) == before
    for by in ("day", "month", "end_user", "cost_center"):
        assert added_up(api.all(f"{report},{by}")) == now
    assert (
        added_up(api.all(f"{report}&group=team")) == {key: now[key] for key in now if key[0] == EMAIL} != {}
    )
    statements = [api.get(f"/observe/statements/{one['month']}") for one in api.all("/observe/statements")]
    assert added_up(line for one in statements for line in one["lines"]) == now


@pytest.mark.parametrize("saved", RELEASES)
def test_a_released_backup_is_restored(tmp_path, saved):
    (tmp_path / "backup").write_bytes(base64.b64decode(saved["backup"]))
    with Instance(tmp_path, **saved["keys"]) as instance:
        assert "Restored. Verified" in instance.command("restore", "backup").stdout
        instance.serve()
        unheld = ("/export", "/knowledge", f"/observe/runs/{saved['run_id']}")
        check_answers(
            instance.admin(), {path: old for path, old in saved["answers"].items() if path.startswith(unheld)}
        )
        check_that_a_stored_run_is_found(instance.admin(), saved["run_id"])
        if "picture_run_id" in saved:
            check_that_a_picture_opens(instance.admin(), saved["picture_run_id"])


@pytest.mark.parametrize("saved", RELEASES)
def test_a_released_database_opens_whole(tmp_path, saved, shop):
    shop.default = outside
    (tmp_path / "data").mkdir()
    with closing(sqlite3.connect(tmp_path / "data" / "soit.sqlite3")) as database:
        database.executescript(saved["database"] + _NEVER_EXPIRE)
    for name, content in saved["files"].items():
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(content))

    with Instance(tmp_path, SOIT_PROXY_URL=shop.url, **saved["keys"]) as instance:
        instance.serve()
        key, stranger = Api(instance.url, saved["api_key"]), Api(instance.url)

        check_answers(key, saved["answers"])
        check_that_a_stored_run_is_found(key, saved["run_id"])
        assert {
            change["action"]
            for change in key.post("/apply", migrated(saved["answers"]["/export"]))["changes"]
        } == {"unchanged"}
        assert key.steer({"id": saved["run_id"]}, "replay", mode="recorded")["status"] == "succeeded"
        assert stranger.post("/refresh", {"refresh_token": saved["refresh_token"]})["access_token"]
        assert stranger.post("/invitations/accept", {"token": saved["invitation"], "password": PASSWORD})[
            "email"
        ]
        browser = http_client(instance.url, cookies={"soit_session": saved["cookie"]})
        switch = f"/admin/?workspace={key.get('/me')['workspace']['id']}"
        assert browser.get(switch, follow_redirects=True).url.path == "/admin/"
        admin = Api.signed_in(instance.url, EMAIL, PASSWORD)
        assert admin.post("/grants", {"agent": "support", "group": "team", "permission": "edit"})["id"]
        trusted = keys_in(admin.send("GET", "/audit/key").text)
        assert faults_of(bundle(admin, admin.all("/runs")[-1]), trusted) == []
        report = files_in(admin.send("GET", "/audit/report?from=2020-01-01").content)
        assert faults_of(report, trusted) == []
        assert all(text.encode() in report["access.csv"] for text in (EMAIL, "In the group team", "The key"))
        assert faults_of(files_in(base64.b64decode(saved["bundle"])), trusted) == []
        check_that_runs_in_each_state_go_on(key, saved["runs"], shop)
        check_that_work_goes_on(key, saved["waiting_run_id"])
        if "messages" in saved:
            check_that_a_picture_opens(key, saved["picture_run_id"])
            assert Base(key, "pay").found("trains", filter={"year": 2026}) == Base(key).found("trains")
            check_that_a_client_goes_on(admin, saved["messages"])
        check_costs(key, saved, tmp_path / "data" / "soit.sqlite3")
        (tmp_path / "checkpoint").write_text(saved["checkpoint"])
        assert "Verified" in instance.command("verify", "--ledger", "--checkpoint", "checkpoint").stdout


# A second tenant, a mapped group, and a member whom the release's admin key invited.
_SHARED_INSTANCE = """
INSERT INTO tenancy_tenant VALUES ('ten_2', '2027-01-01', 'second');
UPDATE tenancy_workspace SET sign_in_policy = '{"sso_groups": [{"group": "staff", "role": "dev"}]}';
DROP TRIGGER soit_audit_update;
UPDATE audit_auditevent SET api_key_id = (SELECT id FROM tenancy_apikey) WHERE action = 'member.invited';
INSERT INTO accounts_user (id, created_at, email, password, is_active, is_instance_admin)
    VALUES ('usr_2', '2027-01-01', 'colleague@example.com', '!', 1, 0);
INSERT INTO tenancy_membership (id, created_at, role, user_id, workspace_id)
    SELECT 'mem_2', '2027-01-01', 'dev', 'usr_2', id FROM tenancy_workspace;
"""
_OF_THE_TENANT = """
DELETE FROM egress_tenantlists;
INSERT INTO egress_tenantlists SELECT 'egt_1', created_at, '["a.example.com"]', '[]', '["b.example.com"]', id
    FROM tenancy_tenant WHERE name = 'default';
INSERT INTO policy_tenantlimits SELECT 'tlm_1', created_at, '[{"name": "pace", "tools": [], "models": ["f*"],
    "per": "key", "per_minute": 5, "per_day": null, "tokens_per_day": null}]', id
    FROM tenancy_tenant WHERE name = 'default';
"""
# A budget for the group of the member who made the release's calls.
_BUDGET_OF_A_GROUP = """
INSERT INTO policy_budget (id, created_at, updated_at, name, amount, period, "group", workspace_id)
    SELECT 'bgt' || substr(id, 4), created_at, updated_at, name, '1', 'total', name, workspace_id
    FROM tenancy_group;
"""


def test_the_upgrade_keeps_mappings_and_totals_and_learns_whom_keys_let_in_and_the_first_admin(
    tmp_path, shop
):
    shop.default = outside
    [saved] = [one.values[0] for one in RELEASES if one.id == "0.1.0-676390b"]
    (path := tmp_path / "data" / "soit.sqlite3").parent.mkdir()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            saved["database"] + _NEVER_EXPIRE + _SHARED_INSTANCE + _OF_THE_TENANT + _BUDGET_OF_A_GROUP
        )
        assert database.execute("SELECT ROUND(SUM(amount), 9) FROM ledger_spend").fetchall() == [(0.007,)]

    with Instance(tmp_path, SOIT_PROXY_URL=shop.url, **saved["keys"]) as instance:
        instance.serve()
        admin = Api.signed_in(instance.url, EMAIL, PASSWORD)

        groups = [admin.get(f"/tenants/{name}/sso-groups")["groups"] for name in ("default", "second")]
        assert groups == [["staff"], []]
        admin.post("/tenants/default/admins", {"email": EMAIL})
        assert admin.in_workspace("tenant:default").post("/policy/revisions/1/restore")["changes"] == [
            {"kind": kind, "name": name, "action": "unchanged"}
            for kind, name in (("egress", "egress"), ("limit", "pace"))
        ]
        policy = admin.get("/tenants/default/policy")
        assert (policy["egress"]["allow"], policy["egress"]["block"]) == (
            ["a.example.com"],
            ["b.example.com"],
        )
        assert [(one["models"], one["per"], one["per_minute"]) for one in policy["limits"]] == [
            (["f*"], "key", 5)
        ]
        admin.ok("PUT", "/sign-in-policy", admin.get("/sign-in-policy"))
        admitted = admin.get(f"/api-keys/{admin.all('/api-keys')[0]['id']}/admitted")
        assert [member["email"] for member in admitted["members"]] == ["colleague@example.com"]
        for status in ("queued", "running"):
            admin.ended({"id": saved["runs"][status]})
        admin.patch("/groups/team", {"members": []})
        spent = float(admin.get("/budgets/team")["spent"])
    with closing(sqlite3.connect(path)) as database:
        # The release's 0.007, and what its unfinished runs have since added.
        assert [(spent,)] == database.execute("SELECT ROUND(SUM(amount), 9) FROM ledger_costentry").fetchall()
        assert database.execute("SELECT email FROM accounts_user WHERE is_from_operator").fetchall() == [
            (EMAIL,)
        ]
