"""A rule that only observes records what it would have done, and stops nothing."""

import pytest

from apps.policy import revisions
from apps.policy.models import Revision
from tests.observe.test_content import erased
from tests.support.doors import Doors
from tests.support.outside_agents import Chat
from tests.support.providers import Turn
from tests.support.seal import problems, seal_all
from tests.support.upstream import Answer

LARGE = {
    "name": "large",
    "tools": ["refund"],
    "when": "args.amount > 100",
    "action": "deny",
    "mode": "observe",
}


def observed(api, name="large"):
    return [(one["outcome"], one["arguments"]) for one in api.all(f"/rules/{name}/observations")][::-1]


@pytest.mark.parametrize("action", ["deny", "require_approval"])
def test_it_stops_nothing_until_it_is_enforced(workspace, api, shop, action):
    api.apply(rules=[{**LARGE, "action": action}])

    sent = [api.invoke("refund", {"order": "7", **more}) for more in ({"amount": 500}, {"amount": 5}, {})]

    assert (len(shop.received), api.pending()) == (3, [])
    assert observed(api) == [(action, {"amount": "500"}), ("deny", {"order": "7"})]
    [step] = api.record(sent[0].json())["steps"]
    assert step["decisions"]["policy"]["observed"] == {"large": action}
    assert "but only observes" in api.pages.get(f"/console/runs/{sent[0].json()['run_id']}/").text
    seal_all(workspace)
    assert problems(workspace) == []
    api.patch("/rules/large", {"mode": "enforce"})
    assert api.invoke("refund", {"order": "7", "amount": 500}).status_code == (
        403 if action == "deny" else 202
    )
    assert len(observed(api)) == 2


def test_a_call_is_observed_once_through_an_approval_and_a_second_attempt(api, shop):
    asking = {"name": "ask", "tools": ["lookup"], "action": "require_approval", "allow_self_approval": True}
    api.apply(rules=[{**LARGE, "tools": ["lookup"]}, asking])
    shop.will(Answer({}, status=503))
    api.invoke("lookup", {"order": "7", "amount": 500})
    api.decide()

    assert api.invoke("lookup", {"order": "7", "amount": 500}).json()["status"] == "succeeded"

    assert (len(shop.received), len(observed(api))) == (2, 1)


def test_an_outside_agents_answer_is_not_held(api, model):
    api.apply(rules=[{**LARGE, "action": "require_approval"}])
    model.will(Turn("", call := ("refund", {"amount": 500})))

    with Doors(api.with_key("run")) as doors:
        assert Chat(doors).say("Refund it.").calls == [call]

    assert observed(api) == [("require_approval", {"amount": "500"})]


def test_an_erased_call_shows_no_arguments_and_a_new_rule_of_that_name_starts_empty(api):
    api.apply(rules=[LARGE])
    erased(api, run_id=api.invoke("refund", {"order": "7", "amount": 500}).json()["run_id"])
    assert observed(api) == [("deny", {})]

    api.ok("DELETE", "/rules/large")
    api.apply(rules=[LARGE])

    assert observed(api) == []


def test_a_backtest_says_what_it_would_do_once_enforced(api):
    api.invoke("refund", {"order": "7", "amount": 500})
    api.apply(rules=[LARGE])

    reports = [
        api.post("/policy/backtest", {"rules": [{**LARGE, "mode": mode}]}) for mode in ("observe", "enforce")
    ]

    assert [(one["would_deny"], one["only_observed"], one["already_so"]) for one in reports] == [
        (1, 1, 0),
        (1, 0, 0),
    ]


def test_a_revision_from_before_modes_and_patterns_does_not_differ(workspace, api):
    api.apply(rules=[{**LARGE, "mode": "enforce"}])
    with workspace.scope():
        new, old = (Revision.objects.latest("number").document for _ in range(2))
    del old["rules"][0]["mode"], old["safety"]["patterns"]

    assert revisions.differences(old, new) == []


def test_a_dry_run_backtests_only_the_observing_rules_that_it_changes(api):
    watching = {"name": "watch", "tools": ["refund"], "action": "deny", "mode": "observe"}
    api.apply(rules=[watching])
    api.invoke("refund", {"order": "7"})

    def would_deny(*rules):
        return api.post("/apply?dry_run=true", {"soit": 1, "rules": rules})["backtest"]["would_deny"]

    assert would_deny(watching, {"name": "other", "tools": ["lookup"], "action": "deny"}) == 0
    assert would_deny({**watching, "when": "args.order == '7'"}) == 1
