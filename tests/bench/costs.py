"""Measures reports and statements over a year of generated costs, on PostgreSQL.

The results are in docs/guides/govern/chargeback.md.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg

from tests.bench.evidence import LONG, folder, gauge, upstreams
from tests.support import programs
from tests.support.furniture import furnish
from tests.support.instances import Instance
from tests.support.network import eventually


def paths():
    now = datetime.now(UTC)
    end = now.date().replace(day=1)
    start = (end - timedelta(days=1)).replace(day=1)
    month, week = f"from={start}&to={end}", f"from={now - timedelta(days=7):%Y-%m-%dT%H:%M}Z"
    queries = [
        *(f"group_by={by}" for by in ("cost_center", "member,model", "group,tag", "day", "end_user,member")),
        *(f"group_by={by}&{month}" for by in ("cost_center", "end_user,member")),
        f"group_by=member&{week}",
        "group_by=month&end_user=customer7",
    ]
    return [
        *(f"/observe/costs?{query}" for query in queries),
        "/tenants/default/costs?group_by=workspace,cost_center",
        f"/observe/statements/{now:%Y-%m}",
        f"/observe/statements/{start:%Y-%m}?format=csv",
    ]


def seconds(api, path):
    started = time.perf_counter()
    api.send("GET", path, timeout=600).raise_for_status()
    return time.perf_counter() - started


def measure(costs):
    with ExitStack() as stack:
        url = stack.enter_context(programs.postgres())
        soit = stack.enter_context(Instance(folder(stack), **LONG, SOIT_DATABASE_URL=url))
        server = soit.serve()
        furnish(api := soit.admin(), *upstreams(stack))
        api.invoke("refund", {"order": "7"})
        eventually(lambda: gauge(soit.url, "records_unsealed") == 0)
        server.terminate()
        server.wait()
        subprocess.run(
            [sys.executable, "-m", "tests.bench.cost_filling", str(costs)],
            env={**soit.environment, "DJANGO_SETTINGS_MODULE": "soit_site.settings"},
            check=True,
        )
        soit.serve()
        api, database = soit.admin(), stack.enter_context(psycopg.connect(url, autocommit=True))
        started = time.perf_counter()
        raw = database.execute(
            "SELECT cost_center, sum(amount), count(*) FROM ledger_costentry "
            "JOIN ledger_run ON ledger_run.id = run_id GROUP BY 1"
        ).fetchall()
        print(
            f"{sum(row[2] for row in raw):,} costs, added up by SQL in {time.perf_counter() - started:.1f} s"
        )
        found = api.all("/observe/costs?group_by=cost_center")
        assert {(row["cost_center"] or "", row["amount"], row["entries"]) for row in found} == {
            (name, f"{amount.normalize():f}", count) for name, amount, count in raw
        }
        print(f"Closing a year's statements: {seconds(api, '/observe/statements'):.1f} s")
        for path in paths():
            print(
                f"{path}: {1000 * statistics.median(seconds(api, path) for _ in range(5)):.0f} ms", flush=True
            )


if __name__ == "__main__":
    os.chdir(Path(__file__).parents[2])
    parser = argparse.ArgumentParser()
    parser.add_argument("--costs", type=int, default=10_000_000)
    measure(parser.parse_args().costs)
