"""What costs are stamped with, and how they add up."""

import random
from datetime import timedelta
from decimal import Decimal
from urllib.parse import urlencode

import pytest

from apps.accounts.models import User
from apps.ledger.models import Run
from apps.observe.costs import reports
from apps.observe.models import CostSum
from apps.tenancy import account_closure
from tests.observe.test_retention import erased
from tests.support.api import Api, fields_in, form_with, text_of
from tests.support.costs import costs_dated, grouped, months_ago, refund
from tests.support.furniture import furnish
from tests.support.openai import calls, whole
from tests.support.seal import days_pass, problems, seal_all


def stamps_of(api, run_id):
    run = api.get(f"/runs/{run_id}")
    return run["cost_center"], run["groups"], run["tags"]


def stored_end_users(workspace):
    with workspace.scope():
        return set(CostSum.objects.exclude(end_user="").values_list("end_user", flat=True))


def test_the_cost_centre_is_the_keys_or_else_its_holders_and_history_never_moves(workspace, api):
    dev, bot = workspace.member("dev"), {"name": "bot", "role": "dev", "cost_center": "R&D"}
    groups = [{"name": name, "members": [dev.email]} for name in ("blue", "red")]
    api.apply(service_accounts=[bot], groups=[*groups, {"name": "bots", "service_accounts": ["bot"]}])
    assert api.patch(f"/members/{dev.email}", {"cost_center": "CC-1"})["role"] == "dev"
    own_key, bots_key = dev.with_key("run"), api.with_key("run", service_account="bot")
    charged = api.with_key("run", service_account="bot", cost_center="Sales EMEA")
    for caller in (dev, own_key, bots_key, charged, api):
        refund(caller)
    before = {by: grouped(api, by) for by in ("cost_center", "group", "member")}
    figures = api.get("/observe/figures?group_by=group")["results"]

    api.patch(f"/members/{dev.email}", {"cost_center": "CC-2"})
    api.patch(f"/api-keys/{charged.key_id}", {"cost_center": None})
    api.patch("/groups/blue", {"members": [api.email]})
    api.ok("DELETE", "/service-accounts/bot")
    seal_all(workspace)

    assert before["cost_center"] == {"CC-1": 2, "R&D": 1, "Sales EMEA": 1, None: 1}
    assert before["group"] == {"blue": 2, "bots": 2, "red": 2}
    assert {by: grouped(api, by) for by in before} == before
    assert api.get("/observe/figures?group_by=group")["results"] == figures
    assert {run["principal"] for run in api.all("/runs?group=blue")} == {dev.email}
    assert api.get("/groups/bots")["service_accounts"] == []
    by_group, by_center = (api.get(f"/observe/costs?group_by={by}") for by in ("group", "cost_center"))
    assert (by_group["total"], by_group["rows_overlap"], by_center["rows_overlap"]) == ("0.01", True, False)
    assert sum(Decimal(row["amount"]) for row in by_center["results"]) == Decimal(by_center["total"])
    assert stamps_of(api, refund(own_key)["run_id"]) == ("CC-2", ["red"], [])
    assert grouped(api, "member", cost_center="(unallocated)") == {api.email: 1}


def test_only_an_admin_chooses_a_keys_cost_centre_and_a_rotation_keeps_it(workspace, api):
    dev = workspace.member("dev")
    new_key = {"name": "mine", "scopes": ["run"], "expires_in_days": 1, "cost_center": "Theirs"}
    assert dev.refused("POST", "/api-keys", new_key)["details"] == {"field": "cost_center"}
    assert 'name="cost_center"' not in dev.pages.get("/console/api-keys/").text
    key = dev.with_key("run")
    assert dev.refused("PATCH", f"/api-keys/{key.key_id}", {"cost_center": "Theirs"})["status"] == 403
    for bad in ("(unallocated)", "two\nlines", "=1+1", "x" * 65, ["list"]):
        assert api.refused("PATCH", f"/api-keys/{key.key_id}", {"cost_center": bad})["status"] == 400

    for page in (f"apikey/{key.key_id}", f"membership/{dev.member_id}"):
        url = f"/admin/tenancy/{page}/change/"
        fields = form_with(api, url, "cost_center") | {"cost_center": page[:6]}
        assert api.pages.http.post(url, data=fields).status_code == 302
    successor = Api(api.url, dev.post(f"/api-keys/{key.key_id}/rotate")["key"])

    assert [stamps_of(api, refund(one)["run_id"])[0] for one in (successor, dev)] == ["apikey", "member"]
    assert len(api.all("/audit-events?action=api_key.cost_center_changed")) == 1


def test_a_service_account_in_a_group_has_its_grants_and_rules_and_stays_in_it(api):
    api.apply(
        groups=[{"name": "bots", "service_accounts": ["bot"]}],
        service_accounts=[{"name": "bot", "role": "viewer"}, {"name": "other", "role": "dev"}],
        grants=[{"agent": "support", "group": "bots", "permission": "run"}],
        rules=[{"name": "no", "tools": ["refund"], "when": "'bots' in principal.groups", "action": "deny"}],
    )
    url = f"/admin/tenancy/group/{api.get('/groups/bots')['id']}/change/"
    fields = fields_in(api.pages.get(url).text)
    assert fields["service_accounts"] == ["bot"]
    other = api.with_key("run", service_account="other")

    assert api.with_key("run", service_account="bot").run()["groups"] == ["bots"]
    assert other.invoke("refund", {"order": "7"}).status_code == 200
    api.pages.http.post(url, data=fields | {"service_accounts": ["bot", "other"]})
    assert other.invoke("refund", {"order": "7"}).status_code == 403
    assert {change["action"] for change in api.post("/apply", api.get("/export"))["changes"]} == {"unchanged"}
    assert (
        "no service account" in api.refused("PATCH", "/groups/bots", {"service_accounts": ["x"]})["message"]
    )


def test_tags_arrive_at_every_entry_point_and_children_and_replays_inherit_them(workspace, api, doors, model):
    workspace.add_boss()
    header = {"X-Soit-Tags": "team:a, b,,b"}
    model.will(whole("Hi."), calls(("support", {"input": "Hi"})))

    chat = doors.post("chat/completions", header, tags=["c"]).headers["X-Soit-Run-Id"]
    assert "tags" not in model.received[0].json
    boss = api.run(agent="boss", tags=["b", "team:a"])
    [child] = api.all(f"/runs?parent_run_id={boss['id']}")
    others = [
        doors.tool("refund", header, order="7")["_meta"]["soit/run_id"],
        doors.ag_ui(forwardedProps={"tags": ["team:a", "b"]}).headers["X-Soit-Run-Id"],
        child["id"],
        api.steer(boss, "replay", mode="recorded")["id"],
    ]

    assert stamps_of(api, chat)[2] == ["b", "c", "team:a"]
    assert [stamps_of(api, one)[2] for one in others] == [["b", "team:a"]] * 4
    assert grouped(api, "tag", tag="c") == {"b": 1, "c": 1, "team:a": 1}
    assert grouped(api, "tag", tag="C") == grouped(api, "tag", tag="team") == {}
    assert [run["id"] for run in api.all("/runs?tag=c")] == [chat]
    sent = len(model.received)
    for bad in (["ada@example.com"], ["a b"], "a", [1], [["a"]], list("abcdefghijk")):
        assert doors.post("chat/completions", tags=bad).json()["error"]["param"] == "tags"
    assert doors.post("messages", {"X-Soit-Tags": "a b"}).status_code == 400
    assert len(model.received) == sent


def test_any_period_filter_and_grouping_equals_the_sum_of_its_entries(workspace, api):
    chance, start, made = random.Random(1), months_ago(4), []
    callers = [api, workspace.member("dev")]
    offsets = [timedelta(0), timedelta(microseconds=-1), timedelta(hours=5), timedelta(days=1, hours=7)]
    moments = [months_ago(count) + offset for count in (3, 2, 1) for offset in offsets]
    for number, time in enumerate(moments * 2):
        caller, end_user, tags = (
            chance.choice(callers),
            chance.choice(["ada", "bob", ""]),
            chance.sample("xyz", number % 3),
        )
        with costs_dated(time):
            refund(caller, end_user=end_user, tags=tags)
        day = f"{time:%Y-%m-%d}"
        values = {"member": caller.email, "end_user": end_user or None, "day": day, "month": day[:7]}
        made.append((time, {name: [value] for name, value in values.items()} | {"tag": tags or [None]}))
    seal_all(workspace)

    for _ in range(40):
        since, until = sorted(chance.sample([start, *moments, months_ago(0)], 2))
        first, second = chance.sample(sorted(made[0][1]), 2)
        filters = chance.choice([{}, {}, {"end_user": "ada"}, {"tag": "x"}, {"member": api.email}])
        expected = {}
        for time, values in made:
            if since <= time < until and all(value in values[name] for name, value in filters.items()):
                for key in ((one, other) for one in values[first] for other in values[second]):
                    expected[key] = expected.get(key, 0) + 1
        period = {"from": since.isoformat(), "to": until.isoformat()}
        assert grouped(api, f"{first},{second}", **period, **filters) == expected
    ends = {"from": "0001-01-01T00:00:00Z", "to": "9999-12-31T23:59:59Z"}
    assert grouped(api, "source", **ends) == {"tool:http:refund": len(made)}


def test_a_run_that_has_not_ended_counts_once_before_and_after_it_is_sealed(workspace, api, model):
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    model.will(calls(("refund", {"order": "7"})))
    run = workspace.member("dev").run(end_user="ada")
    assert grouped(api, "agent,model,tool,end_user") == {("support", "fast", None, "ada"): 1}

    api.decide()
    api.ended(run)
    seal_all(workspace)

    assert grouped(api, "model,tool", agent="support") == {("fast", None): 2, (None, "tool:http:refund"): 1}
    assert grouped(api, "source_kind", tool="refund") == {"builtin": 1}
    with workspace.scope():
        Run.objects.update(cost_center="Someone else")
    assert [problem.split()[0] for problem in problems(workspace)] == [run["id"]]


def test_a_long_answer_keeps_its_dearest_rows_and_a_bad_query_is_refused(api, monkeypatch):
    for end_user in ("ada", "bob", "bob", "cy"):
        refund(api, end_user=end_user)

    found = api.get("/observe/costs?group_by=end_user&group_by=member&limit=1")

    assert [(row["end_user"], row["member"], row["amount"]) for row in found["results"]] == [
        ("bob", api.email, "0.004")
    ]
    assert found["rest"] == {"rows": 2, "amount": "0.004", "entries": 2, "unpriced_entries": 0}
    monkeypatch.setattr(reports, "MOST_SUMS", 2)
    for query in ("group_by=member,colour", "group_by=end_user", "tag=a&tag=b", "colour=red"):
        assert api.refused("GET", f"/observe/costs?{query}")["details"]["field"] == query.partition("=")[0]


@pytest.mark.parametrize("changes_keys", [False, True])
def test_erasure_and_retention_take_an_end_users_name_and_no_cost(workspace, api, settings, changes_keys):
    first, *_ = [refund(api, end_user=end_user) for end_user in ("ada", "ada", "bob", "bob", "")]
    seal_all(workspace)
    if changes_keys:
        settings.SOIT_ENCRYPTION_KEYS = ["another key " * 4, *settings.SOIT_ENCRYPTION_KEYS]
    refund(api, end_user="bob")

    erased(api, run_id=first["run_id"])
    left = erased(api, end_user="bob")["end_user"]

    by_end_user = grouped(api, "end_user")
    assert sorted(by_end_user.values()) == [1, 1, 1, 3]
    assert (by_end_user["ada"], by_end_user[left]) == (1, 3)
    assert stored_end_users(workspace) == by_end_user.keys() - {None}

    api.apply(retention={"records_days": 30})
    days_pass(workspace, 31)

    assert api.all("/runs") == []
    assert grouped(api, "end_user") == {"(removed)": 5, None: 1}
    assert stored_end_users(workspace) == {"(removed)"}
    assert api.get("/observe/costs")["total"] == "0.012"


def test_a_tenant_sees_all_of_its_workspaces_and_no_end_users_name(workspace, api, shop, model, empty):
    sibling, admin = workspace.sibling(), workspace.tenant_admin()
    path = f"/tenants/{workspace.tenant.name}/costs"
    for other in (sibling, empty):
        furnish(other.owner, shop, model)
        refund(other.owner, end_user="Ada Lovelace")
    for end_user in ("Ada Lovelace", "Ada Lovelace", "Bob"):
        refund(api, end_user=end_user)

    assert (
        grouped(admin, "workspace", path)
        == grouped(admin, "workspace")
        == {workspace.name: 3, sibling.name: 1}
    )
    found = grouped(admin, "end_user", path, workspace=workspace.name)
    ada = max(found, key=found.get)
    assert (sorted(found.values()), ada[:7]) == ([1, 2], "hidden-")
    assert grouped(admin, "workspace", path, end_user=ada) == {workspace.name: 2}
    assert grouped(api, "end_user", end_user=ada) == {"Ada Lovelace": 2}
    assert admin.refused("GET", f"{path}?end_user=Bob")["details"]["field"] == "end_user"
    page = admin.pages.get("/admin/observe/costsum/?group_by=workspace&group_by=end_user")
    assert (ada in text_of(page), "Lovelace" in page.text) == (True, False)
    assert admin.refused("GET", f"{path}?workspace={empty.name}")["status"] == 404
    assert api.refused("GET", f"/observe/costs?workspace={sibling.name}")["status"] == 404
    assert [one.refused("GET", path)["status"] for one in (api, empty.tenant_admin())] == [403, 404]


def test_one_hidden_end_user_is_found_however_many_others_there_are(workspace, api, monkeypatch):
    for name in "aabcd":
        refund(api, end_user=name)
    found = grouped(admin := workspace.tenant_admin(), "end_user")
    monkeypatch.setattr(reports, "MOST_SUMS", 2)

    for _ in range(2):
        for reader in (admin, api):
            assert list(grouped(reader, "day", end_user=max(found, key=found.get)).values()) == [2]
            assert grouped(reader, "day", end_user=f"hidden-{'0' * 16}") == {}
        seal_all(workspace)


def test_a_period_says_which_removed_costs_it_cannot_place(workspace, api):
    start, end = months_ago(3), months_ago(2)
    for time in (start + timedelta(hours=12), start + timedelta(days=9), end + timedelta(hours=1)):
        with costs_dated(time):
            refund(api, tags=["old"])
    period = {"from": f"{start:%Y-%m-%d}T00:00:00-05:00", "to": f"{end:%Y-%m-%d}T00:00:00-05:00"}

    def costs(**filters):
        answer = api.get("/observe/costs", params={**period, **filters})
        return answer["total"], [(one["day"], one["amount"]) for one in answer["incomplete_days"]]

    assert costs() == ("0.006", [])
    api.apply(retention={"records_days": 30})
    days_pass(workspace, 31)
    with costs_dated(start + timedelta(hours=13)):
        refund(api, tags=["kept"])

    for _ in range(2):
        assert costs() == ("0.004", [(f"{day:%Y-%m-%d}", "0.002") for day in (start, end)])
        assert costs(tag="kept") == ("0.002", [])
        seal_all(workspace)
    assert costs(**{"from": f"{start:%Y-%m-%d}", "to": f"{end:%Y-%m-%d}"}) == ("0.006", [])
    page = api.pages.get(f"/admin/observe/costsum/?{urlencode(period)}")
    assert f"up to $0.002 short. The period has only a part of 1 {start:%B %Y}" in text_of(page)


def test_a_closed_account_is_not_shown_by_its_address(workspace, api):
    refund(dev := workspace.member("dev"))
    User.objects.filter(id=dev.user.id).update(closes_at=months_ago(1))
    account_closure.finish_closures()
    closed = f"{dev.user.id.lower()}@closed.invalid"

    for _ in range(2):
        assert grouped(api, "member") == grouped(api, "member", member=closed) == {closed: 1}
        seal_all(workspace)


def test_a_reader_gets_only_the_costs_of_runs_that_they_may_see(workspace, api):
    viewer, user = workspace.member("viewer"), workspace.member("user")
    api.patch("/agents/support", {"restricted": True})
    api.post("/grants", {"agent": "support", "member": user.email, "permission": "run"})
    user.run()
    refund(api)

    for _ in range(2):
        assert [grouped(one, "member") for one in (viewer, user)] == [{api.email: 1}, {user.email: 1}]
        seal_all(workspace)
