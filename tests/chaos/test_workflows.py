"""Workflows and schedules on real processes."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support import programs, schema
from tests.support.furniture import furnish
from tests.support.graphs import approval, child, foreach, orders, refund, value
from tests.support.instances import Instance
from tests.support.network import eventually
from tests.support.openai import calls

pytestmark = pytest.mark.chaos


@pytest.mark.postgres
@pytest.mark.redis
@pytest.mark.lengthy
def test_one_worker_slot_serves_nested_runs_and_two_clocks_fire_each_time_once(tmp_path, shop, model):
    with (
        schema.postgres() as postgres,
        programs.redis() as redis_url,
        Instance(tmp_path, SOIT_DATABASE_URL=postgres.url, SOIT_REDIS_URL=redis_url) as instance,
    ):
        instance.serve()
        for process in (["worker", "--concurrency", 1], ["clock"], ["clock"]):
            instance.start(*process)
        furnish(api := instance.admin(), shop, model)
        api.define({"pay": refund("{{ input.order }}")}, name="inner")
        api.apply(agents=[{"name": "boss", "model": "fast", "workflows": ["inner"]}])
        ask = {"type": "agent", "agent": "boss", "input": "Refund a."}
        api.define({"ask": ask, "all": foreach(["b", "c"], {"one": child("inner", order="{{ item }}")})})
        model.will(calls(("inner", {"order": "a"})))

        assert (api.flow()["status"], sorted(orders(shop))) == ("succeeded", ["a", "b", "c"])

        api.define({"when": value("{{ run.scheduled_for }}")}, name="tick")
        entry = {"cron": "0 0 1 1 *", "workflow": "tick", "catch_up": True, "overlap": True}
        api.apply(schedules=[{"name": f"s{number}", **entry} for number in range(5)])
        with psycopg.connect(postgres.url) as database:
            database.execute("UPDATE schedules_schedule SET next_at = next_at - interval '3 years'")
        eventually(lambda: len(api.all("/runs?name=tick&status=succeeded")) >= 15)

        fired = [(run["metadata"]["schedule"], run["output"]) for run in api.all("/runs?name=tick")]
        assert len(fired) == len(set(fired)) == 15


@pytest.mark.lengthy
def test_plain_serve_fires_a_schedule_whose_run_outlasts_a_kill(tmp_path, shop, model):
    # Another process goes through an object's keys in another order.
    loop = foreach(
        "input.due.map(name, name)",
        {"ask": approval(), "pay": refund("{{ item }}")},
        "ask>pay",
        concurrency=1,
    )
    names = ["north", "south", "east", "west", "up", "down"]
    with Instance(tmp_path) as instance:
        server = instance.serve()
        furnish(api := instance.admin(), shop, model)
        api.define({"all": loop})
        entry = {"name": "yearly", "cron": "@yearly", "workflow": "flow", "catch_up": True}
        api.apply(schedules=[{**entry, "input": {"due": dict.fromkeys(names, 1)}}])
        with closing(sqlite3.connect(tmp_path / "data" / "soit.sqlite3", timeout=30)) as database, database:
            database.execute("UPDATE schedules_schedule SET next_at = datetime(next_at, '-1 year')")

        for count in range(len(names)):
            eventually(api.pending)
            if count == 3:
                eventually(lambda: api.all("/runs?status=waiting_approval"))
                server.kill()
                server.wait()
                instance.serve()
            api.decide()

        assert api.ended(api.all("/runs")[0])["status"] == "succeeded"
        assert sorted(orders(shop)) == sorted(names)
        api.define({"echo": value("{{ input }}")}, name="echo")
        key = api.with_key("write").token
        done = instance.command("run", "--workflow", "echo", '{"n": 1}', SOIT_API_KEY=key)
        assert (json.loads(done.stdout), "echo succeeded" in done.stderr) == ({"n": 1}, True)
