"""Drives runs through a fleet while faults rain on it. The seed fixes the choices, and not the timing."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg

from tests.chaos.fleet import BOUNDARIES
from tests.chaos.people import People
from tests.chaos.reckoning import reckon, unrested
from tests.chaos.world import TOOL_TIMEOUT_SECONDS, World
from tests.support.furniture import furnish
from tests.support.graphs import foreach, graph, refund, value, wait
from tests.support.upstream import Upstream

CALLERS = 12

#: A write that fails is gone on from. A failure of the agent ends the run, which is then retried.
WORKFLOW = {
    "name": "flow",
    **graph(
        {
            "each": foreach(
                [1, 2, 3], {"pay": refund("{{ input.job }}-{{ item }}")}, concurrency=2, on_error="continue"
            ),
            "help": {"type": "agent", "agent": "support", "input": "{{ input.job }}.help"},
            "nap": wait(0.3),
            "last": refund("{{ input.job }}-last"),
            "done": value(),
        },
        "each>last nap>last last>done last-error>done help>done",
    ),
}


def furnish_for_jobs(api, shop, model):
    furnish(api, shop, model)
    api.apply(agents=[{"name": "boss", "model": "fast", "tools": ["refund"], "agents": ["support"]}])
    api.apply(workflows=[WORKFLOW])


def storm(fleet, seed, jobs, calm_seconds):
    """Returns the reckoning, and what people did. Faults are on average `calm_seconds` apart."""
    world = World(seed, fleet.trip_in_flight)
    with Upstream() as shop, Upstream() as model:
        shop.default, model.default = world.refund, world.think
        furnish_for_jobs(api := fleet.instance.admin(), shop, model)
        api.patch("/tools/refund", {"timeout_seconds": TOOL_TIMEOUT_SECONDS})
        people, is_over = People(fleet, world, api.with_key("admin").token, seed), threading.Event()
        with ThreadPoolExecutor(2) as background:
            weather = background.submit(_rain, fleet, random.Random(seed), calm_seconds, is_over)
            tidying = background.submit(_keep_tidying, people, is_over)
            try:
                with ThreadPoolExecutor(CALLERS) as callers:
                    list(callers.map(people.do_job, range(jobs)))
            finally:
                is_over.set()
            weather.result()
            tidying.result()
        patience = time.monotonic() + 30 * fleet.lease
        while (unrested(fleet) or people.tidy_up()) and time.monotonic() < patience:
            time.sleep(0.5)
        assert unrested(fleet) or not people.tidy_up(), "Answers or retries were not taken."
        return reckon(fleet, world.effects, people.started), people.deeds


def _keep_tidying(people, is_over):
    while not is_over.wait(2):
        with suppress(psycopg.OperationalError):
            people.tidy_up()


def _rain(fleet, luck, calm_seconds, is_over):
    for fault in _faults(fleet, luck):
        if is_over.wait(luck.uniform(0.5, 1.5) * calm_seconds):
            break
        fault()
    fleet.disarm()


def _faults(fleet, luck):
    """Every kind once, in a shuffled order, and then again."""

    def at_random(kind, fault):
        def inflict():
            if fleet.can_spare(member := luck.choice(fleet.of(kind))):
                threading.Thread(target=fleet.inflict, args=[member, fault]).start()

        return inflict

    def at(boundary, fault):
        def arm():
            before = fleet.faults.total()
            fleet.arm(boundary, fault)
            for _ in range(100):
                if fleet.faults.total() > before:
                    return
                time.sleep(0.1)

        return arm

    if fleet.postgres is None:
        kinds = [
            at("in flight", "kill"),
            *(at_random("serve", fault) for fault in ("kill", "stall", "terminate")),
        ]
    else:
        kinds = [
            *(at(boundary, fault) for boundary in BOUNDARIES for fault in ("kill", "stall")),
            *(at(boundary, "cut") for boundary in BOUNDARIES if boundary != "in flight"),
            *(at_random("worker", fault) for fault in ("kill", "stall", "terminate")),
            *(at_random(kind, fault) for kind in ("serve", "clock") for fault in ("kill", "stall")),
            lambda: fleet.restart_postgres(luck.uniform(0, 2 * fleet.lease), crash=False),
            lambda: fleet.restart_postgres(0, crash=True),
            *[fleet.flush_redis] * 3,
        ]
    return itertools.chain.from_iterable(luck.sample(kinds, len(kinds)) for _ in itertools.count())
