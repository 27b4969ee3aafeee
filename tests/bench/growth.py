"""Times chats on `soit serve` after a long history of spend, and beside a large apply."""

import argparse
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psycopg

from tests.support import openai, schema
from tests.support.api import Api
from tests.support.furniture import ORDER, furnish
from tests.support.instances import Instance
from tests.support.providers import Provider
from tests.support.spending import history
from tests.support.upstream import Upstream

CHAT = {"model": "fast", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 10}
_JOIN = """
INSERT INTO tenancy_membership (id, created_at, role, user_id, workspace_id)
SELECT 'mem_bench', created_at, 'owner', id, '{workspace_id}' FROM accounts_user WHERE is_instance_admin
ON CONFLICT DO NOTHING
"""


def chat(api, **fields):
    """Returns its milliseconds."""
    began = time.perf_counter()
    api.http.post(f"{api.url}/v1/chat/completions", json=CHAT | fields, timeout=120).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def report_chats(api, when):
    times = [chat(api) for _ in range(220)][20:]
    print(f"{when}: median {statistics.median(times):.1f} ms, fastest {min(times):.1f} ms", flush=True)


def time_spend(api, caller, database, rows):
    api.apply(budgets=[{"name": "all", "amount": 1000}], limits=[{"name": "daily", "per_day": 10**8}])
    report_chats(caller, "A chat with no history")
    database.execute(history(api.get("/me")["workspace"]["id"], datetime.now(UTC).date(), rows))
    began = time.perf_counter()
    wait_for_the_clock(database, 100)
    print(f"The clock counted {rows:,} rows in {time.perf_counter() - began:.0f} s")
    report_chats(caller, f"A chat after {rows:,} rows")
    api.post("/budgets", {"name": "new", "amount": 1000, "per": "member"})
    began, slowest = time.perf_counter(), 0
    while time.perf_counter() < began + 5:
        slowest = max(slowest, chat(caller))
    print(f"The slowest chat in the 5 s after adding a budget: {slowest:.0f} ms")
    report_chats(caller, "A chat after that")


def time_tenant(api, caller, database, rows, workspaces):
    """Takes turns between the cases, so that other work on the machine weighs on each alike."""
    me, today = api.get("/me"), datetime.now(UTC).date()
    ids = [api.post("/workspaces", {"name": f"team-{number}"})["id"] for number in range(workspaces - 1)]
    [(management_id,)] = database.execute("SELECT id FROM tenancy_workspace WHERE is_management").fetchall()
    database.execute(_JOIN.format(workspace_id=management_id))
    admin = Api(api.url, api.token, management_id)
    for one in (me["workspace"]["id"], *ids):
        database.execute(history(one, today, rows // workspaces))
    wait_for_the_clock(database, 32 * workspaces)
    report_chats(caller, "A chat with no budget")
    admin.post("/budgets", {"name": "all", "amount": 1000})
    began, slowest = time.perf_counter(), 0
    while time.perf_counter() < began + 5:
        slowest = max(slowest, chat(caller))
    print(f"The slowest chat in the 5 s after adding a tenant's budget: {slowest:.0f} ms")
    admin.ok("DELETE", "/budgets/all")

    users, times = map(str, range(10**6)), defaultdict(list)
    cases = {
        "a workspace's budget": (api, {}),
        "a budget for each end user, and a new one each time": (api, {"per": "end_user"}),
        f"a budget of {workspaces} workspaces": (admin, {}),
    }
    for name, (owner, fields) in list(cases.items()) * 3:
        owner.post("/budgets", {"name": "all", "amount": 1000, **fields})
        time.sleep(3)
        times[name] += [chat(caller, **{"user": next(users)} if fields else {}) for _ in range(120)][20:]
        owner.ok("DELETE", "/budgets/all")
    for name, found in times.items():
        print(f"A chat under {name}: median {statistics.median(found):.1f} ms, fastest {min(found):.1f} ms")


def wait_for_the_clock(database, most_pending):
    pending = "SELECT count(*) FROM ledger_spend WHERE is_pending"
    while database.execute(pending).fetchall()[0][0] > most_pending:
        time.sleep(1)


def time_apply(api, caller, shop, count):
    def tools(words):
        shared = {"description": words, "input_schema": ORDER, "http": {"url": f"{shop.url}/{{order}}"}}
        return [{"name": f"tool-{number}", **shared} for number in range(count)]

    agents = [{"name": f"agent-{number}", "model": "fast", "tools": ["lookup"]} for number in range(count)]
    for name, query, sections in (
        ("A dry run of {} tools", "?dry_run=true", {"tools": tools("Old")}),
        ("Adding {} tools", "", {"tools": tools("Old")}),
        ("Changing them", "", {"tools": tools("New")}),
        ("Adding {} agents", "", {"agents": agents}),
    ):
        post = partial(api.http.post, f"{api.url}/api/v1/apply{query}", timeout=900)
        with ThreadPoolExecutor(1) as pool:
            began, applying, times = time.perf_counter(), pool.submit(post, json={"soit": 1, **sections}), []
            while not applying.done():
                times.append(chat(caller))
            applying.result().raise_for_status()
        print(
            f"{name.format(count)}: {time.perf_counter() - began:.0f} s. Of {len(times)} chats meanwhile, "
            f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["spend", "tenant", "apply"])
    parser.add_argument("--workspaces", type=int, default=40)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--definitions", type=int, default=2000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(schema.postgres()).url if options.postgres else None
        shop, model = stack.enter_context(Upstream()), stack.enter_context(Provider())
        model.default = openai.says("Done.")
        instance = stack.enter_context(Instance(folder, **({"SOIT_DATABASE_URL": url} if url else {})))
        instance.serve()
        furnish(api := instance.admin(), shop, model)
        caller = api.with_key("run")
        database = (
            psycopg.connect(url, autocommit=True)
            if url
            else sqlite3.connect(folder / "data" / "soit.sqlite3", isolation_level=None, timeout=60)
        )
        stack.enter_context(closing(database))
        if options.part == "tenant":
            time_tenant(api, caller, database, options.rows, options.workspaces)
        if options.part in (None, "spend"):
            time_spend(api, caller, database, options.rows)
        if options.part in (None, "apply"):
            time_apply(api, caller, shop, options.definitions)


if __name__ == "__main__":
    main()
