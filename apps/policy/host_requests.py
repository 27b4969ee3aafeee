"""A builder asks for the host of a refused call, and an owner grants or declines it."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Prose, Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.core.http.hosts import HostPattern, as_address, join_host
from apps.egress import services as egress
from apps.egress.addresses import judge_address
from apps.egress.policy import load_policy
from apps.egress.services import EGRESS
from apps.egress.urls import Destination
from apps.egress.verdicts import Verdict
from apps.ledger.access import rights
from apps.ledger.access.runs import readable_runs, require_content, visible_runs
from apps.ledger.decisions import Gate
from apps.ledger.models import Step
from apps.outbox import services as outbox
from apps.policy.models import HostRequest
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

State = HostRequest.State

SHOWN_REFUSALS = 20


class AskSerializer(Strict):
    step_id = serializers.CharField(max_length=40, help_text="The step that egress refused.")
    reason = Prose(max_length=2000, allow_blank=True, default="")


def entry_for(step: Step) -> tuple[str, bool] | None:
    """Returns the allowlist entry that would have let the step through, and whether its host is private.

    None if no entry would have.
    """
    return entry_against(step.decisions.get("refusal", {}))


def entry_against(refusal: Mapping[str, Any]) -> tuple[str, bool] | None:
    if refusal.get("verdict") not in (Verdict.NOT_LISTED, Verdict.PRIVATE) or "port" not in refusal:
        return None
    if not refusal["host"]:
        # It has been erased, or is hidden from this reader.
        return None
    host = HostPattern.parse(refusal["host"]).host
    address = as_address("127.0.0.1" if host == "localhost" else host)
    is_private = refusal["verdict"] == Verdict.PRIVATE or bool(
        address and not judge_address(address, private_allowed=False, networks=[]).allows
    )
    entry = join_host(host, refusal["port"]) if is_private else refusal["host"]
    is_listable = egress.EgressSerializer(
        data={"allow_private" if is_private else "allow": [entry]}
    ).is_valid()
    return (entry, is_private) if is_listable else None


@transaction.atomic
def ask(actor: Actor, data: Any) -> HostRequest:
    if not rights.may_run_any(actor):
        rights.require_to_call_any(actor)
    actor.require_scope(Action.RUN)
    values = validated(AskSerializer, data)
    if (step := Step.objects.filter(id=values["step_id"], run__in=visible_runs(actor)).first()) is None:
        raise not_found("step", values["step_id"])
    require_content(actor, step.run)
    if (entry := entry_for(step)) is None:
        message = "This step was not refused for a host that an owner could list."
        raise SoitError(Code.CONFLICT, message, {"field": "step_id"})
    actor.workspace.lock()
    request, is_new = HostRequest.objects.get_or_create(
        host=entry[0],
        is_private=entry[1],
        asked_by=actor.email,
        status=State.PENDING,
        defaults={"step": step, "reason": values["reason"]},
    )
    if is_new:
        audit.event(actor, "host.requested", request, {"step_id": step.id}, run_id=step.run_id).save()
        outbox.publish(
            "host.requested", {"request_id": request.id, "host": request.host, "asked_by": actor.email}
        )
    return request


def visible_requests(actor: Actor) -> QuerySet[HostRequest]:
    actor.require(Action.SELF_SERVICE)
    requests = HostRequest.objects.select_related("step")
    return requests if actor.can(Action.AUDIT) else requests.filter(asked_by=actor.email)


def find(actor: Actor, request_id: str) -> HostRequest:
    if (request := visible_requests(actor).filter(id=request_id).first()) is None:
        raise not_found("host request", request_id)
    return request


def refused_steps(actor: Actor, request: HostRequest) -> list[Step]:
    host = request.step.decisions["refusal"]["host"]
    runs = readable_runs(actor)
    steps = (
        Step.objects.filter(refused_at=Gate.EGRESS.value, run__in=runs).select_related("run").order_by("-id")
    )
    # The host is encrypted, so the database cannot compare it.
    same = (step for step in steps.iterator() if step.decisions["refusal"].get("host") == host)
    return list(islice(same, SHOWN_REFUSALS))


@transaction.atomic
def decide(actor: Actor, request: HostRequest, *, grant: bool, note: str = "") -> HostRequest:
    """Grants or declines the request, and every other pending request for the same host."""
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    pending = HostRequest.objects.filter(
        host=request.host, is_private=request.is_private, status=State.PENDING
    )
    if not pending.filter(id=request.id).exists():
        raise SoitError(Code.CONFLICT, "This request has already been decided.")
    if grant:
        lists = EGRESS.describe()
        lists["allow_private" if request.is_private else "allow"].append(request.host)
        EGRESS.replace(actor, lists)
        asked = request.step.decisions["refusal"]
        destination = Destination("https", HostPattern.parse(asked["host"]).host, asked["port"])
        if load_policy(actor.workspace).judge_host(destination) is Verdict.BLOCKED:
            raise SoitError(
                Code.CONFLICT, f"{request.host} has been blocked since. Unblock it first, or decline."
            )
    status = State.GRANTED if grant else State.DECLINED
    for one in pending:
        facts = {"request_id": one.id, "host": one.host, "asked_by": one.asked_by, "status": status}
        outbox.publish("host.decided", {**facts, "decided_by": actor.email})
    pending.update(status=status, decided_by=actor.email, note=note)
    audit.record(actor, f"host.{status}", request)
    return find(actor, request.id)
