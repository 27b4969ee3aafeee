"""The gates, in their order. Each either passes or raises, and a gate that breaks refuses."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import InterfaceError, OperationalError

from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.egress import guard
from apps.egress.policy import EgressPolicy, policy_snapshot
from apps.egress.urls import Destination, destination_of
from apps.egress.verdicts import EgressDenied, Verdict
from apps.ledger.entries import Admission
from apps.ledger.models import Run
from apps.ports.targets import Call, Target
from apps.secrets.models import Secret
from apps.secrets.release import NOTHING, Release, release, secrets_snapshot
from apps.tenancy.actors import Actor
from apps.tenancy.identity import present_actor
from apps.tenancy.roles import Action

logger = logging.getLogger(__name__)

MAX_ARGUMENT_HOSTS = 100


class Refusal(Exception):
    def __init__(self, gate: str, error: SoitError, revision: int | None) -> None:
        self.gate = gate
        self.error = error
        self.revision = revision


@dataclass(frozen=True)
class Clearance:
    target: Target
    #: None for a call that makes no request.
    route: guard.Route | None
    secrets: Release
    admission: Admission


@dataclass(frozen=True)
class _Standing:
    actor: Actor
    target: Target
    policy: EgressPolicy
    secrets: Mapping[str, Secret]
    argument_hosts: dict[Destination, tuple[str, str]]


async def clear(run: Run, call: Call, actor: Actor | None) -> Clearance:
    """`actor` is given only if it was read for this very request."""
    standing = await in_database(_local_gates, run, call, actor)
    actor, target = standing.actor, standing.target
    revision = actor.workspace.revision
    with _gate("egress", revision):
        url = target.url_for(call.arguments)
        route = None if url is None else await guard.clear(url, standing.policy)
        await _clear_arguments(standing)
    with _gate("secrets", revision):
        destination = route and route.destination
        secrets = (
            release(standing.secrets, target.secret_ids, destination.host, destination.port)
            if destination
            else NOTHING
        )
    decisions = {
        "permission": {"role": actor.role, "api_key_id": actor.api_key_id or None},
        **({"egress": _egress_decision(route, standing)} if route else {"in_process": True}),
        "secrets": secrets.records,
    }
    with _gate("admit", revision):
        await target.prepare()
        await secrets.scrubber.prepare()
        return Clearance(
            target, route, secrets, Admission(target.effect, decisions, target.worst_case(call.arguments))
        )


def _egress_decision(route: guard.Route, standing: _Standing) -> dict[str, Any]:
    return {
        "host": str(route.destination),
        "addresses": [str(address) for address in route.addresses],
        "via_proxy": route.via_proxy,
        "verdict": route.verdict.value,
        "revision": standing.actor.workspace.revision,
        "argument_hosts": [str(destination) for destination in standing.argument_hosts],
    }


def _local_gates(run: Run, call: Call, actor: Actor | None) -> _Standing:
    """The gates that need the database or the processor, in one hop off the event loop."""
    with _gate("identity", None):
        actor = actor or present_actor(run.principal_id, run.api_key_id)
        if actor is None:
            raise SoitError(
                Code.FORBIDDEN, "The membership or the key behind this run has ended or been revoked."
            )
    workspace = actor.workspace
    with _gate("identity", workspace.revision):
        actor.require(Action.RUN)
    with _gate("allowlist", workspace.revision):
        _check_allowlists(run, actor, call.ref)
        target = call.resolve(workspace, call.ref)
    with _gate("schema", workspace.revision):
        target.check(call.arguments)
    with _gate("egress", workspace.revision):
        policy, hosts = policy_snapshot(workspace), _argument_hosts(target, call)
    with _gate("secrets", workspace.revision):
        return _Standing(actor, target, policy, secrets_snapshot(workspace), hosts)


def _check_allowlists(run: Run, actor: Actor, ref: str) -> None:
    if run.version is not None and ref not in run.version.allowlist:
        raise SoitError(
            Code.NOT_IN_ALLOWLIST,
            f"{ref} is not on the allowlist of {run.name}, {run.version}. A builder can add it and publish.",
        )
    if not actor.key_allows(ref):
        raise SoitError(Code.NOT_IN_ALLOWLIST, f"{ref} is not among this API key's allowed models and tools.")


def _argument_hosts(target: Target, call: Call) -> dict[Destination, tuple[str, str]]:
    hosts: dict[Destination, tuple[str, str]] = {}
    for place, url in target.urls_among(call.arguments):
        with _naming(place):
            hosts.setdefault(destination_of(url), (place, url))
        if len(hosts) > MAX_ARGUMENT_HOSTS:
            raise SoitError(
                Code.TOO_LARGE, f"The arguments name over {MAX_ARGUMENT_HOSTS} hosts. Split the call."
            )
    return hosts


async def _clear_arguments(standing: _Standing) -> None:
    async def clear_one(place: str, url: str) -> None:
        with _naming(place):
            await guard.clear(url, standing.policy)

    checks = (clear_one(place, url) for place, url in standing.argument_hosts.values())
    for result in await asyncio.gather(*checks, return_exceptions=True):
        if result is not None:
            raise result


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except EgressDenied as error:
        unclear = error.verdict in (Verdict.MALFORMED, Verdict.USERINFO)
        hint = " If it is only text, an owner can set the tool's url_arguments to ignore." * unclear
        raise SoitError(
            error.code, f"{place} is a URL. {error.message}{hint}", {**error.details, "field": place}
        ) from None


@contextmanager
def _gate(name: str, revision: int | None) -> Iterator[None]:
    try:
        yield
    except SoitError as error:
        raise Refusal(name, error, revision) from None
    except (OperationalError, InterfaceError):
        # Nothing is sent, and a refusal could not be recorded either.
        raise
    except Exception:
        logger.exception("The %s gate failed", name)
        message = f"The {name} check failed, so the call was not sent. The server's log has the details."
        raise Refusal(name, SoitError(Code.SERVICE_UNAVAILABLE, message), revision) from None
