"""SOIT against its peers. Exits 1 if a target is missed. docs/design/performance.md has the method."""

import argparse
import os
import random
import resource
import sys
import time
from pathlib import Path

from tests.bench.speed import capacity, conversations, loads, noises, processes
from tests.bench.speed.history import history
from tests.bench.speed.neighbours import neighbours
from tests.bench.speed.races import one_round, race, rate_ratios, spread, verdict
from tests.bench.speed.sides import ContextForge, Dbos, LiteLlm, Mock, Portkey, Soit


def chat(far, options):
    """Chat completions, 16 at once"""
    with Soit(far) as soit, LiteLlm(far) as one, Portkey(far) as other:
        ours, litellm, portkey = race(far, [soit, one, other], loads.Chat, 16, options)
    yield verdict("times LiteLLM's rate:", rate_ratios(ours, litellm), least=4)
    print(f"  times Portkey's rate: {spread(rate_ratios(ours, portkey))}")


def pool(far, options):
    """Chat completions through a pool of three deployments, against a plain model"""
    with Soit(far) as soit:
        for at_once, count in ((16, 1000), (1, 400)):
            ratios = []
            for number in range(2 * options.rounds + 1):
                kinds = [loads.Chat, loads.PooledChat][:: 1 if number % 2 else -1]
                rates = {kind: one_round(far, soit, kind, count, at_once).rate for kind in kinds}
                ratios.append(rates[loads.PooledChat] / rates[loads.Chat])
            yield verdict(f"times the plain rate, {at_once} at once:", ratios[1:], least=0.9)


def latency(far, options):
    """Chat completions, one at a time"""
    with Soit(far) as soit, LiteLlm(far) as peer:
        rounds = list(zip(*race(far, [soit, peer, far], loads.Chat, 1, options), strict=True))
    added = [(ours.p50 - direct.p50) / (theirs.p50 - direct.p50) for ours, theirs, direct in rounds]
    yield verdict("times the rate:", [ours.rate / theirs.rate for ours, theirs, _ in rounds], least=2)
    yield verdict("times the added median:", added, most=0.5)
    yield verdict("times the p99:", [ours.p99 / theirs.p99 for ours, theirs, _ in rounds], most=1)


def stream(far, options):
    """Streamed completions of 50 chunks, 16 at once"""
    with Soit(far) as soit, LiteLlm(far) as peer:
        yield verdict(
            "times the rate:", rate_ratios(*race(far, [soit, peer], loads.Stream, 16, options)), least=10
        )


def mcp(far, options):
    """MCP tool calls, 16 at once"""
    with Soit(far) as soit, LiteLlm(far) as one, ContextForge(far) as other:
        yield verdict(
            "times the rate:", rate_ratios(*race(far, [soit, one, other], loads.Mcp, 16, options)), least=3
        )


def workflow(far, options):
    """Workflows of five HTTP calls, started by 16 callers"""
    with Soit(far, concurrency=32) as soit, Dbos(far) as peer:
        yield verdict(
            "times the rate:", rate_ratios(*race(far, [soit, peer], loads.Workflow, 16, options)), least=1
        )


def idle(far, options):
    """An idle web process, and its time to ready"""

    def reading(side):
        time.sleep(2)
        return side.seconds_to_ready, processes.megabytes(side.own["web"].pid)

    ours, theirs, chance = [], [], random.Random(1)
    with Soit(far) as soit:
        # The first start of each compiles its modules, or reads them from the disk.
        for _ in range(options.rounds + 1):
            for is_ours in chance.sample([True, False], 2):
                if is_ours:
                    soit.serve()
                    ours.append(reading(soit))
                else:
                    with soit.frozen(), LiteLlm(far) as peer:
                        theirs.append(reading(peer))
    for column, unit in enumerate(["seconds", "MB"]):
        own, other = ([one[column] for one in side[1:]] for side in (ours, theirs))
        print(f"  {unit}: SOIT {spread(own)}, LiteLLM {spread(other)}")
        yield verdict(f"times the {unit}:", map(float.__truediv__, own, other), most=1 / 3)


def strict(far, options):
    """Dearer settings, against the usual ones"""
    with Soit(far) as usual, Soit(far) as other:
        other.name, redacting = (
            "redacting",
            dict.fromkeys(["credentials", "email", "phone", "card", "iban"], "redact"),
        )
        other.api.apply(safety={"outbound": redacting, "inbound": redacting})
        print(" Streamed completions")
        print(
            f"  times the rate: {spread(rate_ratios(*race(far, [other, usual], loads.Stream, 16, options)))}"
        )
        other.name = "a write"
        other.api.apply(safety={})
        other.api.patch("/mcp-servers/mock", {"tools": {"echo": {"effect": "write"}}})
        print(" MCP tool calls")
        print(f"  times the rate: {spread(rate_ratios(*race(far, [other, usual], loads.Mcp, 16, options)))}")
    return ()


def embedded(far, options):
    """The embedded shape, by itself"""
    with Soit(far, is_embedded=True) as soit:
        for kind, at_once in [
            (loads.Chat, 1),
            *((one, 16) for one in (loads.Chat, loads.Stream, loads.Mcp, loads.Workflow)),
        ]:
            print(f" {kind.__name__}, {at_once} at once")
            race(far, [soit], kind, at_once, options)
    return ()


def main():
    every = (
        conversations.coding,
        conversations.unseen,
        conversations.protocols,
        conversations.agents,
        conversations.storage,
        history,
        chat,
        pool,
        latency,
        stream,
        mcp,
        workflow,
        idle,
        strict,
        embedded,
        neighbours,
        capacity.streams,
        capacity.waiting,
        capacity.turns,
        capacity.ledger,
    )
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append", help="By default all.")
    parser.add_argument(
        "--noise", choices=noises.EVERY, action="append", help="For neighbours. By default all."
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="About how long each side's round lasts.")
    parser.add_argument("--runs", type=int, default=1_000_000, help="In the large ledger.")
    options, verdicts = parser.parse_args(), []
    os.chdir(Path(__file__).parents[3])
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Mock() as far:
        for part in map(parts.get, options.part or parts):
            print(part.__doc__, flush=True)
            verdicts += part(far, options)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
