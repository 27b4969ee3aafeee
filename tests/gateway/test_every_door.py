"""The same rule, budget and secret, whichever way a call comes in."""

import json
import secrets

import pytest

from tests.support.doors import run_of
from tests.support.furniture import MODEL_KEY, SHOP_TOKEN
from tests.support.graphs import refund
from tests.support.upstream import Answer

DOORS = {
    "chat": lambda doors: doors.post("chat/completions"),
    "chat, streamed": lambda doors: doors.post("chat/completions", stream=True),
    "responses": lambda doors: doors.post("responses"),
    "responses, streamed": lambda doors: doors.post("responses", stream=True),
    "messages": lambda doors: doors.post("messages"),
    "messages, streamed": lambda doors: doors.post("messages", stream=True),
    "embeddings": lambda doors: doors.post("embeddings", model="embed", input="Hello"),
    "images": lambda doors: doors.post("images/generations", model="draw", prompt="Hello"),
    "mcp, a tool": lambda doors: doors.rpc("tools/call", name="refund", arguments={"order": "7"}),
    "mcp, an agent": lambda doors: doors.rpc("tools/call", name="support", arguments={"input": "Hello"}),
    "mcp, a workflow": lambda doors: doors.rpc("tools/call", name="flow", arguments={}),
    "ag-ui": lambda doors: doors.ag_ui(threadId=secrets.token_hex()),
    "invoke": lambda doors: doors.http.post(
        "/api/v1/tools/refund/invoke", json={"arguments": {"order": "7"}}
    ),
}


@pytest.mark.parametrize("door", DOORS)
def test_the_same_rule_budget_and_secret_hold(api, key, model, shop, doors, door):
    common = {"provider": "local", "model": "m"}
    api.define({"pay": refund()})
    api.post("/models", {**common, "name": "embed", "kind": "embedding", "price": {"input": 1}})
    api.post("/models", {**common, "name": "draw", "kind": "image", "price": {"call": 1}})
    model.default = shop.default = lambda request: Answer(
        {"error": {"message": f"Not {request.headers['Authorization']}"}}, 400
    )
    knock, sent = DOORS[door], lambda: [*model.received, *shop.received]

    api.post("/rules", {"name": "closed", "when": f"principal.email == '{api.email}'", "action": "deny"})
    assert ("POLICY_DENIED" in knock(doors).text, sent()) == (True, [])
    api.ok("DELETE", "/rules/closed")

    api.post("/budgets", {"name": "nothing", "amount": "0.000001"})
    assert ("BUDGET_EXCEEDED" in knock(doors).text, sent()) == (True, [])
    api.ok("DELETE", "/budgets/nothing")

    answer = knock(doors)
    [request] = sent()
    assert request.headers["Authorization"].removeprefix("Bearer ") in (MODEL_KEY, SHOP_TOKEN)
    assert key.token not in str(request.headers) + request.body.decode()
    record = json.dumps(api.record(run_of(api, answer)))
    assert (
        "Not Bearer [secret]" in record,
        MODEL_KEY in answer.text + record,
        SHOP_TOKEN in answer.text + record,
    ) == (True, False, False)

    for name in ("model-key", "shop-token"):
        api.patch(f"/secrets/{name}", {"hosts": ["elsewhere.example.com"], "value": "another-value"})
    assert ("SECRET_NOT_FOR_HOST" in knock(doors).text, len(sent())) == (True, 1)


@pytest.mark.parametrize(
    ("ending", "code"),
    [("key", "UNAUTHORIZED"), ("membership", "UNAUTHORIZED"), ("second factor", "MFA_REQUIRED")],
)
def test_every_door_shuts_when_access_ends(api, workspace, model, shop, doors_for, ending, code):
    member = workspace.member("dev")
    doors = doors_for(key := member.with_key("run"))
    assert DOORS["chat"](doors).is_success
    endings = {
        "key": ("DELETE", f"/api-keys/{key.key_id}"),
        "membership": ("DELETE", f"/members/{member.email}"),
        "second factor": ("PUT", "/sign-in-policy", {"require_mfa": True}),
    }

    api.ok(*endings[ending])

    assert [name for name, knock in DOORS.items() if code not in knock(doors).text] == []
    assert (len(model.received), shop.received) == (1, [])
