"""schemathesis finds no server error, and no reply that contradicts the OpenAPI description."""

import os
import re
from itertools import cycle, islice
from urllib.parse import urlsplit

import httpx
import pytest
from hypothesis.internal.conjecture import providers
from schemathesis import GenerationMode

from apps.accounts.models import Strike
from tests.architecture.examples import Examples
from tests.architecture.fuzzing import Fuzzer, boundary_cases, choose, random_cases, takes_input
from tests.architecture.routes import API
from tests.architecture.test_routes import objects  # noqa: F401
from tests.support import sweeps
from tests.support.description import contradictions, description
from tests.support.mcp import Scripted, allow
from tests.support.network import only_to

SEED = int(os.environ.get("FUZZ_SEED", 0))
REQUESTS = int(os.environ.get("FUZZ_REQUESTS", 15))
ROUTES = os.environ.get("FUZZ_ROUTES", "")


def operations(server):
    """Each with its route in the table. Reads come after the writes, whose traces they show."""

    def anonymous(route):
        return re.sub(r"\{\w+\}", "{}", route.replace("/api/v1", ""))

    routes = {anonymous(route): route for route in API}
    described = (result.ok() for result in description(server).get_all_operations())
    found = [(routes[anonymous(operation.label)], operation) for operation in described]
    return sorted(
        (pair for pair in found if re.search(ROUTES, pair[0])),
        key=lambda pair: pair[0].startswith("GET"),
    )


@pytest.fixture
def fuzzer(server, workspace, objects, shop, model, mailbox, monkeypatch):  # noqa: F811
    # Hypothesis would also draw on the literals of whichever modules other tests have imported.
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    with (
        Scripted() as crm,
        only_to(urlsplit(server).port, shop.port, model.port, crm.port, mailbox.server_address[1]),
    ):
        fuzzer = Fuzzer(Examples(workspace, objects, shop, model, crm, mailbox))
        with fuzzer.session:
            yield fuzzer
    # Failed sign-ins count against the address, which the other tests share.
    Strike.objects.all().delete()


def check(fuzzer, routes):
    total = fuzzer.statuses.total()
    print(f"{len(routes)} operations, {total} generated requests: {sorted(fuzzer.statuses.items())}")
    print(f"A generated request succeeded for {len(fuzzer.reached)} of them.")
    assert not fuzzer.findings, "\n".join(f"{fault}\n    {sent}" for fault, sent in fuzzer.findings.items())
    assert fuzzer.shown == routes


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_confined_server_dials_no_other_port_and_looks_up_no_name(server, api, shop, host):
    allow(api, f"{host}:{shop.port}")
    api.post("/tools", {"name": "ping", "http": {"url": f"http://{host}:{shop.port}/"}})

    with only_to(urlsplit(server).port, *([shop.port] if host == "localhost" else [])):
        api.invoke("ping")
    assert shop.received == []

    assert api.invoke("ping").json()["status"] == "succeeded"


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (200, {"muted": [], "more": 1}, "Response violates schema"),
        (200, {"muted": None}, "Response violates schema"),
        (404, {"detail": "Not found."}, "Response violates schema"),
        (201, {"muted": []}, "Undocumented status code"),
    ],
)
def test_a_reply_that_contradicts_the_description_is_found(server, status, body, fault):
    reply = httpx.Response(
        status,
        json=body,
        headers={"ETag": '"1"'},
        request=httpx.Request("GET", f"{server}/api/v1/me/notifications"),
    )

    assert {found.split(": ")[1] for found in contradictions(server, [reply])} == {fault}


@pytest.mark.lengthy
def test_every_operation_answers_as_described(server, fuzzer):
    """Each gets its example, and every fifth that takes a body also a part of a negative case."""
    turns = cycle([8, 0, 0, 0, 0])
    for route, operation in (found := operations(server)):
        cases = islice(
            boundary_cases(operation, GenerationMode.NEGATIVE), len(operation.body) and next(turns)
        )
        fuzzer.run(route, operation, choose(cases, 1, f"{SEED} {route}"))

    check(fuzzer, {route for route, _ in found})


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "time", ["0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59Z"]
)
def test_no_time_at_the_end_of_the_calendar_breaks_a_route(server, workspace, time):
    """Generated times seldom come near either end."""
    api = workspace.member("owner", is_instance_admin=True)
    asked = [
        (route.split()[1].format(export=export, tenant=workspace.name), one.name)
        for route, operation in operations(server)
        for one in operation.query
        if one.definition["schema"].get("format") == "date-time"
        for export in (("runs", "steps", "audit") if "{export}" in route else ("",))
    ]

    statuses = {pair: api.send("GET", pair[0], params={pair[1]: time}).status_code for pair in asked}
    preview = {"cron": "@daily", "timezone": "Pacific/Auckland", "after": time}
    statuses["preview"] = api.send("POST", "/schedules/preview", preview).status_code

    assert len(statuses) > 10
    assert {pair: status for pair, status in statuses.items() if status >= 500} == {}


@pytest.mark.sweep
@pytest.mark.lengthy
@pytest.mark.timeout(60 * REQUESTS)
def test_no_generated_request_gets_a_server_error_or_a_reply_that_is_not_described(server, fuzzer):
    found = operations(server)[:: 1 if sweeps.WHOLE else 4]
    for route, operation in found:
        cases = [case for mode in GenerationMode for case in boundary_cases(operation, mode)]
        for mode in GenerationMode if takes_input(operation) else ():
            cases += random_cases(operation, mode, REQUESTS // 5, SEED)
        fuzzer.run(route, operation, choose(cases, REQUESTS, f"{SEED} {route}"))

    check(fuzzer, {route for route, _ in found})
    # Fewer would mean that generated requests have spoilt the credentials or the objects.
    assert len(fuzzer.reached) > len(found) / 3
    assert fuzzer.statuses[401] + fuzzer.statuses[404] < fuzzer.statuses.total() / 5
