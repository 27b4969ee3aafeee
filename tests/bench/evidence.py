"""Measures pages, bundles and sealing against the size of the ledger.

The results are in docs/guides/govern/monitoring.md.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psycopg

from tests.support import openai, programs
from tests.support.api import Pages, http_client
from tests.support.furniture import furnish
from tests.support.instances import EMAIL, PASSWORD, Instance
from tests.support.network import eventually, free_port
from tests.support.upstream import Upstream

CHAT = {"model": "fast", "messages": [{"role": "user", "content": "Hello"}]}
LONG = {"SOIT_ACCESS_TOKEN_MINUTES": "600"}


def folder(stack):
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def upstreams(stack):
    shop, model = stack.enter_context(Upstream()), stack.enter_context(Upstream())
    model.default = lambda request: (
        openai.says("Done.") if request.json.get("stream") else openai.whole("Done.")
    )
    return shop, model


def gauge(url, name):
    return float(re.search(rf"^soit_{name} (\S+)", http_client(url).get("/metrics").text, re.M)[1])


def ten_runs(api, model):
    """Seven calls to a model, one to a tool, one that is refused, and an agent that calls a tool."""
    for _ in range(7):
        api.post(f"{api.url}/v1/chat/completions", CHAT)
    api.invoke("refund", {"order": "7"})
    api.invoke("refund", {})
    model.will(openai.calls(("lookup", {"order": "7"})))
    return api.run()


def fill(soit, count):
    """With the server stopped."""
    command = [sys.executable, "-m", "tests.bench.ledger_filling", str(count)]
    subprocess.run(
        command, env={**soit.environment, "DJANGO_SETTINGS_MODULE": "soit_site.settings"}, check=True
    )


def copy_of(soit, stack):
    shutil.copytree(soit.folder / "data", (other := folder(stack)) / "data")
    variables = {}
    if url := soit.environment.get("SOIT_DATABASE_URL"):
        with psycopg.connect(url.removesuffix("postgres") + "template1", autocommit=True) as database:
            database.execute("CREATE DATABASE larger TEMPLATE postgres")
        variables["SOIT_DATABASE_URL"] = url.removesuffix("postgres") + "larger"
    return stack.enter_context(Instance(other, **LONG, **variables))


def readings(soit, model):
    soit.serve()
    api, pages = soit.admin(), Pages.signed_in(soit.url, EMAIL, PASSWORD)
    run = [ten_runs(api, model) for _ in range(5)][-1]
    eventually(lambda: gauge(soit.url, "records_unsealed") == 0)
    figures, raw = (
        api.get("/observe/figures?period=90d")["total"],
        api.get("/observe/costs", timeout=600)["total"],
    )
    print(
        f"{figures['runs']} runs cost {figures['cost']} on the home page, and {raw} by their rows", flush=True
    )
    assert figures["cost"] == raw
    paths = {
        "home, 24 hours": "/console/",
        "home, 30 days": "/console/?period=30d",
        "home, 30 days by member": "/console/?period=30d&group_by=member",
        "the list of runs": "/console/runs/",
        "a run's page": f"/console/runs/{run['id']}/",
        "a bundle": f"/api/v1/runs/{run['id']}/evidence",
    }
    return {name: (pages, path) for name, path in paths.items()}


def pages(database, sizes):
    """Both ledgers are served at once, and asked in shuffled turns."""
    with ExitStack() as stack:
        variables = (
            {"SOIT_DATABASE_URL": stack.enter_context(programs.postgres())} if database == "postgres" else {}
        )
        (shop, model), small = (
            upstreams(stack),
            stack.enter_context(Instance(folder(stack), **LONG, **variables)),
        )
        server = small.serve()
        furnish(api := small.admin(), shop, model)
        api.apply(budgets=[{"name": "monthly", "amount": 1000}])
        ten_runs(api, model)
        server.terminate()
        server.wait()
        fill(small, sizes[0])
        fill(large := copy_of(small, stack), sizes[1] - sizes[0])
        sides, chance = [readings(soit, model) for soit in (small, large)], random.Random(1)
        for name in sides[0]:
            times = [[], []]
            for side in chance.sample([0, 1] * 30, 60):
                client, path = sides[side][name]
                started = time.perf_counter()
                client.get(path).raise_for_status()
                times[side].append(1000 * (time.perf_counter() - started))
            less, more = map(statistics.median, times)
            print(
                f"{database}, {name}: {less:.0f} ms, then {more:.0f} ms ({more / less:.2f} times)", flush=True
            )


def sealing(database, sizes, seconds=120):
    """Sixteen callers keep the gateway busy. A backlog that grows would show in the second half."""
    with ExitStack() as stack:
        variables, port = {}, free_port()
        if database == "postgres":
            variables = {
                "SOIT_DATABASE_URL": stack.enter_context(programs.postgres()),
                "SOIT_REDIS_URL": stack.enter_context(programs.redis()),
            }
        (shop, model), soit = (
            upstreams(stack),
            stack.enter_context(Instance(folder(stack), **LONG, **variables)),
        )
        soit.serve()
        if variables:
            soit.start("clock", "--metrics-port", port)
        furnish(api := soit.admin(), shop, model)
        clock, stop, lags = f"http://127.0.0.1:{port}" if variables else soit.url, threading.Event(), []

        def call():
            client, count = http_client(soit.url, headers={"Authorization": f"Bearer {api.token}"}), 0
            while not stop.is_set():
                client.post("/v1/chat/completions", json=CHAT).raise_for_status()
                count += 1
            return count

        with ThreadPoolExecutor(16) as threads:
            callers, started = [threads.submit(call) for _ in range(16)], time.monotonic()
            time.sleep(5)
            while time.monotonic() - started < seconds:
                lags.append(gauge(clock, "seal_lag_seconds"))
                time.sleep(0.3)
            stop.set()
        rate = sum(one.result() for one in callers) / (time.monotonic() - started)
        early, late = max(lags[: len(lags) // 2]), max(lags[len(lags) // 2 :])
        print(f"{database}: {rate:.0f} calls a second; the longest wait {early:.1f} s, then {late:.1f} s")


if __name__ == "__main__":
    os.chdir(Path(__file__).parents[2])
    parts = {part.__name__: part for part in (pages, sealing)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--database", choices=["sqlite", "postgres"], action="append")
    parser.add_argument("--runs", type=int, nargs=2, default=[100_000, 1_000_000])
    chosen = parser.parse_args()
    for name in chosen.part or parts:
        for database in chosen.database or ["sqlite", "postgres"]:
            parts[name](database, chosen.runs)
