"""What `history` and `provenance` cost as a conversation grows."""

import itertools
import statistics
import time

from tests.bench.speed import loads
from tests.bench.speed.conversations import Coding
from tests.bench.speed.races import spread, verdict
from tests.bench.speed.sides import Soit

CALLS = 200
#: Neither stops a call, so each looks at everything.
RULES = [
    {"name": name, "tools": ["tool:*"], "when": when, "action": "deny"}
    for name, when in {
        "total": "sum(history.filter(c, c.tool == tool).map(c, c.args.?number.orValue(1))) > 1e9",
        "source": "provenance(args.?path.orValue(args.?number.orValue(0))) == 'untrusted'",
    }.items()
]

_numbers = itertools.count()


class _Timed(loads.Caller):
    async def call(self):
        """Returns the seconds of each call in one conversation."""
        await self.begin()
        seconds = []
        for number in range(CALLS):
            began = time.perf_counter()
            await self.one(number)
            seconds.append(time.perf_counter() - began)
        return seconds


class DirectCalls(_Timed):
    """Direct tool calls in a named conversation"""

    async def begin(self):
        self._headers = {"X-Soit-Thread": f"thread-{next(_numbers)}"}
        await self.post("/v1/chat/completions", loads.Chat.body(loads.Chat), self._headers)

    async def one(self, number):
        await self.post("/api/v1/tools/step/invoke", {"arguments": {"number": 2 * number}}, self._headers)


class OutsideTurns(_Timed):
    """An outside agent's turns, each with a tool call and 600 bytes of its result"""

    result_length = 600

    async def begin(self):
        self._agent = Coding(self.side, self.session)
        self._agent.turns, self._agent.result_length = CALLS, self.result_length

    async def one(self, number):
        await self._agent.call()


class LargeOutsideTurns(OutsideTurns):
    """The same, with 6 kB in each result"""

    result_length = 6000


def history(far, options):
    """Rules over history and provenance, in conversations of 200 calls"""
    with Soit(far) as soit:
        for kind in (DirectCalls, OutsideTurns, LargeOutsideTurns):
            print(f" {kind.__doc__}")
            for mode in ("without", "with"):
                for rule in RULES:
                    soit.api.send("DELETE", f"/rules/{rule['name']}")
                soit.api.apply(rules=RULES if mode == "with" else [])
                conversations = loads.load(soit, kind, options.rounds + 1, 1).results[1:]
                early, late = ([_around(one, at) for one in conversations] for at in (10, CALLS - 2))
                print(f"  {mode} them: the 10th takes {spread(early)} ms, and the 200th {spread(late)}")
            ratios = [last / first for first, last in zip(early, late, strict=True)]
            yield verdict("times the 10th call:", ratios, most=2)


def _around(seconds, place):
    return 1000 * statistics.median(seconds[place - 3 : place + 2])
