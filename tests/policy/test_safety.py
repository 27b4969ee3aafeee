import json
import threading

import pytest
from django.db import connection
from django.utils import timezone

from apps.approvals.models import Approval
from tests.support import openai
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.storage import everything_stored
from tests.support.upstream import Answer, Upstream

CARD, EMAIL = "4111 1111 1111 1111", "jane@example.org"
ORDER = {"order": "7", "note": f"Write to {EMAIL}"}


def found(run):
    return [(item["step"], item["direction"], item["kind"], item["action"]) for item in run["findings"]]


def test_by_default_findings_are_recorded_without_the_text_and_nothing_changes(api, shop):
    shop.will(Answer({"card": CARD}))

    reply = api.invoke("refund", ORDER).json()

    run = api.record(reply)["run"]
    assert (reply["result"], shop.received[0].json["note"]) == ({"card": CARD}, ORDER["note"])
    assert found(run) == [("call", "outbound", "email", "observe"), ("call", "inbound", "card", "observe")]
    assert "jane" not in json.dumps(run["findings"])


def test_redacting_what_leaves(api, model, shop):
    api.ok("PUT", "/safety", {"outbound": {"email": "redact"}})
    model.will(calls(("refund", ORDER)))

    assert api.run(f"I am {EMAIL}")["status"] == "succeeded"

    assert shop.received[0].json["note"] == "Write to [redacted email]"
    assert not any(b"jane" in request.body for request in model.received)


def test_blocking_what_leaves(api, model, shop):
    api.ok("PUT", "/safety", {"outbound": {"email": "block"}})

    error, run = api.invoke("refund", ORDER).json(), api.run(f"I am {EMAIL}")

    assert error["code"] == run["error"]["code"] == "CONTENT_BLOCKED"
    assert found(run) == [("turn-1/model", "outbound", "email", "block")]
    assert "jane" not in json.dumps([error, api.all("/audit-events")])
    assert shop.received == model.received == []


@pytest.mark.parametrize("action", ["redact", "block"])
@pytest.mark.parametrize("status", [200, 422])
def test_what_is_stopped_on_its_way_in_is_stored_nowhere(workspace, api, model, shop, action, status):
    api.ok("PUT", "/safety", {"inbound": {"card": action}})
    model.will(calls(("refund", {"order": "7"})))
    shop.will(Answer({"padding": "x " * 1990, "card": CARD}, status))

    run = api.run()

    assert "4111 1" not in everything_stored(workspace) + model.received[1].body.decode()
    assert found(run) == [("turn-1/tool-1", "inbound", "card", action)]
    assert (b"carried out" in model.received[1].body) == (action == "block" and status == 200)
    assert (len(shop.received), api.failed_evidence(run)) == (1, [])


@pytest.mark.parametrize(("action", "status"), [("redact", "succeeded"), ("block", "failed")])
def test_a_stream_shows_no_part_of_a_finding(api, model, action, status):
    api.ok("PUT", "/safety", {"inbound": {"card": action}})
    opening, go_on = "Some words first. " * 6, threading.Event()
    is_watched = threading.Event()
    slowly = openai.says_slowly(f"{opening}It is 4111 1111", go_on, " 1111 1111. " + "And more. " * 10)
    model.will(lambda request: (is_watched.wait(30), slowly)[1])
    events = api.events(run := api.start())
    next(events)
    is_watched.set()

    first = next(event for event in events if event["type"] == "text.delta")
    go_on.set()
    rest = list(events)

    assert opening.startswith(first["text"])
    assert "4111" not in "".join(event.get("text", "") + str(event.get("output")) for event in rest)
    text = first["text"] + "".join(event["text"] for event in rest if event["type"] == "text.delta")
    run = api.settled(run)
    assert (run["status"], run["cost"]) == (status, "0.0002")
    assert text == run["output"] or action == "block"


@pytest.fixture
def classifier(api, model, shop):
    with Upstream() as upstream:
        upstream.default = lambda request: Answer({"flagged": "poison" in request.json["text"]})
        api.ok("PUT", "/egress", {"allow_private": [model.host, shop.host, upstream.host]})
        api.post("/secrets", {"name": "judge", "value": "judge-token", "hosts": [upstream.host]})
        api.ok("PUT", "/safety", {"classifier": {"url": upstream.url, "secret_id": "judge"}})
        yield upstream


def test_a_classifier_blocks_in_both_directions(api, model, shop, classifier):
    model.will(says("Pure ", "poison."))

    assert api.invoke("refund", {"order": "poison"}).json()["code"] == "CONTENT_BLOCKED"
    run = api.run()

    assert found(run) == [("turn-1/model", "inbound", "classifier", "block")]
    assert "text.delta" not in {event["type"] for event in api.events(run)}
    assert classifier.received[0].headers["Authorization"] == "Bearer judge-token"
    assert (classifier.received[0].json["direction"], shop.received) == ("outbound", [])
    assert api.refused("DELETE", "/secrets/judge")["code"] == "CONFLICT"


@pytest.mark.parametrize("answer", [Answer(status=500), Answer({"flagged": "no"}), Answer("<html>")])
def test_a_classifier_that_fails_stops_calls_only_if_it_blocks(api, shop, classifier, answer):
    classifier.default = answer

    assert (api.invoke("refund", ORDER).status_code, shop.received) == (503, [])
    run = api.start()
    assert eventually(lambda: api.get(f"/runs/{run['id']}")["waiting_on"])["reason"] == "safety"
    api.steer(run, "cancel")
    api.ok("PUT", "/safety", {"classifier": {"url": classifier.url, "action": "observe"}})
    findings = api.record(api.invoke("refund", ORDER).json())["run"]["findings"]
    assert ("classifier_unavailable" in {item["kind"] for item in findings}, len(shop.received)) == (True, 1)


def test_a_classifier_obeys_egress_and_hears_nothing_of_a_recorded_replay(api, model, shop, classifier):
    run = api.run()
    classifier.received.clear()
    assert api.steer(run, "replay", mode="recorded")["status"] == "succeeded"

    api.ok("PUT", "/egress", {"allow_private": [model.host, shop.host]})

    assert (api.invoke("refund", ORDER).status_code, classifier.received) == (503, [])


def test_a_hold_that_is_placed_while_the_gates_run_still_stops_the_call(api, shop, classifier):
    classifier.will(lambda request: (api.post("/holds", {}), Answer({"flagged": False}))[1])

    assert (api.invoke("refund", ORDER).json()["code"], shop.received) == ("ON_HOLD", [])


def test_an_approval_that_expires_while_the_gates_run_is_not_used(workspace, api, shop, classifier):
    api.post("/rules", {"name": "ask", "action": "require_approval", "allow_self_approval": True})
    api.post(f"/approvals/{api.invoke('refund', ORDER).json()['approval_id']}/approve")

    def slowly(request):
        with workspace.scope():
            Approval.objects.update(expires_at=timezone.now())
        connection.close()
        return Answer({"flagged": False})

    classifier.will(slowly)

    assert (api.invoke("refund", ORDER).json()["code"], shop.received) == ("APPROVAL_EXPIRED", [])


def test_a_parent_hears_of_a_childs_write_whose_answer_was_withheld(workspace, api, model, shop):
    workspace.add_boss()
    api.ok("PUT", "/safety", {"inbound": {"card": "block"}})
    model.will(calls(("support", {"input": "Go"})), calls(("refund", {"order": "7"})), Answer(status=400))
    shop.will(Answer(CARD))

    api.run(agent="boss")

    assert b"writes_already_made" in model.received[-1].body


def test_a_schema_refusal_does_not_quote_what_is_blocked(api):
    api.ok("PUT", "/safety", {"outbound": {"email": "block"}})
    api.patch("/tools/refund", {"input_schema": {"type": "object", "additionalProperties": False}})

    assert api.invoke("refund", {EMAIL: 1}).status_code == 400
    assert "jane" not in json.dumps(api.all("/audit-events"))


def test_a_classifier_that_cannot_be_reached_is_a_warning(api):
    [warning] = api.apply(safety={"classifier": {"url": "https://judge.example.com/"}})["warnings"]

    assert warning.startswith("safety.classifier: Egress to judge.example.com")
