"""The sample history of a new instance: five weeks of real runs of the scripted model, on a clock set back.

Nothing is written to the ledger directly. Every record comes from the services and gates that always make it.
"""

import json
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.resources import files
from typing import Any

import httpx
from django.conf import settings

from apps.agents.definitions import AGENTS
from apps.approvals import services as approvals
from apps.core import loop
from apps.core.data.yaml_files import read
from apps.core.http.request_context import Source, setting, source
from apps.core.scope import in_workspace
from apps.demo import seed
from apps.demo.past import PastClock
from apps.ledger.actions import chats, feedback
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import Run
from apps.manifests.apply import apply
from apps.observe.seal import sealer
from apps.secrets.resolver import scrub_all
from apps.tenancy import keys, workspace_changes
from apps.tenancy.actors import Actor
from apps.tenancy.identity import present_actor
from apps.tenancy.models import ApiKey
from apps.workflows.definitions import WORKFLOWS

DAYS = 35
TAG = "sample"
#: How long the scripted model seems to take over each word.
WORD_SECONDS = 0.04

_QUESTIONS = [
    "What is the status of ticket 101?",
    "What is the status of tickets 102 and 103?",
    "Is there an article on damaged parcels?",
    "Is there an article on correcting an invoice?",
    "How long do I have to return an order?",
    "Which tickets are there?",
]
_NOTES = [
    "Add a note to ticket 102: the invoice was issued again",
    "Add a note to ticket 101: the replacement is free of charge",
    "What is the status of ticket 102?",
]
_CARD_RULE = {
    "name": "sample-no-card-details",
    "description": "Sample. Card details do not belong in a ticket.",
    "tools": ["add_note"],
    "when": "args.text.contains('card number')",
    "action": "deny",
}
_OWN_TOOL = {
    "name": "get_ticket",
    "description": "Read a ticket from the outside agent's own tracker.",
    "parameters": {"type": "object", "properties": {"ticket": {"type": "integer"}}},
}

#: How long ago something happens, and what.
Event = tuple[timedelta, Callable[[], object]]


def make(clock: PastClock, application: Any, work: Callable[[], None]) -> None:
    """Sets up the demo, and plays its history up to the present.

    `application` is SOIT's own, as ASGI. `work` executes the runs that are due.
    """
    owner = seed.start_demo(pause=lambda _: clock.skip(WORD_SECONDS))
    with in_workspace(owner.workspace.id):
        story, present = _Story(owner, clock, application=application, work=work), datetime.now(UTC)
        for ago, happen in sorted(story.events(), key=lambda event: -event[0]):
            clock.skip_to(present - ago)
            happen()
    clock.skip_to(datetime.now(UTC))
    while sealer.seal_due():
        pass


class _Story:
    def __init__(self, owner: Actor, clock: PastClock, *, application: Any, work: Callable[[], None]) -> None:
        self._owner, self._clock, self._application, self._work = owner, clock, application, work
        self._manifest = read(files(__package__).joinpath("history.yaml").read_bytes())
        workspace_changes.change(owner, owner.workspace, {"display_name": "Sample workspace"})
        apply(owner, self._manifest)
        self._helpdesk, _ = self._with_key("sample-helpdesk")
        self._back_office, _ = self._with_key("sample-back-office")
        _, self._outside_key = self._with_key("sample-outside-agent")
        # The handbook is waiting to be read.
        self._work()

    def events(self) -> Iterator[Event]:
        yield from self._routine()
        triage, billing = self._triage, self._billing
        link = "Attach https://files.example.net/photo to ticket 101"
        card = "Add a note to ticket 102: the card number is in the last mail"
        garbled = "Read the corrupted attachment of ticket 101"
        goodwill = "Add a note to ticket {}: a goodwill credit of ${} is granted".format
        by_days_ago: dict[float, Callable[[], object]] = {
            29.2: partial(self._decide, goodwill(101, 20), "Sample: within the limit.", approves=True),
            24.1: partial(triage, link),
            21.3: partial(self._change, rules=[_CARD_RULE]),
            19.2: partial(billing, card),
            16.1: partial(triage, garbled),
            14.3: self._improve_triage,
            12.2: partial(
                self._decide, goodwill(102, 400), "Sample: too much for an invoice.", approves=False
            ),
            9.2: partial(self._chat, "Sample: returns", _QUESTIONS[4], _QUESTIONS[2]),
            6.4: partial(self._change, budgets=[{**self._manifest["budgets"][0], "amount": "3"}]),
            5.1: partial(triage, "What is the status of ticket 999?"),
            3.2: partial(self._decide, goodwill(101, 15), "Sample: agreed with the team.", approves=True),
            2.1: self._run_into_a_budget,
            1.1: partial(self._chat, "Sample: the damaged parcel", _QUESTIONS[0], _NOTES[1]),
            0.9: self._digest,
            0.2: partial(triage, link),
            0.12: partial(billing, card),
            0.08: partial(triage, garbled),
            0.05: self._outside_conversation,
            0.02: partial(billing, goodwill(102, 50)),
            0.01: partial(billing, _NOTES[0]),
            # The console takes the last run of this agent for the end of the sample history.
            0.003: partial(triage, _QUESTIONS[1]),
        }
        yield from ((timedelta(days=days), happen) for days, happen in by_days_ago.items())

    def _routine(self) -> Iterator[Event]:
        """Ordinary work, of which there is more as the weeks go by."""
        chance = random.Random(0)  # noqa: S311
        for day in range(DAYS - 1):
            work: list[Callable[[], object]] = [
                partial(self._triage, chance.choice(_QUESTIONS))
                for _ in range(chance.randint(1, 2) if day < 14 else chance.randint(0, 1))
            ]
            if day % 2 == 0:
                work.append(partial(self._billing, chance.choice(_NOTES)))
            if day % 7 == 3:
                work.append(self._outside_conversation)
            yield from ((timedelta(days=day + chance.uniform(0.03, 0.9)), happen) for happen in work)

    def _with_key(self, account: str) -> tuple[Actor, str]:
        wanted = {"name": account, "scopes": ["run"], "expires_in_days": 365, "service_account": account}
        key, token = keys.create_key(self._owner, wanted)
        actor = present_actor(key.holder.user_id, key.id)
        assert actor is not None
        return actor, token

    def _ask(self, actor: Actor, agent: str, text: str, thread: str = "") -> Run:
        with setting(source, Source.API if actor.api_key else Source.CONSOLE):
            run = start_run(actor, AGENTS.find(actor, agent), text, Labels(tags=(TAG,)), thread=thread)
        if actor.api_key:
            # No request has authenticated with the key, which is what notes its use.
            ApiKey.objects.filter(id=actor.api_key.id).update(last_used_at=run.created_at)
        self._work()
        return run

    def _triage(self, text: str) -> Run:
        return self._ask(self._helpdesk, "sample-triage", text)

    def _billing(self, text: str) -> Run:
        return self._ask(self._back_office, "sample-billing", text)

    def _digest(self) -> None:
        with setting(source, Source.API):
            start_run(
                self._helpdesk, WORKFLOWS.find(self._helpdesk, "sample-digest"), {}, Labels(tags=(TAG,))
            )
        self._work()

    def _change(self, **sections: Any) -> None:
        apply(self._owner, {"soit": 1, **sections})

    def _improve_triage(self) -> None:
        agent = self._manifest["agents"][0]
        self._change(agents=[{**agent, "instructions": f"{agent['instructions']}\nName your sources."}])

    def _decide(self, text: str, note: str, *, approves: bool) -> None:
        run = self._billing(text)
        self._clock.skip(240)
        approvals.decide(self._owner, run.approvals.get(), {"note": note}, approves=approves)
        self._work()

    def _run_into_a_budget(self) -> None:
        budget = {"name": "sample-each-run", "period": "run", "agent": "sample-billing"}
        self._change(budgets=[{**budget, "amount": "0.05"}])
        self._clock.skip(600)
        self._billing(_NOTES[0])
        self._clock.skip(900)
        self._change(budgets=[{**budget, "amount": "2"}])

    def _chat(self, title: str, first: str, second: str) -> None:
        thread = self._ask(self._owner, "support", first).thread
        assert thread is not None
        self._clock.skip(45)
        feedback.give(
            self._owner, self._ask(self._owner, "support", second, thread.id), {"rating": 1}, scrub_all
        )
        chats.rename(self._owner, thread, {"title": title}, scrub_all)

    def _outside_conversation(self) -> None:
        """An agent that runs elsewhere calls the gateway, and runs a tool of its own."""
        number = 200 + self._clock.now().timetuple().tm_yday
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": "You are a sample agent that runs outside SOIT."},
            {"role": "user", "content": f"Is the bug in ticket {number} fixed?"},
        ]
        call = self._complete(messages)[0]["tool_calls"][0]
        self._clock.skip(2)
        found = {
            "id": number,
            "subject": "Export is slow",
            "status": "solved",
            "priority": "low",
            "notes": [],
        }
        asked = {name: call[name] for name in ("id", "type", "function")}
        messages.append({"role": "assistant", "content": None, "tool_calls": [asked]})
        self._complete(
            [*messages, {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(found)}]
        )

    def _complete(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Returns the deltas of the answer that say something. The request goes over no socket."""
        tools = [{"type": "function", "function": _OWN_TOOL}]
        body = {"model": "sample-large", "messages": messages, "tools": tools, "stream": True}
        headers = {"Authorization": f"Bearer {self._outside_key}", "X-Soit-Tags": TAG}

        async def post() -> httpx.Response:
            async with httpx.AsyncClient(transport=httpx.ASGITransport(self._application)) as client:
                url = f"{settings.SOIT_PUBLIC_URL}/v1/chat/completions"
                return await client.post(url, json=body, headers=headers)

        lines = loop.run(post()).raise_for_status().text.splitlines()
        chunks = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        return [delta for delta in deltas if delta.get("content") or delta.get("tool_calls")]
