"""`history` and `provenance`, read bit by bit from the ledger, against plain implementations."""

import json
import random
import re
from collections import Counter
from dataclasses import astuple

import pytest

from apps.history import cache
from apps.ledger.models import Run, Step
from apps.policy.past import past_of
from tests.gateway.test_recognition import AIRLINE, CHAT
from tests.policy.test_provenance import Client, result, user
from tests.support import openai
from tests.support.doors import Doors
from tests.support.openai import calls, says
from tests.support.upstream import Answer

VALUES = [
    "ann@example.com",
    "joann@example.com",
    "ann@example.com.evil.org",
    "card_7",
    "card_77",
    "Lee",
    "70",
    "7.5",
]
RANKS = ["user", "tool", "model", "untrusted"]
#: It reads both, so that the record grows with each call. It stops only "Lee".
RULE = {
    "name": "no-lee",
    "tools": ["tool:*"],
    "action": "deny",
    "when": "size(history) >= 0 && size(provenance(args.order)) > 0 && args.order == 'Lee'",
}
TRUST = {"lookup": "tool", "fetch": "untrusted", "refund": "tool"}


def plain_provenance(said, value):
    if isinstance(value, list):
        return max((plain_provenance(said, one) for one in value), key=RANKS.index)
    origins = [
        origin for origin, text in said if value.lower() in re.findall(r"\w+(?:[.@]\w+)*", text.lower())
    ]
    return "user" if "user" in origins else next(iter(origins), "model")


class Script:
    """Makes up a conversation, and notes what plain implementations say before each call."""

    def __init__(self, seed):
        self.luck, self.said, self.history, self.expected = random.Random(seed), [], [], []

    def text(self, origin):
        """Each speaker ends its words in its own way, so that no line is a copy of another's."""
        cases = (str.upper, str.lower)
        words = [
            self.luck.choice(cases)(one) for one in self.luck.sample(VALUES, self.luck.choice([0, 1, 1, 2]))
        ]
        self.said.append((origin, text := f"{origin} {len(self.said)}: {', '.join(words)}."))
        return text

    def call(self, ref_prefix):
        """Returns the call, and its result or else None if it is refused."""
        name, arguments = self.luck.choice(list(TRUST)), {"order": self.luck.choice(VALUES)}
        self.said.append(("model", arguments["order"]))
        asked = [*VALUES, self.luck.sample(VALUES, 2)]
        self.expected.append((list(self.history), asked, [plain_provenance(self.said, one) for one in asked]))
        if arguments["order"] == "Lee":
            return (name, arguments), None
        returned = {"text": self.text(TRUST[name])}
        self.history.append((ref_prefix + name, arguments, "succeeded", returned))
        return (name, arguments), returned


def play_own_agent(script, workspace, model, shop):
    api = workspace.owner
    fetch = {"name": "fetch", "effect": "read", "untrusted": True, "http": {"url": f"{shop.url}/fetch"}}
    api.apply(tools=[fetch], rules=[RULE])
    workspace.publish(tools=[f"tool:http:{name}" for name in TRUST])
    for _ in range(3):
        task = script.text("user")
        for _ in range(script.luck.randint(1, 4)):
            call, returned = script.call("tool:http:")
            model.will(calls(call))
            shop.will(*([Answer(returned)] if returned else []))
        model.will(says(script.text("model")))
        assert api.run(task, thread_id="chat")["status"] == "succeeded"


def play_outside_agent(script, workspace, model, shop):
    api = workspace.owner
    api.apply(
        rules=[RULE], client_tools=[{"name": name, "untrusted": TRUST[name] != "tool"} for name in TRUST]
    )
    with Doors(api.with_key("run")) as doors:
        client, messages = Client(doors, model, None), []
        for _ in range(3):
            messages.append(user(script.text("user")))
            for _ in range(script.luck.randint(1, 4)):
                call, returned = script.call("tool:client:")
                messages = [
                    *client.ask(messages, call=call),
                    result(json.dumps(returned)) if returned else user("No."),
                ]
            messages = client.ask(messages, script.text("model"))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("play", [play_own_agent, play_outside_agent])
def test_each_calls_past_is_what_a_plain_implementation_says(workspace, model, shop, play, seed):
    play(script := Script(seed), workspace, model, shop)

    def found():
        with workspace.scope():
            steps = Step.objects.filter(type="tool").order_by("id")
            for step, (_, asked, _) in zip(steps, script.expected, strict=True):
                past = past_of(Run.objects.get(id=step.run_id), step)
                history = [(tool, args, *rest[:2]) for tool, args, _, *rest in map(astuple, past.calls())]
                yield history, asked, list(map(past.provenance_of, asked))

    assert list(found()) == script.expected, "As it was read bit by bit."
    cache._records.clear()
    assert list(found()) == script.expected, "As it is read afresh."


AIRLINE_RULES = {
    "made-up-payment": "has(args.payment_id) && !(provenance(args.payment_id) in ['user', 'tool'])",
    "never-read": "has(args.reservation_id) && effect == 'write' && !history.exists(c, "
    "c.tool == 'tool:client:get_reservation_details' && c.args.reservation_id == args.reservation_id)",
    "many-writes": "effect == 'write' && size(history.filter(c, c.effect == 'write')) >= 3",
    "much-money": "tool == 'tool:client:book_reservation' && sum((history.filter(c, c.tool == tool)"
    ".map(c, c.args) + [args]).map(booking, sum(booking.payment_methods.map(paid, paid.amount)))) > 600",
}
READS = ("get_", "search_", "list_", "think", "calculate")


def stopped_by_a_plain_script(messages):
    """Yields each rule that a call breaks, with that call's arguments."""
    heard, read, writes, paid = "", set(), 0, 0
    for message in messages:
        heard += f" {message['content']}" if message["role"] != "assistant" else ""
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            is_write = not name.startswith(READS)
            paid += sum(one["amount"] for one in arguments.get("payment_methods", ()))
            broken = {
                "made-up-payment": arguments.get("payment_id", "the") not in re.findall(r"\w+", heard),
                "never-read": is_write
                and "reservation_id" in arguments
                and arguments["reservation_id"] not in read,
                "many-writes": is_write and writes >= 3,
                "much-money": name == "book_reservation" and paid > 600,
            }
            yield from ((rule, name) for rule, is_broken in broken.items() if is_broken)
            writes += is_write
            if name == "get_reservation_details":
                read.add(arguments["reservation_id"])


@pytest.mark.lengthy
@pytest.mark.skipif(not AIRLINE.exists(), reason="The public conversations are not beside this checkout.")
def test_rules_stop_exactly_the_public_calls_that_a_plain_script_does(workspace, api, model):
    """They only observe, so that each conversation can go on as it was recorded."""
    rules = [
        {"name": name, "tools": ["tool:client:*"], "when": when, "action": "deny", "mode": "observe"}
        for name, when in AIRLINE_RULES.items()
    ]
    settings = [{"name": f"{start}*", "effect": "read", "untrusted": False} for start in READS]
    api.apply(rules=rules, client_tools=[*settings, {"name": "*", "effect": "write", "untrusted": False}])
    recorded = [json.loads(line)["messages"] for line in AIRLINE.read_text().splitlines()]
    expected = Counter()
    with Doors(api.with_key("run")) as doors:
        for number, messages in enumerate(recorded):
            expected.update((str(number), *one) for one in stopped_by_a_plain_script(messages))
            for at, message in enumerate(messages):
                message.pop("name", None)
                if message.get("tool_calls"):
                    model.will(openai.whole("", choices=[{"index": 0, "message": message}]))
                    doors.post(
                        CHAT, {"X-Soit-Thread": str(number)}, messages=messages[:at]
                    ).raise_for_status()

    with workspace.scope():
        steps = Step.objects.filter(type="tool").select_related("run__conversation")
        found = Counter(
            (step.run.conversation.name, rule, step.target.removeprefix("tool:client:"))
            for step in steps
            for rule in step.decisions["policy"].get("observed", ())
        )
    assert (found, len(steps)) == (expected, 282)
    assert [one for one in found if one[1] == "made-up-payment"] == [
        ("26", "made-up-payment", "update_reservation_flights")
    ]
    assert {rule for _, rule, _ in found} >= {"made-up-payment", "many-writes", "much-money"}
    print(Counter(rule for _, rule, _ in found.elements()))
    enforced = [{**rule, "mode": "enforce"} for rule in rules[:2]]
    report = api.post("/policy/backtest", {"rules": enforced})
    assert report["would_deny"] == sum(
        rule in ("made-up-payment", "never-read") for _, rule, _ in found.elements()
    )
