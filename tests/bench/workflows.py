"""Times workflows of two sizes, ten times apart, on `soit serve`. Fails if a unit's cost doubles."""

import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from tests.support.furniture import furnish
from tests.support.graphs import approval, condition, foreach, graph, lookup, value
from tests.support.instances import Instance
from tests.support.upstream import Upstream

MOST_GROWTH = 2
#: Where a run is to be resumed, it waits for an approval once in this many nodes or items.
EVERY = 100


def chain(size, node, resumes=False):
    nodes = {f"n{n}": approval() if resumes and n % EVERY == EVERY // 2 else node(n) for n in range(size)}
    return graph(nodes, " ".join(f"{one}>{other}" for one, other in pairwise(nodes)))


def fan(size):
    calls = {f"n{n}": lookup(str(n)) for n in range(size)}
    return graph({**calls, "join": value()}, " ".join(f"{name}>join" for name in calls))


def loop(node, resumes=False):
    pause = {"rare": condition(f"index % {EVERY} == {EVERY // 2}"), "ask": approval()} if resumes else {}
    body = foreach("input.items", {"work": node, **pause}, "rare-true>ask" * resumes, output="{{ index }}")
    return graph({"all": body})


def counting(n):
    return value(f"{{{{ nodes.n{n - 1}.output + 1 }}}}" if n else 0)


CASES = {
    "A chain of transforms": (100, lambda size: chain(size, counting)),
    "A chain of calls, resumed every 100": (
        100,
        lambda size: chain(size, lambda n: lookup(str(n)), resumes=True),
    ),
    "Calls side by side": (100, fan),
    "A loop of transforms": (1000, lambda _: loop(value("{{ item * input.rate }}"))),
    "A loop of calls, resumed every 100": (1000, lambda _: loop(lookup("{{ string(item) }}"), resumes=True)),
}


def seconds_for(api, database, definition, size):
    """The database is watched, since reading a large run through the API is work of its own."""
    api.apply(workflows=[{"name": "flow", **definition}])
    began = time.perf_counter()
    run = api.flow({"items": list(range(size)), "rate": 2}, wait=0)["id"]
    while (
        status := database.execute("SELECT status FROM ledger_run WHERE id = ?", [run]).fetchall()[0][0]
    ) != "succeeded":
        assert status != "failed", api.get(f"/runs/{run}")["error"]
        if status == "waiting_approval":
            for (asked,) in database.execute(
                "SELECT id FROM approvals_approval WHERE state = 'pending'"
            ).fetchall():
                api.post(f"/approvals/{asked}/approve")
        time.sleep(0.01)
    return time.perf_counter() - began


def main():
    growths = []
    with tempfile.TemporaryDirectory() as folder, Instance(Path(folder)) as instance, Upstream() as shop:
        instance.serve()
        furnish(api := instance.admin(), shop, shop)
        api = api.with_key("admin")
        with closing(sqlite3.connect(Path(folder, "data", "soit.sqlite3"))) as database:
            seconds_for(api, database, loop(lookup("{{ string(item) }}"), resumes=True), EVERY)
            for name, (size, define) in CASES.items():
                small, large = (
                    seconds_for(api, database, define(count), count) for count in (size, 10 * size)
                )
                growths.append(large / small / 10)
                times = f"{size} in {small:.2f} s, {10 * size} in {large:.2f} s"
                print(f"{name}: {times}; each costs {growths[-1]:.2f} times as much", flush=True)
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
