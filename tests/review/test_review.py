"""Admin > Review access finds what to tighten, and changes nothing by itself."""

from datetime import timedelta

import pytest
from django.db.models import F

from apps.ledger.models import GroupGrant, MemberGrant, Spend, Step
from apps.observe.index import indexer
from apps.observe.models import LastUse
from apps.observe.seal import sealer
from apps.policy.models import Revision
from apps.secrets.models import Secret
from apps.tenancy.models import ApiKey
from apps.tools.models import Tool
from tests.support.api import text_of
from tests.support.openai import calls
from tests.support.seal import index_all, seal_all

ORDER = {"order": "7", "amount": 5}


def findings(api, kind=""):
    return [one for one in api.all("/policy/findings") if one["kind"].startswith(kind)]


def subjects(api, kind=""):
    return [(one["kind"], one["subject"]) for one in findings(api, kind)]


def backtest_of(api, finding):
    return api.get(f"/policy/findings/{finding['id']}")["backtest"]


def accept(api, finding, **body):
    return api.send("POST", f"/policy/findings/{finding['id']}/accept", body)


def days_pass(workspace, days=31):
    index_all(workspace)
    with workspace.scope():
        LastUse.objects.update(used_at=F("used_at") - timedelta(days=days))
        for model in (Tool, Secret, ApiKey, MemberGrant, GroupGrant, Revision, Step):
            model.objects.update(created_at=F("created_at") - timedelta(days=days))
        ApiKey.objects.update(last_used_at=F("last_used_at") - timedelta(days=days))
        for row in Spend.objects.all():
            Spend.objects.filter(id=row.id).update(day=row.day - timedelta(days=days), key=row.id)


def test_a_write_that_no_rule_covers_is_found_observed_and_fixed(api, shop):
    assert findings(api) == []
    for tool in ("lookup", "refund", "refund"):
        api.invoke(tool, ORDER)

    [finding] = findings(api)

    assert (finding["subject"], f"2 times in 30 days, by {api.email}" in finding["evidence"][0]) == (
        "tool:http:refund",
        True,
    )
    assert (backtest_of(api, finding)["would_require_approval"], api.all("/rules")) == (2, [])
    assert accept(api, finding, mode="observe").status_code == 204
    assert (len(findings(api)), api.invoke("refund", ORDER).status_code) == (1, 200)
    assert [accept(api, finding).status_code for _ in range(2)] == [204, 404]
    assert (findings(api), len(api.all("/rules")), api.invoke("refund", ORDER).status_code) == ([], 1, 202)


def test_an_agent_is_exposed_only_with_untrusted_text_private_data_and_a_way_out(api, model, shop):
    inbox = {
        "name": "inbox",
        "effect": "read",
        "untrusted": True,
        "http": {"method": "GET", "url": f"{shop.url}/mail"},
    }
    inbox["auth"] = {"type": "bearer", "secret_id": "shop-token"}
    agents = {
        "boss": {"tools": ["tool:http:inbox"], "agents": ["support"]},
        "reader": {"tools": ["tool:http:inbox"]},
    }
    api.apply(tools=[inbox], agents=[{"name": name, "model": "fast", **its} for name, its in agents.items()])
    model.will(calls(("inbox", {})), calls(("support", {"input": "Pay."})), calls(("refund", ORDER)))
    api.run(agent="boss")
    api.run()

    [finding] = findings(api, "exposed")

    assert (finding["subject"], finding["fix"]["rule"]["tools"]) == ("agent:boss", ["tool:http:refund"])
    assert "made 1 such call after" in finding["evidence"][-1]
    assert backtest_of(api, finding)["would_require_approval"] == 1
    accept(api, finding)
    assert (findings(api), api.invoke("refund", ORDER).status_code) == ([], 200)


def test_an_outside_agent_is_judged_by_what_it_called(api):
    def call(*names):
        for name in names:
            api.post("/tool-calls/authorize", {"tool": name, "arguments": {}})

    call("Read", "Edit", "WebSearch")
    assert subjects(api) == [("uncovered_write", "tool:client:Edit")]
    call("Bash")

    [finding] = findings(api, "exposed")

    assert (api.email in finding["subject"], finding["fix"]["rule"]["tools"]) == (True, ["tool:client:Bash"])


@pytest.fixture
def idle(workspace, api, shop, model):
    """One of each kind that has been unused for 31 days, beside one that is in use."""
    runner, idler = workspace.member("viewer"), workspace.member("viewer")
    for member, level in ((runner, "run"), (idler, "run"), (idler, "view")):
        api.post("/grants", {"agent": "support", "member": member.email, "permission": level})
    for name in ("spare", "signing"):
        api.post(
            "/secrets",
            {"name": name, "value": "whsec_c2lnbmluZy1zZWNyZXQtZm9yLXRlc3Rz", "hosts": ["a.example.com"]},
        )
    webhook = {
        "name": "hook",
        "url": "https://hooks.example.com/a",
        "signing_secret_id": "signing",
        "topics": [],
    }
    egress = {"allow": ["*.old.example.com", "hooks.example.com"], "allow_private": [shop.host, model.host]}
    api.apply(egress=egress, webhooks=[webhook])
    old, busy = (api.with_key("run", name=name) for name in ("old", "busy"))
    old.invoke("refund", ORDER)
    idler.run()
    days_pass(workspace)
    model.will(calls(("lookup", ORDER)))
    runner.run()
    busy.get("/me")
    api.apply(egress={**egress, "allow": [*egress["allow"], "new.example.com"]})
    api.with_key("run", name="new")
    return idler, old


def test_what_has_gone_unused_for_thirty_days_is_found_with_a_backtest_that_looks_further(api, idle):
    idler, old = idle

    assert subjects(api) == [
        ("unused_key", "old"),
        ("unused_grant", f"run on support for {idler.email}"),
        ("unused_secret", "spare"),
        ("unused_host", "*.old.example.com"),
        ("unused_tool", "tool:http:refund"),
    ]
    assert [backtest_of(api, one)["would_deny"] for one in findings(api)] == [1, 1, 0, 0, 1]
    assert accept(api, findings(api)[0], mode="observe").json()["details"]["field"] == "mode"
    assert [accept(api, one).status_code for one in findings(api)] == [204] * 5
    assert (findings(api), api.get("/egress")["allow"]) == ([], ["hooks.example.com", "new.example.com"])
    assert (old.send("GET", "/me").status_code, api.invoke("refund", ORDER).status_code) == (401, 403)
    assert idler.refused("POST", "/agents/support/runs", {"input": "Hi"})["status"] == 403


@pytest.mark.parametrize("state", ["unsealed", "sealed", "indexed", "too far behind"])
def test_a_use_counts_however_far_the_index_has_got(workspace, api, shop, model, monkeypatch, state):
    viewer = workspace.member("viewer")
    api.post("/grants", {"agent": "support", "member": viewer.email, "permission": "run"})
    api.apply(egress={"allow_private": [shop.host, model.host, named := f"localhost:{shop.port}"]})
    days_pass(workspace)
    assert {kind for kind, _ in subjects(api)} >= {"unused_grant", "unused_secret", "unused_host"}
    assert ("unused_host", named) in subjects(api)

    monkeypatch.setattr(indexer, "_workspaces_with_backlog", list)
    monkeypatch.setattr(sealer, "_workspaces_with_backlog", list)
    monkeypatch.setattr(indexer, "MOST_MISSING", 0 if state == "too far behind" else 10)
    model.will(calls(("lookup", {"order": "7", "see": f"http://{named}/a"})))
    viewer.run()
    {"sealed": seal_all, "indexed": index_all}.get(state, repr)(workspace)

    assert subjects(api, "unused") == [("unused_tool", "tool:http:refund")]


def test_a_grant_is_used_by_editing_its_subject_or_by_debugging_its_runs(workspace, api):
    editor, debugger, idler = (workspace.member("dev") for _ in range(3))
    for member, level in ((editor, "edit"), (debugger, "debug"), (idler, "debug")):
        api.post("/grants", {"agent": "support", "member": member.email, "permission": level})
    days_pass(workspace)
    assert len(subjects(api, "unused_grant")) == 3

    editor.patch("/agents/support", {"instructions": "Be kind."})
    debugger.record(api.run())

    assert subjects(api, "unused_grant") == [("unused_grant", f"debug on support for {idler.email}")]


def test_a_host_that_was_off_the_list_for_a_while_has_not_been_allowed_all_along(workspace, api):
    api.apply(egress={"allow": ["a.example.com", "b.example.com"]})
    days_pass(workspace)
    for allow in (["a.example.com"], ["a.example.com", "b.example.com"]):
        api.apply(egress={"allow": allow})

    assert subjects(api, "unused_host") == [("unused_host", "a.example.com")]


def test_a_secret_that_is_still_referred_to_says_what_to_change_first(workspace, api):
    days_pass(workspace)

    by_name = {one["subject"]: one for one in findings(api, "unused_secret")}

    assert (by_name["model-key"]["fix"], "provider local" in by_name["model-key"]["evidence"][-1]) == (
        None,
        True,
    )
    assert accept(api, by_name["shop-token"]).status_code == 409


def test_the_pages_ask_before_deleting_a_secret_and_an_auditor_only_reads(workspace, api, idle):
    [finding] = findings(api, "unused_secret")
    page, auditor = f"/admin/policy/accessreview/{finding['id']}/change/", workspace.member("auditor")

    assert "Unused API keys" in text_of(auditor.pages.get("/admin/policy/accessreview/"), ".portal")
    assert "Accept" not in text_of(auditor.pages.get(page), ".portal")
    assert "0 of 5 calls would have been denied" in text_of(api.pages.get(page), ".portal")
    api.pages.confirm(page, mode="enforce")

    assert "spare" not in [secret["name"] for secret in api.all("/secrets")]


def test_a_finding_opens_whatever_digits_its_id_starts_with(api, monkeypatch):
    """Django's admin would read `_22` in an id as an escaped quotation mark."""
    monkeypatch.setattr("apps.review.findings.digest", lambda parts: "22" + "0" * 30)
    api.invoke("refund", {"order": "7"})

    [finding] = findings(api, "uncovered_write")

    assert api.pages.http.get(f"/admin/policy/accessreview/{finding['id']}/change/").status_code == 200
