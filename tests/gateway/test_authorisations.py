"""A program has a call authorised, runs it itself, and reports its outcome."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.approvals import waits as approvals
from tests.gateway.test_client_calls import LOOKUP, NO_REFUNDS, REFUND
from tests.gateway.test_hang_ups import sent
from tests.support.network import eventually
from tests.support.outside_agents import calls_in
from tests.support.seal import problems, seal_all

APPROVAL = {"name": "refunds", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
PATH = "/tool-calls/authorize"


def report(key, answer, status="succeeded", result="Refunded."):
    return key.send(
        "POST", f"/tool-calls/{answer['tool_call_id']}/report", {"status": status, "result": result}
    )


def test_a_reported_write_is_not_authorised_again_and_gives_its_result(workspace, api, key, authorise):
    first = authorise(once="7")
    assert (first["status"], calls_in(api)) == ("authorized", [("refund", "sent")])
    seal_all(workspace)

    assert report(key, first).json()["report"]["result"] == "Refunded."

    assert authorise(once="7") == {
        **first,
        "status": "succeeded",
        "result": "Refunded.",
        "idempotent_replay": True,
    }
    assert [report(key, first, status).status_code for status in ("succeeded", "failed")] == [200, 409]
    assert authorise(LOOKUP, once="7")["code"] == "IDEMPOTENCY_MISMATCH"
    seal_all(workspace)
    assert (problems(workspace), api.failed_evidence({"id": first["run_id"]})) == ([], [])


def test_a_write_that_was_never_reported_is_in_doubt_when_it_is_asked_for_again(workspace, api, authorise):
    authorise(once="7")
    seal_all(workspace)

    assert [authorise(once="7")["code"] for _ in range(2)] == ["TOOL_CALL_IN_DOUBT"] * 2

    [call] = api.in_doubt()
    assert api.refused("POST", f"/tool-calls/{call['id']}/resolve", {"outcome": "resend"})["status"] == 409
    assert "Send it again" not in api.pages.get(f"/console/in-doubt/{call['id']}/").text
    api.resolve("happened", result="Seen at the bank.")
    assert authorise(once="7")["result"] == "Seen at the bank."
    seal_all(workspace)
    assert problems(workspace) == []


def test_a_write_with_no_report_in_time_is_in_doubt_until_one_comes(api, key, authorise):
    late = authorise(report_within_seconds=0.1)
    authorise(report_within_seconds=None)
    authorise(LOOKUP, effect="read", report_within_seconds=0.1)

    eventually(api.in_doubt)
    assert [status for _, status in calls_in(api)] == ["in_doubt", "unreported", "unreported"]
    report(key, late, "failed")
    assert calls_in(api)[0] == ("refund", "failed")


def test_only_a_write_is_refused_under_a_key_that_was_used(authorise):
    reads = [authorise(LOOKUP, once="read", effect="read")["status"] for _ in range(2)]
    writes = [authorise(once="write", report_within_seconds=None) for _ in range(2)]

    assert (reads, writes[0]["status"], writes[1]["code"]) == (["authorized"] * 2, "authorized", "CONFLICT")


def test_a_declared_effect_cannot_loosen_an_owners(api, authorise):
    api.apply(rules=[{"name": "no-writes", "when": "effect == 'write'", "action": "deny"}])
    assert [authorise(effect=one).get("code") for one in ("read", None)] == [None, "POLICY_DENIED"]

    api.patch("/client-tools/refund", {"effect": "write"})

    assert authorise(effect="read")["code"] == "POLICY_DENIED"


def test_only_its_caller_reports_on_a_call_and_only_on_one_that_it_was_given(
    workspace, api, key, authorise, shop
):
    given = authorise()
    api.invoke("refund", {"order": "7"})
    api.apply(rules=[NO_REFUNDS])
    authorise()
    refused, sent_by_soit, _ = api.all("/tool-calls")

    assert report(workspace.member("admin"), given).status_code == 403
    assert [report(api, {"tool_call_id": one["id"]}).status_code for one in (refused, sent_by_soit)] == [
        409,
        409,
    ]
    assert workspace.member("viewer").refused("POST", PATH, {"tool": "x"})["status"] == 403


@pytest.mark.parametrize("once", [None, "7"], ids=["no key", "a key"])
def test_it_waits_through_an_approval_which_it_uses_once(api, authorise, once):
    api.apply(rules=[APPROVAL])
    asked = authorise(once=once, thread="one")
    assert asked["status"] == "waiting_approval"

    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(authorise, once=once, thread="one", wait=20) for _ in range(2)]
        eventually(lambda: len(approvals._poll._watchers) == 2)
        api.decide()

    assert [one.result().get("status") for one in waiting].count("authorized") == 1
    assert len(calls_in(api)) == 1


def test_an_approval_is_for_its_own_conversation_and_its_own_key(api, authorise):
    api.apply(rules=[APPROVAL])
    authorise(thread="one"), authorise(once="7", thread="two")
    for approval in api.pending():
        api.post(f"/approvals/{approval['id']}/approve")

    others = [authorise(thread="two"), authorise(), authorise(once="8", thread="one")]

    assert {one["status"] for one in others} == {"waiting_approval"}
    assert authorise(thread="one")["status"] == authorise(once="7", thread="two")["status"] == "authorized"


@pytest.mark.parametrize("path", [PATH, "/tools/refund/invoke"])
def test_a_client_that_leaves_while_it_waits_spends_no_approval(api, key, shop, path):
    api.apply(rules=[APPROVAL])
    body = {"arguments": REFUND[1], **({"tool": "refund"} if path == PATH else {})}
    with sent(key, f"/api/v1{path}?wait=50", body):
        eventually(lambda: approvals._poll._watchers)
    eventually(lambda: not approvals._poll._watchers)

    assert api.get(f"/approvals/{api.decide()['id']}")["used_at"] is None
    assert key.post(path, body)["status"] in ("authorized", "succeeded")


@pytest.mark.parametrize(("decision", "status", "writes"), [("approve", 200, 1), ("reject", 403, 0)])
def test_invoke_waits_for_an_approval_and_then_sends(api, key, shop, decision, status, writes):
    api.apply(rules=[APPROVAL])
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(key.send, "POST", "/tools/refund/invoke?wait=50", {"arguments": REFUND[1]})
        eventually(api.pending)
        api.decide(decision)

    assert (answer.result().status_code, len(shop.received)) == (status, writes)


def test_a_repeat_of_a_call_that_is_no_write_passes_the_gates_again(api, authorise):
    assert [authorise(once="7", effect="idempotent")["status"] for _ in range(2)] == ["authorized"] * 2
    api.post("/holds", {})

    assert authorise(once="7", effect="idempotent")["code"] == "ON_HOLD"


@pytest.mark.parametrize("once", [None, "7"], ids=["no key", "a key"])
def test_a_late_approval_does_not_hide_what_the_conversation_has_read_since(api, key, authorise, once):
    api.apply(rules=[APPROVAL, {**NO_REFUNDS, "when": "run.untrusted"}])
    assert authorise(once=once, thread="one")["status"] == "waiting_approval"
    report(key, authorise(("WebFetch", {"url": "x"}), thread="one"))
    api.decide()

    assert authorise(once=once, thread="one")["code"] == "POLICY_DENIED"
