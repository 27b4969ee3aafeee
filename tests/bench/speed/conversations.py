"""Real agents' traffic: long conversations in each protocol, and what they take in the database."""

import itertools
import json
from pathlib import Path

import msgspec

from tests.bench.speed import loads, mock
from tests.bench.speed.races import race, rate_ratios, spread, verdict
from tests.bench.speed.sides import LiteLlm, Portkey, Soit
from tests.support import coding as requests

AIRLINE = Path(__file__).parents[4] / "shared" / "data" / "conversations" / "airline.jsonl"

_numbers = itertools.count()


class Coding(loads.Caller):
    """Goes through a conversation, and then starts another. Each message is written as JSON only once."""

    protocol, model, turns, result_length = requests.Chat, "fast", 40, 6000
    _conversation = None

    async def call(self):
        if self._conversation is None or self._conversation.turn == self.turns:
            self._conversation = self.protocol(next(_numbers), self.result_length)
            self._body = msgspec.json.encode(self._conversation.request(self.model)).removesuffix(b"]}")
        size, answer = len(self._body), await self.post_json(self.protocol.path, self._body + b"]}")
        self._body += b"," + msgspec.json.encode(self._conversation.go_on(answer))[1:-1]
        return size


class CodingMessages(Coding):
    """Anthropic's messages"""

    protocol, model = requests.Messages, "claude"


class CodingResponses(Coding):
    """The Responses API"""

    protocol, model = requests.Responses, "gpt"


class CodingTranslated(Coding):
    """Anthropic's messages, translated for a chat model"""

    protocol, model = requests.Messages, "compatible"


class CodingLarge(Coding):
    """Chat completions with ten times as much in each turn"""

    result_length = 60_000


class UnseenSource(loads.Chat):
    @property
    def prompt(self):
        return f"# {(number := next(_numbers))}\n{requests.source(number, 32_000)}"


class Airline(loads.Caller):
    """The airline's conversations from tau-bench"""

    turns, _waiting = 1, iter(())

    async def call(self):
        if (messages := next(self._waiting, None)) is None:
            self._waiting = self._requests(next(_numbers))
            messages = next(self._waiting)
        await self.post_json(
            "/v1/chat/completions", msgspec.json.encode({"model": "fast", "messages": messages})
        )

    def _requests(self, number):
        recorded = json.loads(_airline()[number % len(_airline())])["messages"]
        recorded[1]["content"] += f" ({number})"
        # The mock gives no recorded answer, so this also times the search for an edited history.
        return (recorded[:at] for at, message in enumerate(recorded) if message["role"] == "assistant")


def _airline():
    return AIRLINE.read_text().splitlines()


class AgentTurns(loads.Caller):
    """An agent of SOIT's own, for 20 turns that each add 6 kB"""

    turns, result_length = 1, 6000
    calls = 41

    async def call(self):
        prompt = f"{mock.TURNS}20 of {self.result_length}"
        _, text = await self.post("/api/v1/agents/agent/runs?wait=60", {"input": prompt})
        assert json.loads(text)["status"] == "succeeded", text


class LargeAgentTurns(AgentTurns):
    """The same, with 60 kB in each turn"""

    result_length = 60_000


def coding(far, options):
    """Coding conversations of 40 turns, 4 at once"""
    with Soit(far) as soit, LiteLlm(far) as one, Portkey(far) as other:
        ours, litellm, portkey = race(far, [soit, one, other], Coding, 4, options)
    yield verdict("times LiteLLM's rate:", rate_ratios(ours, litellm), least=3)
    yield verdict("times Portkey's rate:", rate_ratios(ours, portkey), least=1)


def unseen(far, options):
    """32 kB of source code that no call had before, 16 at once"""
    with Soit(far) as soit, LiteLlm(far) as one, Portkey(far) as other:
        ours, litellm, portkey = race(far, [soit, one, other], UnseenSource, 16, options)
    yield verdict("times LiteLLM's rate:", rate_ratios(ours, litellm), least=2)
    print(f"  times Portkey's rate: {spread(rate_ratios(ours, portkey))}")


def protocols(far, options):
    """Other conversations, 4 at once"""
    kinds = [
        CodingMessages,
        CodingResponses,
        CodingTranslated,
        CodingLarge,
        *([Airline] if AIRLINE.exists() else []),
    ]
    with Soit(far) as soit, LiteLlm(far) as peer:
        for kind in kinds:
            print(f" {kind.__doc__}")
            print(f"  times the rate: {spread(rate_ratios(*race(far, [soit, peer], kind, 4, options)))}")
    return ()


def agents(far, options):
    """An agent's own turns, one run at a time"""
    with Soit(far, concurrency=4) as soit:
        for kind in (AgentTurns, LargeAgentTurns):
            loads.load(soit, kind, 1, 1)
            seconds = loads.load(soit, kind, options.rounds, 1).latencies
            print(f" {kind.__doc__}: {spread(1000 * one / 20 for one in seconds)} ms a turn")
    return ()


class SixtyTurns(Coding):
    turns = 60


def storage(far, options):
    """What calls take in the database, with their indexes and their seal"""
    with Soit(far) as soit:
        each, _ = _growth(soit, loads.Chat, 2000, 16)
        yield verdict("kB for a short call:", [each / 1000], most=4)
        each, done = _growth(soit, SixtyTurns, 60 * 10, 1)
        yield verdict("times its last request, for 60 turns:", [60 * each / max(done.results)], most=1.5)


def _growth(soit, kind, count, at_once):
    """The bytes that each call adds, once dead rows are gone."""

    def sizes():
        soit.catch_up()
        soit.database.execute("VACUUM FULL")
        return dict(soit.ask("SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"))

    loads.load(soit, kind, 60, 1)
    before, done, after = sizes(), loads.load(soit, kind, count, at_once), sizes()
    each = {table: round((size - before[table]) / count) for table, size in after.items()}
    print("  bytes for each call:", ", ".join(f"{table} {size}" for table, size in each.items() if size > 20))
    return sum(each.values()), done
