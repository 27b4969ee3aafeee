"""Sends what schemathesis generates, laid over requests that succeed, and has it check each reply."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any

import requests
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core import NOT_SET

from apps.accounts.models import Strike
from tests.support.description import faults


@dataclass
class Variation:
    """What differs from the example. `place` is where in its body `body` goes, and () is all of it."""

    path: dict = field(default_factory=dict)
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    body: Any = NOT_SET
    place: tuple = ()
    media_type: str | None = None


def boundary_cases(operation, mode):
    """Its coverage phase: each field at and past its limits, of each wrong type, and left out."""
    schema = operation.schema
    cases = schema.iter_coverage_cases(
        operation, generation_modes=[mode], generation_config=schema.config.generation
    )
    # The others try a method that the path does not have, which is no operation of the description.
    return (case for case in cases if case.method.lower() == operation.method.lower())


def takes_input(operation):
    return bool(len(operation.body) or len(operation.query) or len(operation.headers))


def random_cases(operation, mode, count, random_seed):
    """Its fuzzing phase."""
    cases = []

    @seed(random_seed)
    @settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(mode))
    def collect(case):
        cases.append(case)

    # An operation that takes nothing, or anything, has no negative case.
    with suppress(*[Unsatisfiable] if mode is GenerationMode.NEGATIVE else []):
        collect()
    return cases


def variations_of(cases):
    """Generated names and references rarely exist, so a whole case seldom gets far. One part of it does."""
    whole, parts, astray = {}, {}, {}
    for case in cases:
        path, query, headers = dict(case.path_parameters), dict(case.query), dict(case.headers)
        astray[repr(path)] = Variation(path)
        one = Variation({}, query, headers, case.body, media_type=case.media_type)
        whole[repr(one)] = one
        for one in (
            *(Variation(query={name: value}) for name, value in query.items()),
            *(Variation(headers={name: value}) for name, value in headers.items()),
            *(Variation(body=value, place=place) for place, value in _fields(case)),
        ):
            parts[repr(one)] = one
    return [[one for one in kind.values() if one != Variation()] for kind in (parts, whole, astray)]


def _fields(case):
    def inside(value, place):
        for name, item in value.items() if isinstance(value, dict) else ():
            yield (*place, name), item
            if len(place) < 1:
                yield from inside(item, (*place, name))

    return inside(case.body, ()) if case.media_type == "application/json" else ()


def choose(cases, count, random_seed):
    """Up to `count`: for six single parts, three whole cases, and one that names another object."""
    random = Random(random_seed)
    ranked = [
        ((index + random.random()) / share, one)
        for kind, share in zip(variations_of(cases), (6, 3, 1), strict=True)
        for index, one in enumerate(random.sample(kind, min(len(kind), count if share > 1 else 2)))
    ]
    return [one for _, one in sorted(ranked, key=lambda pair: pair[0])[:count]]


def _placed(body, place, value):
    if not place:
        return value
    body = body if isinstance(body, dict) else {}
    return {**body, place[0]: _placed(body.get(place[0]), place[1:], value)}


class Fuzzer:
    def __init__(self, examples):
        self.examples = examples
        #: By what is wrong, the first request that showed it.
        self.findings = {}
        #: Of the generated requests.
        self.statuses = Counter()
        #: The routes whose example succeeded, and those where a generated request did.
        self.shown, self.reached = set(), set()
        self.session = requests.Session()
        self.session.trust_env = False

    def run(self, route, operation, variations):
        example = None
        try:
            for one in [usual := Variation(), *variations]:
                example = example or self.examples.of(route, is_varied=bool(variations))
                response = self._send(route, operation, example, one)
                succeeded = response.status_code < 300
                if one is not usual:
                    self.statuses[response.status_code] += 1
                elif not succeeded:
                    self.findings[f"{route}: its example is refused. Mend or add it."] = response.text
                if succeeded:
                    (self.shown if one is usual else self.reached).add(route)
                if succeeded and not route.startswith("GET"):
                    example = example if example.lasts else None
                    self.examples.note(route, response.json() if response.content else {})
                if response.status_code == 429:
                    Strike.objects.all().delete()
        finally:
            self.examples.tidy()

    def _send(self, route, operation, example, one):
        objects = self.examples.objects | example.objects
        names = zip(*(re.findall(r"\{(\w+)\}", path) for path in (operation.path, route)), strict=True)
        token = example.caller.token
        case = operation.Case(
            path_parameters={name: objects[kind] for name, kind in names} | one.path,
            query=example.query | one.query,
            headers=example.headers | one.headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            body=(
                body := example.body if one.body is NOT_SET else _placed(example.body, one.place, one.body)
            ),
            media_type=None if body is NOT_SET else one.media_type or example.media_type or _media_type(body),
        )
        response = case.call(example.caller.url, self.session, timeout=150, allow_redirects=False)
        for fault in faults(case, response):
            sent = f"{response.request.path_url} {one.headers} {response.request.body!r:.600}"
            self.findings.setdefault(
                f"{route}: {fault}", f"{sent} -> {response.status_code} {response.content!r:.200}"
            )
        return response


def _media_type(body):
    return "application/octet-stream" if isinstance(body, bytes) else "application/json"
