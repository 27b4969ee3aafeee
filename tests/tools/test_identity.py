"""`run.end_user` and `principal` in templates."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support import graphs
from tests.support.openai import calls
from tests.support.upstream import Answer

ORDER = {"order": "7"}
HEADER = {"headers": {"X-Customer": "{{ run.end_user }}"}}
REFUND = calls(("refund", ORDER))


def template(api, **http):
    api.patch("/tools/refund", {"http": http})


def invoke(api, end_user, arguments=ORDER, **headers):
    body = {"arguments": arguments, "end_user": end_user}
    return api.send("POST", "/tools/tool:http:refund/invoke", body, headers=headers).json()


def test_identity_stays_text_in_every_part_of_a_request(api, shop):
    hostile = 'a/b?c=1&d#{order} {{ args.order }}"'
    template(
        api,
        url=f"{shop.url}/customers/{{{{ run.end_user }}}}/orders/{{order}}?by={{{{principal.email}}}}",
        query={"for": "{{ run.end_user }}"},
        body={"who": "{{ run.end_user }}", "member": "{{ principal }}"},
        **HEADER,
    )

    assert invoke(api, hostile)["status"] == "succeeded"

    [sent] = shop.received
    url = urlsplit(sent.path)
    assert url.path == "/customers/a%2Fb%3Fc%3D1%26d%23%7Border%7D%20%7B%7B%20args.order%20%7D%7D%22/orders/7"
    assert parse_qs(url.query) == {"by": [api.email], "for": [hostile]}
    assert sent.headers["X-Customer"] == hostile
    assert sent.json == {"who": hostile, "member": {"id": api.user.id, "email": api.email, "groups": []}}


def test_no_argument_or_name_reaches_another_customer(api, shop):
    template(
        api, method="GET", url=f"{shop.url}/{{{{run.end_user}}}}?customer={{{{run.end_user}}}}", **HEADER
    )

    assert invoke(api, "c1", {**ORDER, "customer": "c2"})["details"]["field"] == "arguments.customer"
    assert invoke(api, "../c2")["details"]["field"] == "run.end_user"
    assert invoke(api, "c1\r\nX-Other: 1")["details"]["field"] == "http.headers.X-Customer"
    assert shop.received == []


def test_the_body_cannot_repeat_a_parameter_that_says_who_is_asking(api, shop):
    in_url = {"url": f"{shop.url}/?customer={{{{run.end_user}}}}"}
    for http in (in_url, {"url": shop.url, "query": {"customer": "{{ run.end_user }}"}}):
        template(api, **http)

        assert invoke(api, "c1", {**ORDER, "customer": "c2"})["details"]["field"] == "arguments.customer"
        assert invoke(api, "c1")["status"] == "succeeded"
    assert [one.json for one in shop.received] == [ORDER, ORDER]


@pytest.mark.parametrize(
    "http",
    [HEADER, {"query": {"c": "{{ run['end_user'] }}"}}, {"body": {"c": "{{ 'c-' + run.end_user }}"}}, {}],
)
def test_a_missing_end_user_refuses_the_call(api, shop, http):
    template(api, **(http or {"url": f"{shop.url}/{{{{run.end_user}}}}"}))

    assert "this run has none" in invoke(api, "")["message"]
    assert shop.received == []


def test_an_optional_end_user_is_left_out(api, shop):
    template(api, body={"c": "{{ run.?end_user }}", "ids": "{{ args.runs.map(run, run.id) }}"})

    invoke(api, "", {**ORDER, "runs": [{"id": 1}]})

    assert shop.received[0].json == {"ids": [1]}


@pytest.mark.parametrize(
    ("http", "advice"),
    [
        ({"body": {"c": "{{ run.enduser }}"}}, "only run.end_user"),
        ({"headers": {"X-Role": "{{ principal.role }}"}}, "principal.email"),
        ({"url": "https://shop.example.com/{{ args.order }}"}, "write {name}"),
        ({"url": "https://{{run.end_user}}.example.com/"}, "host is never filled in"),
    ],
)
def test_a_value_that_does_not_exist_is_refused_when_saved(api, http, advice):
    assert advice in api.refused("PATCH", "/tools/refund", {"http": http})["message"]


def test_a_child_acts_for_its_parents_end_user_and_no_model_is_told(workspace, api, model, shop):
    template(api, **HEADER)
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), REFUND)

    run = api.run(agent="boss", end_user="customer-1")

    assert shop.received[0].headers["X-Customer"] == "customer-1"
    assert not any(b"customer-1" in one.body or b"end_user" in one.body for one in model.received)
    assert workspace.member("admin").steer(run, "replay", mode="recorded")["status"] == "succeeded"
    assert len(shop.received) == 1


def test_an_approval_shows_the_end_user_and_covers_no_other(workspace, api, shop):
    template(api, **HEADER)
    api.apply(rules=[{"name": "ask", "tools": ["tool:http:refund"], "action": "require_approval"}])
    assert invoke(api, "c1")["status"] == "waiting_approval"
    approver = workspace.member("admin")
    shown = approver.get(f"/approvals/{approver.pending()[0]['id']}")
    assert shown["request"]["headers"] == {"X-Customer": "c1"}
    approver.decide()

    assert invoke(api, "c2")["status"] == "waiting_approval"
    assert "this run has none" in invoke(api, "")["message"]
    assert invoke(api, "c1")["status"] == "succeeded"
    assert [one.headers["X-Customer"] for one in shop.received] == ["c1"]


def test_an_idempotency_key_never_gives_one_end_user_anothers_answer(api, shop):
    template(api, **HEADER)
    key = {"Idempotency-Key": "once"}
    invoke(api, "c1", **key)

    assert invoke(api, "c2", **key)["code"] == "IDEMPOTENCY_MISMATCH"
    assert invoke(api, "", **key)["code"] == "IDEMPOTENCY_MISMATCH"
    assert invoke(api, "c1", **key)["idempotent_replay"] is True
    assert len(shop.received) == 1


def test_a_retry_cannot_change_whom_a_tool_acts_for(workspace, api, model, shop):
    template(api, headers={"X-Customer": "{{ run.end_user }}", "X-Member": "{{ principal.email }}"})
    workspace.add_boss()
    model.will(Answer({"error": {"message": "No."}}, 400), calls(("support", {"input": "Go"})), REFUND)
    run = api.run(agent="boss", end_user="c1")
    retry = f"/runs/{run['id']}/retry"

    assert "same end_user" in api.refused("POST", retry, {"end_user": "c2"})["message"]
    assert "Only they" in workspace.member("admin").refused("POST", retry, {})["message"]
    assert api.steer(run, "retry")["status"] == "succeeded"
    assert [shop.received[0].headers[name] for name in ("X-Customer", "X-Member")] == ["c1", api.email]


def test_a_rule_keeps_other_members_from_naming_a_customer(workspace, api, shop):
    template(api, **HEADER)
    when = f"principal.id != '{api.user.id}'"
    api.apply(rules=[{"name": "only-us", "tools": ["tool:http:refund"], "action": "deny", "when": when}])

    assert invoke(workspace.member("dev"), "c2")["details"]["gate"] == "rules"
    assert invoke(api, "c1")["status"] == "succeeded"
    assert len(shop.received) == 1


def test_a_workflow_reads_them_and_its_recorded_replay_sees_the_same(workspace, api, shop):
    api.define({"pay": graphs.refund("{{ run.end_user }} by {{ principal.email }}")})

    run = api.flow(end_user="c1")

    assert workspace.member("admin").steer(run, "replay", mode="recorded")["status"] == "succeeded"
    assert api.flow()["status"] == "failed"
    assert len(shop.received) == 1
    assert "c1%20by%20owner-" in shop.received[0].path


def test_a_workflows_live_replay_never_acts_in_its_sources_name(workspace, api, shop):
    pay = graphs.refund("{{ run.end_user }}-{{ principal.id }}")
    api.define({"first": graphs.value(), "pay": pay}, "first>pay")
    run, admin = api.flow(end_user="c1"), workspace.member("admin")

    replay = admin.steer(run, "replay", mode="live", from_step="pay", end_user="c2")

    assert shop.received[1].path == f"/orders/c2-{admin.user.id}/refunds"
    assert api.steer(replay, "replay", mode="recorded")["status"] == "succeeded"


def test_a_workflows_retry_may_add_an_end_user_and_not_change_whom_it_acts_for(workspace, api, shop):
    pay = graphs.refund("{{ run.end_user }}-{{ principal.id }}")
    api.define({"each": graphs.foreach("[1]", {"pay": pay})})
    shop.will(Answer({}, 400))

    failed = api.steer(api.flow(), "retry", end_user="c1")
    retry = f"/runs/{failed['id']}/retry"

    assert "same end_user" in api.refused("POST", retry, {"end_user": "c2"})["message"]
    assert "Only they" in workspace.member("admin").refused("POST", retry, {})["message"]
    done = api.steer(failed, "retry")
    assert [one.path for one in shop.received] == [f"/orders/c1-{api.user.id}/refunds"] * 2
    assert api.steer(done, "replay", mode="recorded")["status"] == "succeeded"


def test_a_workflows_macro_may_call_its_own_variable_principal(api):
    api.define({"names": graphs.value("{{ [{'name': 'x'}].map(principal, principal.name) }}")})

    assert api.flow()["output"] == ["x"]


def test_the_form_that_tries_a_tool_asks_for_the_end_user(api, shop):
    template(api, **HEADER)
    page = f"/console/tools/{api.get('/tools/refund')['id']}/"

    assert "Whom the tool is to act for." in api.pages.get(page).text
    api.pages.post(page, field_0="7", end_user="c1")

    assert shop.received[0].headers["X-Customer"] == "c1"
