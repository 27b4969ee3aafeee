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
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg

from tests.support import openai, programs
from tests.support.api import Api, Pages, http_client
from tests.support.furniture import furnish
from tests.support.instances import EMAIL, PASSWORD, Instance
from tests.support.network import eventually, free_port
from tests.support.upstream import Upstream

CHAT = {"model": "fast", "messages": [{"role": "user", "content": "Hello"}]}
LONG = {"SOIT_ACCESS_TOKEN_MINUTES": "600"}
#: So many runs are open, and so not in the index, for the last pages.
BACKLOG = 5000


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


def fill(soit, count, options, *flags):
    """With the server stopped."""
    command = [sys.executable, "-m", "tests.bench.ledger_filling", str(count), *flags]
    command += ["--seal-in-full"] if options.seal_in_full else []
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
    api, pages = soit.admin(), Pages.signed_in(soit.url, EMAIL, PASSWORD)
    run = [ten_runs(api, model) for _ in range(5)][-1]
    api.run("A quokka")
    eventually(lambda: gauge(soit.url, "records_unsealed") == 0)
    eventually(lambda: api.all("/runs?q=quokka"))
    assert (len(api.all("/runs?q=order+north")), api.all("/runs?q=north+south")) == (50, [])
    figures, raw = (
        api.get("/observe/figures?period=90d")["total"],
        api.get("/observe/costs", timeout=600)["total"],
    )
    print(
        f"{figures['runs']} runs cost {figures['cost']} on the home page, and {raw} by their rows", flush=True
    )
    assert figures["cost"] == raw == api.get("/runs?total=quick")["total"]["cost"]
    first, last = (datetime.now(UTC).date() - timedelta(days=days) for days in (25, 5))
    paths = {
        "home, 24 hours": "/console/?period=24h",
        "home, today": "/console/?period=today",
        "home, this month": "/console/?period=month",
        "home, 30 days": "/console/?period=30d",
        "home, a range": f"/console/?first_day={first}&last_day={last}",
        **{
            f"home, 30 days by {split}": f"/console/?period=30d&group_by={split}"
            for split in ("model", "group", "member")
        },
        "the list of runs": "/console/runs/",
        **{f"runs by {sort}": f"/console/runs/?sort={sort}" for sort in ("cost", "duration", "tokens")},
        "failed runs": "/console/runs/?status=failed",
        "an agent's runs by cost": "/console/runs/?agent=support&sort=cost",
        "failed runs by cost": "/console/runs/?status=failed&sort=cost",
        "a filter that 1 run in 200 passes": "/console/runs/?member=usr_3&tool=lookup",
        "a filter that no run passes": "/console/runs/?end_user=nobody",
        "two common filters that never meet": "/console/runs/?status=failed&model=fast",
        "two common filters that never meet, by cost": "/console/runs/?status=failed&model=fast&sort=cost",
        "runs before a day 25 days ago": f"/console/runs/?to={first}T00:00:00Z",
        "runs slower than any": "/console/runs/?min_duration_ms=600000",
        "runs that 1 in 300 is as slow as": "/console/runs/?min_duration_ms=3040",
        "calls to a model, slower than any": "/console/runs/?model=fast&min_duration_ms=3050",
        "the slowest calls to a model": "/console/runs/?model=fast&min_duration_ms=3030",
        "the slowest calls to a tool": "/console/runs/?tool=lookup&min_duration_ms=3000",
        "the slowest calls to a tool, by cost": "/console/runs/?tool=lookup&min_duration_ms=3000&sort=cost",
        "refused runs that did not fail": "/console/runs/?failed=false&gate=schema",
        "refused runs that did not fail, by cost": "/console/runs/?failed=false&gate=schema&sort=cost",
        "runs that wait": "/console/runs/?waiting=true",
        "runs rated bad": "/console/runs/?rating=-1",
        "a thread's runs": "/console/runs/?thread_id=nothing",
        "search, a rare word": "/console/runs/?q=quokka",
        "search, a word in 1%": "/console/runs/?q=seldom",
        "search, two common words": "/console/runs/?q=order+north",
        "search, two common words that never meet": "/console/runs/?q=north+south",
        "search, a common word by duration": "/console/runs/?q=north&sort=duration",
        "search, a word and a filter that never meet": "/console/runs/?q=north&member=usr_0",
        "search in the API": "/api/v1/runs?q=order+north",
        "conversations": "/console/conversations/",
        "chat": "/console/chat/support/",
        "the admin's overview": "/admin/",
        "review access": "/admin/policy/accessreview/",
        "budgets": "/admin/policy/budget/",
        "costs": "/admin/observe/costsum/",
        "the audit": "/admin/audit/auditevent/",
        "the audit's search": "/admin/audit/auditevent/?q=refused",
        "the audit's search, no match": "/admin/audit/auditevent/?q=quokka",
        "the admin's search": "/admin/find/?find=support",
        "the admin's search for a run": f"/admin/find/?find={run['id']}",
        "a run's page": f"/console/runs/{run['id']}/",
        "a bundle": f"/api/v1/runs/{run['id']}/evidence",
    }
    return {name: (pages, path) for name, path in paths.items()}


def with_a_hidden_agent(soit):
    """A dev may not see the agent, which has a tenth of the runs and all calls to `lookup`."""
    api, email = soit.admin(), "dev@example.com"
    link = api.post("/invitations", {"email": email, "role": "dev"})["url"]
    Api(soit.url).post("/invitations/accept", {"token": link.rpartition("/")[2], "password": PASSWORD})
    api.patch("/agents/support", {"restricted": True})
    assert Api.signed_in(soit.url, email, PASSWORD).all("/runs?tool=lookup") == []
    paths = {
        "a hidden agent, the list of runs": "/console/runs/",
        "a hidden agent, a filter that only its runs pass": "/console/runs/?tool=lookup",
        "a hidden agent, that filter by cost": "/console/runs/?tool=lookup&sort=cost",
    }
    pages = Pages.signed_in(soit.url, email, PASSWORD)
    return {name: (pages, path) for name, path in paths.items()}


def with_a_backlog(soit):
    paths = {
        "a backlog, a filter that no run passes": "/console/runs/?end_user=nobody",
        "a backlog, a filter that 1 run in 200 passes": "/console/runs/?member=usr_3&tool=lookup",
        "a backlog, a search and a filter that never meet": "/console/runs/?q=north&member=usr_0",
    }
    pages = Pages.signed_in(soit.url, EMAIL, PASSWORD)
    return {name: (pages, path) for name, path in paths.items()}


def pages(database, options):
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
        fewer, more_runs = options.runs
        fill(small, fewer, options)
        large = copy_of(small, stack)
        fill(large, more_runs - fewer, options)
        servers = [soit.serve() for soit in (small, large)]
        compare(database, [readings(soit, model) for soit in (small, large)], options)
        compare(database, [with_a_hidden_agent(soit) for soit in (small, large)], options)
        for soit, server in zip((small, large), servers, strict=True):
            server.terminate()
            server.wait()
            fill(soit, BACKLOG, options, "--paused")
            soit.serve()
        compare(database, [with_a_backlog(soit) for soit in (small, large)], options)


def compare(database, sides, options):
    """Both ledgers are served at once, and asked in shuffled turns."""
    chance, requests = random.Random(1), options.requests
    for name in (name for name in sides[0] if re.search(options.only, name)):
        times = [[], []]
        for side in chance.sample([0, 1] * requests, 2 * requests):
            client, path = sides[side][name]
            started = time.perf_counter()
            client.get(path).raise_for_status()
            times[side].append(1000 * (time.perf_counter() - started))
        less, more = map(statistics.median, times)
        print(f"{database}, {name}: {less:.0f} ms, then {more:.0f} ms ({more / less:.2f} times)", flush=True)


def sealing(database, options, seconds=120):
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
    parser.add_argument("--runs", type=int, nargs=2, default=[100_000, 1_000_000], help="The two sizes.")
    parser.add_argument("--requests", type=int, default=30, help="For each page and size.")
    parser.add_argument("--only", default="", help="A pattern for the names of the pages to time.")
    parser.add_argument("--seal-in-full", action="store_true", help="Slower, and measures the seal's rate.")
    chosen = parser.parse_args()
    for name in chosen.part or parts:
        for database in chosen.database or ["sqlite", "postgres"]:
            parts[name](database, chosen)
