"""The egress gate's part in a call: where it goes, and the URLs among its arguments."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any

from apps.core.errors import Code, SoitError
from apps.egress import guard
from apps.egress.policy import EgressPolicy
from apps.egress.urls import Destination, destination_of
from apps.egress.verdicts import EgressDenied, Verdict
from apps.ledger.decisions import EgressDecision
from apps.ports.targets import Target

MAX_ARGUMENT_HOSTS = 100

#: For each host, the place and the URL that first named it.
ArgumentHosts = dict[Destination, tuple[str, str]]


def hosts_among(target: Target, arguments: Any) -> ArgumentHosts:
    hosts: ArgumentHosts = {}
    for place, url in target.urls_among(arguments):
        with _naming(place):
            hosts.setdefault(destination_of(url), (place, url))
        if len(hosts) > MAX_ARGUMENT_HOSTS:
            raise SoitError(
                Code.TOO_LARGE, f"The arguments name over {MAX_ARGUMENT_HOSTS} hosts. Split the call."
            )
    return hosts


async def clear(
    url: str | None, hosts: ArgumentHosts, policy: EgressPolicy, *, may_be_down: bool = False
) -> guard.Route | None:
    """With `may_be_down`, a name that cannot be looked up is no refusal: its route leads nowhere."""

    async def clear_one(place: str, url: str) -> None:
        with _naming(place):
            await guard.check_url(url, policy)

    try:
        route = None if url is None else await guard.check_url(url, policy)
    except EgressDenied as error:
        if not (url and may_be_down and error.verdict is Verdict.UNRESOLVED):
            raise
        route = guard.Route(to := destination_of(url), (), policy.judge_host(to))
    for result in await asyncio.gather(
        *(clear_one(*found) for found in hosts.values()), return_exceptions=True
    ):
        if result is not None:
            raise result
    return route


def decision(route: guard.Route, hosts: ArgumentHosts, revision: int) -> EgressDecision:
    decided: EgressDecision = {
        "scheme": route.destination.scheme,
        "host": str(route.destination),
        "addresses": [str(address) for address in route.addresses],
        "via_proxy": route.via_proxy,
        "verdict": route.verdict.value,
        "revision": revision,
        "argument_hosts": [str(destination) for destination in hosts],
    }
    if hosts:
        decided["destinations"] = [list(astuple(one)) for one in (route.destination, *hosts)]
    return decided


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except EgressDenied as error:
        unclear = error.verdict in (Verdict.MALFORMED, Verdict.USERINFO)
        hint = " If it is only text, an owner can set the tool's url_arguments to ignore." if unclear else ""
        raise SoitError(
            error.code, f"{place} is a URL. {error.message}{hint}", {**error.details, "field": place}
        ) from None
