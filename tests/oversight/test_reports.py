import asyncio
import csv
import io
import json
import random
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.db import connection, transaction
from django.utils import timezone
from selectolax.lexbor import LexborHTMLParser
from typer.testing import CliRunner

from apps.audit.models import AuditEvent
from apps.core.data.redaction import REDACTED
from apps.core.errors import SoitError
from apps.observe.bundles import layout, verifier
from apps.observe.models import Leaf
from apps.observe.seal import keys, logs, notes
from apps.observe.seal import records as sealed
from apps.oversight.reports import records, writer
from apps.policy.models import Revision
from apps.tenancy import members
from soit_site.cli import app
from tests.support import markers, mcp, plugins
from tests.support.seal import audit_unguarded, days_pass, faults_of, files_in, seal_all, validator, zipped
from tests.support.upstream import DROP
from tests.support.workspaces import Workspace

LONG_AGO = "2020-01-01"


def now():
    return timezone.now().isoformat()


def report(api, start=LONG_AGO, end=None, path="/audit/report"):
    period = {"from": start, **({"to": end} if end else {})}
    return files_in(api.send("GET", path, params=period).raise_for_status().content)


def rows(files, name, *columns):
    found = csv.DictReader(io.StringIO(files[f"{name}.csv"].decode("utf-8-sig")))
    return [tuple(row[column] for column in columns) for row in found]


def text_of(files, name="report.html"):
    return " ".join(LexborHTMLParser(files[name]).body.text(separator=" ").split())


def joined(workspace, role):
    """Someone who joins as an invited person does, with an audit event."""
    user = Workspace(workspace.url).owner.user
    with workspace.scope(), transaction.atomic():
        members.join(workspace.owner.actor.workspace, user, role)
    return user.email


def verified(tmp_path, files, key):
    (tmp_path / "report.zip").write_bytes(zipped(files))
    (tmp_path / "key.pem").write_text(key)
    return CliRunner().invoke(
        app, ["verify", str(tmp_path / "report.zip"), "--key", str(tmp_path / "key.pem")]
    )


def test_it_lists_the_periods_controls_changes_refusals_approvals_and_overrides(workspace, api, shop):
    dev, deny = workspace.member("dev"), {"name": "no-lookups", "tools": ["lookup"], "action": "deny"}
    api.apply(rules=[deny], budgets=[{"name": "cap", "amount": "5"}], retention={"content_days": 7})
    dev.invoke("lookup", {"order": "before"})
    start = now()
    dev.invoke("lookup", {"order": "1"})
    ask = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
    api.apply(rules=[ask], budgets=[{"name": "cap", "amount": "9"}], retention={"content_days": 3})
    dev.invoke("refund", {"order": "2"})
    api.decide("reject")
    api.invoke("refund", {"order": "3"}, key="k")
    api.decide()
    shop.will(DROP)
    api.invoke("refund", {"order": "3"}, key="k")
    api.resolve("happened")
    hold = api.post("/holds", {"agent": "support", "reason": "An incident"})
    api.ok("DELETE", f"/holds/{hold['id']}")
    end = now()
    dev.invoke("lookup", {"order": "after"})
    api.ok("DELETE", "/rules/no-lookups")
    api.apply(retention={"content_days": 1})

    files = report(workspace.member("auditor"), start, end)

    controls = {row[:3]: row[3] for row in rows(files, "controls", "When", "Control", "Name", "Terms")}
    began, ended = "When the period began", "When the period ended"
    assert [(when, name) for when, kind, name in controls if kind == "Rule"] == [
        (began, "no-lookups"),
        (ended, "ask"),
        (ended, "no-lookups"),
    ]
    assert "Action: Refuse the call" in controls[began, "Rule", "no-lookups"]
    assert "content is kept: 7" in controls[began, "Retention", ""]
    assert "content is kept: 3" in controls[ended, "Retention", ""]
    changes = rows(files, "policy-changes", "Who", "Name", "Change", "Before", "After")
    assert [change[:3] for change in changes] == [(api.email, "ask", "Added"), (api.email, "cap", "Changed")]
    assert changes[1][3:] == ("Amount in US dollars: 5", "Amount in US dollars: 9")
    assert rows(files, "changes", "What") == [("Retention updated",), ("Placed a hold",)]
    refusals = rows(files, "refusals", "Who", "What", "About")
    assert [one for one in refusals if "lookup" in one[2]] == [
        (dev.email, "A rule forbade it", "tool:http:lookup")
    ]
    assert rows(files, "approvals", "Who", "What") == [
        (dev.email, "Asked for approval"),
        (api.email, "Rejected"),
        (api.email, "Asked for approval"),
        (api.email, "Approved their own request"),
    ]
    assert [what for (what,) in rows(files, "overrides", "What")] == [
        "Approved their own request",
        "Answered for a call whose outcome was unknown",
        "Lifted a hold",
    ]
    assert rows(files, "holds-and-streams", "Name", "Ended by") == [("agent:support", api.email)]
    assert "A rule forbade it no-lookups 1" in text_of(files)
    assert faults_of(files) == []
    validator(api, "report-manifest").validate(json.loads(files["manifest.json"]))
    assert api.all("/audit-events?action=report.exported")[0]["details"]["to"][:23] == end[:23]


def test_an_override_of_the_release_gate_is_listed_with_its_reason(workspace, api):
    api.ok("PUT", "/release-policy", {"require_review": True})
    workspace.member("admin")
    [change] = api.apply(agents=[{"name": "new", "model": "fast"}])["changes"]
    api.post(f"/releases/{change['release_id']}/override", {"reason": "It is urgent."})

    [(who, what, details)] = rows(report(api), "overrides", "Who", "What", "Details")

    assert (who, what) == (api.email, "Published despite the release gate")
    assert "Reason: It is urgent." in details


@pytest.mark.parametrize("has_retention", [False, True])
def test_access_is_what_was_held_during_the_period_and_not_what_is_held_now(workspace, api, has_retention):
    gone, leaver, promoted = (joined(workspace, "dev") for _ in range(3))
    team = {"name": "team", "members": [gone, leaver, promoted], "service_accounts": ["bot"]}
    api.apply(service_accounts=[{"name": "bot", "role": "dev"}], groups=[team])
    grant = api.post("/grants", {"agent": "support", "group": "team", "permission": "run"})
    api.ok("DELETE", f"/members/{gone}")
    key = {"scopes": ["read"], "expires_in_days": 9}
    revoked, rotated = (api.post("/api-keys", {"name": name, **key}) for name in ("revoked", "rotated"))
    api.ok("DELETE", f"/api-keys/{revoked['id']}")
    if has_retention:
        api.ok("PUT", "/retention", {"records_days": 30})
        days_pass(workspace, 31)
        api.ok("PUT", "/retention", {})
    start = now()
    api.patch(f"/members/{promoted}", {"role": "admin"})
    api.post("/api-keys", {"name": "bots", "service_account": "bot", **key})
    api.post(f"/api-keys/{rotated['id']}/rotate")
    visitor = joined(workspace, "auditor")
    api.ok("DELETE", f"/members/{visitor}")
    end = now()
    api.patch("/groups/team", {"members": [late := joined(workspace, "viewer")], "service_accounts": []})
    api.patch(f"/members/{promoted}", {"role": "viewer"})
    for path in (f"/members/{leaver}", f"/grants/{grant['id']}", "/service-accounts/bot"):
        api.ok("DELETE", path)

    files = report(api, start, end)

    bot = "The service account bot"
    assert sorted(rows(files, "access", "Who", "Access", "Ended by")) == sorted(
        [
            (api.email, "The role owner", ""),
            *[(api.email, "The key “rotated”, for read", by) for by in ("", "Its expiry")],
            (leaver, "The role dev", api.email),
            (promoted, "The role dev", api.email),
            (promoted, "The role admin", api.email),
            (visitor, "The role auditor", api.email),
            (bot, "The role dev", api.email),
            (bot, "The key “bots”, for read", api.email),
            *[(who, "In the group team", api.email) for who in (leaver, promoted, bot)],
            ("The group team", "May run the agent support", api.email),
        ]
    )
    assert not any(email in text_of(files) for email in (gone, late))
    assert ("Retention has removed old records" in text_of(files)) == has_retention


def test_it_has_nothing_that_was_said(workspace, api, shop, model):
    markers.plant_in_runs(api, shop, model)
    markers.plant_elsewhere(api)
    api.post("/budgets", {"name": "theirs", "amount": "1", "end_user": markers.END_USER})

    for files in (
        report(api),
        report(workspace.tenant_admin(), path=f"/tenants/{workspace.name}/audit/report"),
    ):
        assert markers.found_in(b"".join(files.values())) == set()
        assert b"theirs" in b"".join(files.values())


def test_text_stays_text_on_the_page_and_in_a_spreadsheet(empty):
    rule = {"name": "odd", "action": "deny", "description": "<script>alert(1)</script>\u202e"}
    empty.owner.post("/rules", rule)
    with empty.scope():
        AuditEvent(actor="=cmd()", action="<b>.made", object_name="<i>").save()

    files = report(empty.owner)

    assert "<script>alert(1)</script>" in text_of(files)
    assert not any(text in files["report.html"].decode() for text in ("<script", "<b>", "<i>", "\u202e"))
    assert ("'=cmd()",) in rows(files, "changes", "Who")


def test_a_tenants_report_has_each_of_its_workspaces_and_no_other(server, empty):
    sibling, stranger, admin = empty.sibling(), Workspace(server), empty.tenant_admin()
    admin.post("/rules", {"name": "everywhere", "action": "deny"})
    sibling.owner.post("/rules", {"name": "only-here", "action": "deny"})
    path = f"/tenants/{empty.name}/audit/report"

    files = report(auditor := empty.tenant_admin("auditor"), path=path)

    folders = {one["id"]: one["folder"] for one in json.loads(files["manifest.json"])["workspaces"]}
    assert set(folders) == {empty.tenant.management_id, empty.id, sibling.id}
    assert {link.attrs["href"] for link in LexborHTMLParser(files["report.html"]).css("a")} == {
        f"{folder}report.html" for folder in folders.values()
    }
    assert ["only-here" in text_of(files, f"{folders[one.id]}report.html") for one in (empty, sibling)] == [
        False,
        True,
    ]
    assert set(rows(files, f"{folders[empty.tenant.management_id]}access", "Who")) == {
        (admin.email,),
        (auditor.email,),
    }
    assert (
        faults_of(files)
        == faults_of(report(stranger.member("viewer", is_instance_admin=True), path=path))
        == []
    )
    assert [one.owner.refused("GET", f"{path}?from={LONG_AGO}")["status"] for one in (empty, stranger)] == [
        403,
        404,
    ]
    assert sibling.name.encode() not in b"".join(report(empty.owner).values())


def test_a_workspaces_report_has_what_it_inherited_during_the_period(empty):
    admin = empty.tenant_admin()
    admin.post("/rules", {"name": "everywhere", "action": "deny"})
    admin.ok("PUT", f"/tenants/{empty.name}/retention", {"content_days": 5})
    start, hold = now(), admin.post("/holds", {})
    admin.post("/budgets", {"name": "shared", "amount": "7"})
    end = now()
    admin.ok("DELETE", f"/holds/{hold['id']}")
    admin.ok("DELETE", "/rules/everywhere")
    admin.ok("PUT", f"/tenants/{empty.name}/retention", {})

    files = report(empty.owner, start, end)

    controls = rows(files, "controls", "When", "Set by", "Control", "Name")
    assert [row[2:] for row in controls if row[:2] == ("When the period ended", "The tenant")] == [
        ("Rule", "everywhere"),
        ("Budget", "shared"),
        ("Retention", ""),
    ]
    assert "Days that content is kept: 5" in text_of(files)
    assert rows(files, "policy-changes", "Who", "Control") == [(admin.email, "Budget, set by the tenant")]
    assert rows(files, "holds-and-streams", "Kind", "Set by") == [("Hold, set by the tenant", admin.email)]


def test_any_change_to_a_report_is_caught(empty):
    data = empty.owner.send("GET", f"/audit/report?from={LONG_AGO}").content
    files, choose = files_in(data), random.Random(28)

    for name, content in files.items():
        place = choose.randrange(len(content) - 3)
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for changed in (flipped, content + b"x", content[:-3]):
            assert faults_of({**files, name: changed}), name
        assert faults_of({other: one for other, one in files.items() if other != name}), name
    assert faults_of({**files, "extra.html": b""}) == ["extra.html was added: the manifest does not list it"]
    assert faults_of(files, [Ed25519PrivateKey.generate().public_key()])
    assert verifier.verify(io.BytesIO(data[:-200]), keys.public()).problems
    as_a_bundle = notes.sign(layout.statement(files["manifest.json"]), "soit", keys.private())
    assert faults_of({**files, "manifest.sig": as_a_bundle})
    assert faults_of({f"unpacked/{name}": content for name, content in files.items()}) == []


def test_soit_verify_checks_it(empty, tmp_path):
    files, key = report(empty.owner), empty.owner.send("GET", "/audit/key").text

    good, bad = verified(tmp_path, files, key), verified(tmp_path, {**files, "access.csv": b""}, key)

    assert (good.exit_code, bad.exit_code) == (0, 1)
    assert f"Verified: the report on the workspace {empty.name}" in good.output
    assert "from 2020-01-01T00:00:00Z" in good.output
    assert "FAILED: access.csv was changed" in bad.output


def test_records_that_were_tampered_with_are_named_and_the_report_does_not_verify(empty):
    with empty.scope():
        edited, forged, deleted = (AuditEvent(actor="ann", action="call.refused") for _ in range(3))
        AuditEvent.objects.bulk_create([edited, forged, deleted])
    seal_all(empty)
    with empty.scope(), audit_unguarded():
        AuditEvent.objects.filter(id__in=[edited.id, forged.id]).update(actor="bob")
        Leaf.objects.filter(id=forged.id).update(digest=sealed.load([forged.id])[forged.id].digest)
        AuditEvent.objects.filter(id=deleted.id).delete()

    files = report(empty.owner)

    assert [fault.partition(", in ")[0] for fault in faults_of(files)] == [
        f"{edited.id} was edited",
        f"{forged.id} is not in a signed log",
        f"{deleted.id} was sealed, and is gone",
    ]
    assert "Do not rely on this report" in text_of(files)


@pytest.mark.parametrize("change", ["deleted", "postdated"])
@pytest.mark.parametrize("which", ["in force at the start", "in the middle", "last"])
def test_a_revision_that_was_taken_out_of_the_period_is_a_fault(empty, which, change):
    api, rule = empty.owner, {"name": "no", "action": "deny"}
    api.post("/rules", rule)
    start = now()
    api.ok("DELETE", "/rules/no")
    api.post("/rules", rule)
    seal_all(empty)
    with empty.scope(), connection.cursor() as cursor:
        taken = Revision.objects.get(
            number={"in force at the start": 2, "in the middle": 3, "last": 4}[which]
        )
        how = "DELETE FROM {}" if change == "deleted" else "UPDATE {} SET created_at = '2999-01-01 00:00:00'"
        cursor.execute(f"{how.format(Revision._meta.db_table)} WHERE id = %s", [taken.id])

    files = report(api, start)

    faults = " ".join(faults_of(files))
    if change == "deleted":
        assert f"{taken.id} was sealed, and is gone" in faults
        assert (f"and revision {taken.number} is gone" in faults) == (which != "last")
    assert faults
    assert "Do not rely on this report" in text_of(files)


def test_a_refusal_that_was_edited_into_everyday_work_is_caught_or_said_to_be_unchecked(
    empty, tmp_path, monkeypatch
):
    with empty.scope():
        for action in ("tool.called", "call.refused"):
            (event := AuditEvent(actor="ann", action=action)).save()
    seal_all(empty)
    with empty.scope(), audit_unguarded():
        AuditEvent.objects.filter(id=event.id).update(action="tool.called")

    [fault] = faults_of(files := report(empty.owner))
    assert fault.startswith(f"{event.id} was edited")
    assert "not checked" not in text_of(files)

    monkeypatch.setattr(records, "MOST_UNLISTED_CHECKED", 0)
    files, key = report(empty.owner), empty.owner.send("GET", "/audit/key").text
    count = 2 + len(empty.owner.all("/audit-events?action=session.started"))
    assert f": {count} were not checked against the seal" in text_of(files)
    assert f"Not checked against the seal: {count} of" in verified(tmp_path, files, key).output


def test_a_grant_ends_with_its_model_or_tool_however_that_goes(workspace, api, shop):
    admin, model = workspace.tenant_admin(), api.get("/export")["models"][0]
    api.apply(groups=[{"name": "team"}], models=[{**model, "name": "spare"}])
    provider = {"name": "cloud", "kind": "openai", "base_url": shop.url, "needs_no_credential": True}
    shared = {"name": "shared", "provider": "cloud", "model": "big", "offered_to": ["*"]}
    admin.apply(providers=[provider], models=[shared])
    package = plugins.zip_of(plugins.files_of(shop))
    api.send("POST", "/plugins", files={"file": ("plugin.zip", package)}).raise_for_status()
    with mcp.Scripted() as crm:
        mcp.install(api, crm)
        api.post("/tools", {"name": "spare", "http": {"method": "GET", "url": shop.url}})
        ended = ["tool:http:spare", "tool:http:stock", "mcp_tool:crm:look", "mcp_tool:crm:change"]
        given = {"model": ["spare", "shared", "fast"], "tool": [*ended, "mcp_tool:crm:*"]}
        for kind, name in ((kind, name) for kind, names in given.items() for name in names):
            api.post("/grants", {kind: name, "group": "team", "permission": "run"})
        crm.tools.pop()
        api.post("/mcp-servers/crm/sync")
        api.post("/mcp-servers/crm/accept")
    for path in ("models/spare", "tools/spare", "plugins/warehouse"):
        api.ok("DELETE", f"/{path}")
    admin.patch("/models/shared", {"offered_to": []})
    later = now()
    api.ok("DELETE", "/mcp-servers/crm")

    def grants_since(start):
        found = rows(report(api, start), "access", "Who", "Access", "Ended by")
        return {what.split()[-1]: by for who, what, by in found if who == "The group team"}

    left = {"fast": "", "mcp_tool:crm:*": ""}
    assert grants_since(LONG_AGO) == {
        **dict.fromkeys([*ended, "spare"], api.email),
        "shared": admin.email,
        **left,
    }
    assert grants_since(later) == {"mcp_tool:crm:look": api.email, **left}


def test_a_role_is_not_backdated_once_the_event_that_gave_it_is_removed(empty):
    api, promoted = empty.owner, joined(empty, "viewer")
    api.patch(f"/members/{promoted}", {"role": "admin"})
    for role in ("viewer", "dev"):
        api.apply(service_accounts=[{"name": "bot", "role": role}], retention={"records_days": 30})
    days_pass(empty, 31)
    newcomer = joined(empty, "dev")

    since = dict(rows(report(api), "access", "Who", "From"))

    assert since[promoted] == since["The service account bot"] == "Before the records begin"
    assert since[newcomer].startswith("2")


def test_scim_tokens_are_listed_as_access(empty):
    admin, path = empty.tenant_admin(), f"/tenants/{empty.name}/scim-tokens"
    old, revoked, _ = (admin.post(path, {"name": name}) for name in ("old", "revoked", "live"))
    admin.ok("DELETE", f"{path}/{old['id']}")
    start = now()
    admin.ok("DELETE", f"{path}/{revoked['id']}")

    name = f"workspaces/{empty.tenant.management_id}/access"
    found = rows(report(admin, start), name, "Kind", "Access", "Given by", "Ended by")

    assert [(what.split()[2], *by) for kind, what, *by in found if kind == "SCIM token"] == [
        ("“revoked”,", admin.email, admin.email),
        ("“live”,", admin.email, ""),
    ]


def test_controls_say_what_they_do_and_hide_an_end_user_except_in_a_rule(empty):
    api, budget = empty.owner, {"name": "theirs", "amount": "5", "mode": "alert"}
    api.apply(budgets=[{**budget, "end_user": "Lovelace"}])
    start = now()
    api.apply(budgets=[{**budget, "end_user": "Babbage"}], tenant_access={"service_accounts": True})
    api.post("/rules", {"name": "not-him", "action": "deny", "when": "run.end_user == 'Zedekiah'"})

    files = report(api, start)

    controls = rows(files, "controls", "Control", "Set by", "Terms")
    assert [row[1:] for row in controls if row[0] == "What the tenant may manage"] == [
        ("The workspace", f"Service accounts: {answer}") for answer in ("no", "yes")
    ]
    assert "Only alerts: it stops nothing" in text_of(files)
    assert rows(files, "policy-changes", "Before", "After")[0] == (f"End user: {REDACTED}",) * 2
    assert [name in b"".join(files.values()) for name in (b"Lovelace", b"Babbage", b"Zedekiah")] == [
        False,
        False,
        True,
    ]
    assert "A rule is shown as its author wrote it" in text_of(files)


def test_it_says_what_retention_has_removed_and_outlives_a_new_log(empty):
    empty.owner.ok("PUT", "/retention", {"records_days": 30})
    empty.owner.post("/groups", {"name": "team"})
    assert len(empty.owner.all("/audit-events")) == 3
    days_pass(empty, 31)
    with empty.scope():
        logs.restart()

    files = report(empty.owner)

    assert "Retention had removed 3 of this period" in text_of(files)
    assert faults_of(files) == []


def test_many_events_are_all_listed_and_the_page_stays_short(empty, monkeypatch):
    monkeypatch.setattr(records, "WINDOW", 700)
    details = {"gate": "limit", "limit": "burst"}
    with empty.scope():
        events = AuditEvent.objects.bulk_create(
            AuditEvent(actor="ann", action="tool.called" if n % 5 == 0 else "call.refused", details=details)
            for n in range(2500)
        )

    files = report(empty.owner)

    assert rows(files, "refusals", "Audit event") == [
        (one.id,) for one in events if one.action == "call.refused"
    ]
    assert "A limit was reached burst 2000" in text_of(files)
    assert "the first 200 of 2000" in text_of(files)
    assert len(files["report.html"]) < 60_000
    assert faults_of(files) == []


def test_a_download_ends_unsigned_when_its_reader_loses_access(empty):
    auditor = empty.member("auditor")
    with empty.scope():
        chunks = writer.begin(auditor.actor, {"from": LONG_AGO}).chunks()

    async def read():
        await anext(chunks)
        await asyncio.to_thread(empty.owner.patch, f"/members/{auditor.email}", {"role": "viewer"})
        return [chunk async for chunk in chunks]

    with pytest.raises(SoitError, match="audit"):
        asyncio.run(read())


@pytest.mark.parametrize(
    "query",
    [
        "to=0001-01-01",
        "from=soon",
        "from=2999-01-01",
        "from=2021-01-01&to=2020-01-01",
        f"from={LONG_AGO}&of=all",
    ],
)
def test_a_period_that_is_impossible_is_refused(empty, query):
    assert empty.owner.refused("GET", f"/audit/report?{query}")["status"] == 400


def test_the_admin_gives_the_report_of_whole_days(empty):
    yesterday, page = (timezone.now() - timedelta(days=1)).date(), "/admin/oversight/signedreport/"

    for member, whose in ((empty.owner, empty.name), (empty.tenant_admin(), None)):
        answer = member.pages.get(f"{page}?first=0001-01-01&last={yesterday}")
        manifest = json.loads(files_in(answer.content)["manifest.json"])
        assert (manifest["workspace"], manifest["to"]) == (
            whose,
            f"{yesterday + timedelta(days=1)}T00:00:00Z",
        )
    assert "neither after the last" in empty.owner.pages.get(f"{page}?first={yesterday}&last=2020-01-01").text
