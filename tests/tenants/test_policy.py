"""A tenant's policy binds all of its workspaces, which can only tighten it."""

import pytest
from django.db import transaction

from apps.core.scope import in_workspace
from apps.ledger.models import Run
from apps.observe.models import Retention
from apps.observe.retention.periods import joined
from apps.policy import holds
from tests.support import openai
from tests.support.furniture import furnish
from tests.support.knowledge import Base
from tests.support.network import eventually
from tests.support.upstream import Answer, Upstream
from tests.support.workspaces import Workspace

ORDER, LARGE = {"order": "7"}, {"order": "7", "amount": 500}
NO_REFUNDS = {"name": "refunds", "tools": ["refund"], "action": "deny"}
CARD = "4111 1111 1111 1111"


def code_of(response):
    return response.json().get("code")


def test_a_rule_binds_every_workspace_of_the_tenant_and_new_ones(server, api, admin, other, shop, model):
    assert api.invoke("refund", ORDER).status_code == 200
    admin.apply(rules=[NO_REFUNDS])
    made = api.post("/workspaces", {"name": "new"})
    newcomer = api.in_workspace(made["id"])
    furnish(newcomer, shop, model)
    furnish(stranger := Workspace(server).owner, shop, model)

    refusals = [one.invoke("refund", ORDER).json() for one in (api, other, newcomer)]

    assert {one["message"][:35] for one in refusals} == {"The tenant's rule 'refunds' denies "}
    assert (refusals[0]["details"]["rule"], refusals[0]["details"]["inherited"]) == ("refunds", True)
    assert stranger.invoke("refund", ORDER).status_code == 200
    assert len(shop.received) == 2
    admin.apply("?prune=true", rules=[])
    assert other.invoke("refund", ORDER).status_code == 200


def test_a_workspace_sees_the_policy_and_cannot_undo_it(api, admin):
    api.apply(rules=[{**NO_REFUNDS, "when": "false"}])
    before = api.all("/policy/revisions")[0]["number"]
    admin.apply(rules=[NO_REFUNDS])
    [its_id] = [rule["id"] for rule in admin.all("/rules")]

    assert [rule["name"] for rule in api.get(f"{admin.route}/policy")["rules"]] == ["refunds"]
    [change] = api.get(f"/policy/revisions/{before + 1}/diff")["changes"]
    assert (change["section"], change["action"]) == ("tenant_rules", "created")
    [event] = api.all("/audit-events?action=tenant_rules.updated")
    assert event["actor"] == admin.email

    assert api.refused("DELETE", f"/rules/{its_id}")["status"] == 404
    assert api.refused("POST", f"{admin.route}/apply", {"soit": 1, "rules": []})["status"] == 403
    api.post(f"/policy/revisions/{before}/restore")
    api.post("/apply?prune=true", {"soit": 1, "rules": []})
    assert code_of(api.invoke("refund", ORDER)) == "POLICY_DENIED"


def test_an_approval_needs_both_rules_of_one_name(workspace, api, admin, shop):
    ask = {"name": "large", "tools": ["refund"], "when": "args.amount > 100", "action": "require_approval"}
    treasurer, dev = workspace.member("viewer"), workspace.member("dev")
    api.apply(groups=[{"name": "finance", "members": [treasurer.email]}], rules=[ask])
    admin.apply(rules=[{**ask, "approvers": {"groups": ["finance"]}}])

    dev.invoke("refund", LARGE)
    [approval] = api.pending()

    assert [need["rule"] for need in approval["requirements"]] == ["tenant:large", "large"]
    assert api.decide()["status"] == "pending"
    assert treasurer.decide()["status"] == "approved"


def test_a_rule_that_observes_shows_the_tenant_calls_and_no_arguments(api, admin, other):
    observing = {**NO_REFUNDS, "mode": "observe"}
    api.apply(rules=[{**observing, "when": "false"}])
    admin.apply(rules=[observing])

    assert [one.invoke("refund", LARGE).status_code for one in (api, other)] == [200, 200]

    seen = admin.all("/rules/refunds/observations")
    assert [(one["principal"], one["arguments"]) for one in seen] == [(other.email, {}), (api.email, {})]
    assert api.all("/rules/refunds/observations") == []


def test_the_stricter_content_safety_wins(api, admin, shop):
    codename = {"name": "codename", "words": ["bluebird"], "outbound": "block"}
    api.apply(
        safety={
            "outbound": {"card": "off", "email": "block"},
            "patterns": [{"name": "codename", "words": ["falcon"], "outbound": "redact"}],
        }
    )
    admin.apply(safety={"outbound": {"card": "redact"}, "patterns": [codename]})

    def send(note):
        return api.invoke("refund", {"order": "7", "note": note})

    assert send(f"{CARD} falcon").status_code == 200
    assert shop.received[0].json["note"] == "[redacted card] [redacted workspace:codename]"
    assert [code_of(send(text)) for text in ("Bluebird", "ann@example.com")] == ["CONTENT_BLOCKED"] * 2


def test_a_tenant_that_has_saved_no_content_safety_tightens_none(api, admin):
    api.apply(safety={"outbound": {"card": "off"}})

    def findings():
        return api.record(api.invoke("refund", {"order": CARD}).json())["steps"][0]["findings"]

    admin.post(f"{admin.route}/apply", admin.get(f"{admin.route}/export"))
    assert findings() == []
    admin.apply(safety={})
    assert [one["kind"] for one in findings()] == ["card"]


def test_the_tenants_classifier_is_asked_with_a_secret_that_no_workspace_can_name(api, admin, shop):
    with Upstream() as judge:
        judge.default = lambda request: Answer({"flagged": "evil" in request.json["text"]})
        admin.post("/secrets", {"name": "judge", "value": "judge-token-5d1e", "hosts": [judge.host]})
        classifier = {"url": judge.url, "secret_id": "judge", "directions": ["outbound"]}
        admin.apply(egress={"allow_private": [judge.host]}, safety={"classifier": classifier})
        api.ok("PUT", "/egress", {**api.get("/egress"), "block": [judge.host]})

        assert [code_of(api.invoke("refund", {"order": text})) for text in ("7", "evil")] == [
            None,
            "CONTENT_BLOCKED",
        ]
        assert {request.headers["Authorization"] for request in judge.received} == {"Bearer judge-token-5d1e"}
        for name in ("judge", "tenant:judge", admin.get("/secrets/judge")["id"]):
            refusal = api.refused("PUT", "/safety", {"classifier": {**classifier, "secret_id": name}})
            assert refusal["details"]["field"] == "classifier.secret_id"


def test_a_closed_allowlist_bounds_the_workspaces_own(api, admin, shop, model):
    admin.apply(egress={"allow_private": [model.host], "workspaces_may_add": False})

    refusal = api.invoke("lookup", ORDER).json()

    assert (refusal["details"]["reason"], shop.received) == ("not_listed_by_tenant", [])
    assert api.run()["status"] == "succeeded"
    lists = api.get("/egress")
    assert "tenant's admins" in api.refused("PUT", "/egress", {**lists, "allow": ["example.com"]})["message"]
    api.ok("PUT", "/egress", {**lists, "block": [model.host]})
    assert api.run()["status"] == "failed"


def test_a_limit_counts_in_each_workspace(api, admin, other):
    admin.apply(limits=[{"name": "pace", "tools": ["refund"], "per_day": 1}])

    assert [one.invoke("refund", ORDER).status_code for one in (api, api, other)] == [200, 429, 200]
    assert [limit["name"] for limit in api.get(f"{admin.route}/limits")["limits"]] == ["pace"]


@pytest.mark.parametrize("what", [{}, {"agent": "support"}, {"model": "fast"}])
def test_a_hold_pauses_runs_in_every_workspace_until_the_tenant_lifts_it(api, admin, other, what):
    hold = admin.post("/holds", {"reason": "An incident.", **what})

    runs = [one.run() for one in (api, other)]

    assert [run["status"] for run in runs] == ["paused", "paused"]
    assert api.refused("DELETE", f"/holds/{hold['id']}")["status"] == 404
    own = api.post("/holds", what)
    api.ok("DELETE", f"/holds/{own['id']}")
    assert api.settled(runs[0])["status"] == "paused"
    admin.ok("DELETE", f"/holds/{hold['id']}")
    assert [one.ended(run)["status"] for one, run in zip((api, other), runs, strict=True)] == [
        "succeeded"
    ] * 2


def test_a_hold_on_something_that_no_workspace_has_is_refused(admin):
    assert admin.refused("POST", "/holds", {"tool": "nothing"})["details"]["field"] == "tool"


def test_retention_erases_in_a_workspace_that_would_keep_more(workspace, api, admin, model):
    model.will(openai.says("Private words."))
    run = api.run()
    api.ok("PUT", "/retention", {"content_days": 365})
    with workspace.scope():
        assert Run.objects.get(id=run["id"]).erased_at is None

    admin.ok("PUT", f"{admin.route}/retention", {"content_free": True, "grace_seconds": 2})

    eventually(lambda: api.get(f"/runs/{run['id']}")["erased_at"])
    reading = {"name": "seen", "when": "size(history) > 9", "action": "deny"}
    assert "content_free" in api.refused("POST", "/rules", reading)["message"]


@pytest.mark.parametrize(
    ("own", "tenants", "content_days", "records_days"),
    [
        ({}, {"records_days": 90}, None, 90),
        ({"content_days": 5, "records_days": 400}, {"content_days": 7, "records_days": 90}, 5, 90),
        ({"records_days": 30}, {"min_records_days": 365}, 30, 365),
        ({"content_days": 5}, {"min_records_days": 365}, 5, None),
    ],
)
def test_the_shorter_period_wins_down_to_the_tenants_minimum(own, tenants, content_days, records_days):
    found = joined("wsp", [Retention(**own), Retention(**tenants)])

    assert (found.content_days, found.records_days) == (content_days, records_days)


def test_a_workspace_cannot_escape_what_the_tenant_needs_kept(api, admin):
    reading = {"name": "seen", "when": "size(history) > 9", "action": "deny"}
    admin.apply(retention={"min_records_days": 365}, rules=[reading])

    assert "at least 365" in api.refused("PUT", "/retention", {"records_days": 30})["message"]
    assert "tenant:seen" in api.refused("PUT", "/retention", {"content_free": True})["message"]


def test_a_backtest_covers_every_workspace_and_shows_no_content(workspace, api, admin, other):
    for one, amount in ((api, 500), (other, 5), (other, 600)):
        one.invoke("refund", {"order": "private-order", "amount": amount})
    large = {**NO_REFUNDS, "when": "args.amount > 100"}

    report = admin.apply("?dry_run=true", rules=[large])

    backtest = report["backtest"]
    assert (backtest["checked"], backtest["would_deny"]) == (3, 2)
    assert [call["workspace"] for call in backtest["calls"]] == [other.workspace.name, workspace.name]
    assert [call["arguments"] for call in backtest["calls"]] == [{}, {}]
    assert admin.all("/rules") == []
    assert api.invoke("refund", LARGE).status_code == 200


def test_a_backtested_budget_is_spent_by_all_workspaces_together(api, admin, other):
    for one in (api, other, api):
        one.invoke("refund", ORDER)

    backtest = admin.apply("?dry_run=true", budgets=[{"name": "all", "amount": "0.004"}])["backtest"]

    assert (backtest["checked"], backtest["would_deny"]) == (3, 1)


def test_a_tenants_revision_is_restored_in_every_workspace(api, admin):
    admin.apply(rules=[NO_REFUNDS], egress={"workspaces_may_add": True, "block": ["example.com"]})
    strict = admin.all("/policy/revisions")[0]["number"]
    admin.apply("?prune=true", rules=[])

    admin.post(f"/policy/revisions/{strict}/restore")

    assert code_of(api.invoke("refund", ORDER)) == "POLICY_DENIED"


def test_a_rule_is_checked_against_each_workspaces_tools(workspace, admin):
    rules = [
        {**NO_REFUNDS, "when": "args.ammount > 100"},
        {"name": "x", "tools": ["refnud"], "action": "deny"},
    ]

    misspelt, unmatched = admin.apply("?dry_run=true", rules=rules)["warnings"]

    assert misspelt.startswith(f"rules[0]: In {workspace.name}:")
    assert "ammount" in misspelt
    assert unmatched.startswith("rules[1]: No tool matches 'refnud'.")


def test_the_tenant_reads_every_workspaces_audit_and_policy_without_content(
    workspace, api, admin, other, model
):
    model.will(openai.calls(("invented_private_name", {})), openai.says("Done."))
    api.run(end_user="customer-7")
    api.apply(budgets=[{"name": "one", "amount": 5, "end_user": "customer-7"}])
    other.invoke("lookup", {"order": "https://private-host.example.com/"})
    api.post("/erasures", {"end_user": "customer-8"})
    other.patch("/agents/support", {"instructions": "Private instructions."})
    place = f"{admin.route}/workspaces/{workspace.name}"

    events = admin.all(f"{admin.route}/audit-events?limit=200")
    pages = [admin.pages.get(f"/admin/audit/auditevent/{event['id']}/change/") for event in events[:12]]
    pages += [
        admin.pages.get(f"/admin/{page}/")
        for page in ("audit/auditevent", f"tenancy/workspace/{workspace.id}/change")
    ]

    assert {event["workspace"] for event in events} >= {workspace.name, other.workspace.name}
    assert [budget["name"] for budget in admin.get(f"{place}/policy")["budgets"]] == ["one"]
    shown = f"{events} {admin.get(f'{place}/policy')} {[page.raise_for_status().text for page in pages]}"
    assert [
        text for text in ("invented_private", "customer-", "private-host", "Private") if text in shown
    ] == []
    only = admin.all(f"{admin.route}/audit-events?workspace={workspace.name}")
    assert {event["workspace"] for event in only} == {workspace.name}


def test_a_workspace_is_told_nothing_of_anothers_budget(api, admin, other):
    admin.apply(budgets=[{"name": "theirs", "amount": 5, "workspace": other.workspace.name}])

    def seen_by(member):
        return f"{member.get(f'{admin.route}/policy')} {member.pages.get('/admin/policy/tenantpolicy/').text}"

    assert ("theirs" in seen_by(api), seen_by(other).count("theirs")) == (False, 2)


def test_the_tenants_audit_has_no_documents_name(api, admin):
    Base.create(api).add("layoffs.md")

    assert "layoffs" not in str(admin.all(f"{admin.route}/audit-events?action=document.*")[0])
    assert admin.all(f"{admin.route}/audit-events?q=layoffs") == []


def test_a_tenants_later_rule_does_not_stop_a_content_free_workspaces_applies(api, admin):
    api.apply(retention={"content_free": True})

    [warning] = admin.apply(rules=[{"name": "seen", "when": "size(history) > 9", "action": "deny"}])[
        "warnings"
    ]

    assert "it will deny calls" in warning
    api.apply(groups=[{"name": "finance"}], retention={"content_free": True, "grace_seconds": 9})


def test_a_restored_tenant_leaves_its_workspaces_their_own_retention(workspace, api, admin):
    admin.apply(retention={"content_days": 1})
    with in_workspace(workspace.tenant.management_id), transaction.atomic():
        hold = holds.place_after_restore(workspace.tenant.management, {"backup_at": "2027-01-01T00:00:00"})
    api.apply(retention={"content_free": True, "grace_seconds": 2})

    run = api.run()

    assert run["status"] == "succeeded"
    eventually(lambda: api.get(f"/runs/{run['id']}")["erased_at"])
    admin.ok("DELETE", f"/holds/{hold.id}")
