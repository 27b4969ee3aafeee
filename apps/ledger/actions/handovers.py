"""Finds the calls that were handed to clients, and lets a hook or a program claim one."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.core.data.canonical import digest
from apps.core.data.parts import as_number
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.ledger.models import Effect, Handover, OpenCall, Run, ToolCall
from apps.ledger.statuses import ENDED, Status
from apps.ledger.storage.content import Contents, fingerprint
from apps.tenancy.actors import Actor

State = ToolCall.State

#: A client runs a call soon after the answer that has it. Only so many, and so recent, can still be claimed.
_MOST_CLAIMABLE, _CLAIMABLE_FOR = 256, timedelta(hours=1)

_WITH_ITS_CALL = ("tool_call__run", "tool_call__step")

_IN_ANSWER = CompiledQuery(
    lambda run_id: (
        Handover.in_answers().filter(answer_run_id=run_id).select_related("tool_call").order_by("position")
    ),
    1,
)


@dataclass(frozen=True)
class LocalCall:
    """A call that a program or a hook is about to run."""

    ref: str
    #: The refs that the gateway may have given it.
    refs_on_v1: Collection[str]
    arguments: dict[str, Any]
    #: The dotted paths of the arguments that have their default values, which a model may have left out.
    defaults: Collection[str]
    #: The provider's id for it, if a model made it and the caller knows that.
    call_id: str
    #: As `Handover.report_within`.
    report_within: float | None


def digest_of_call_id(call_id: str) -> int:
    return as_number(hashlib.sha256(call_id.encode(errors="surrogatepass")).digest())


async def in_answer(run_id: str) -> list[Handover]:
    """The handovers of the calls in a model's answer that have been judged, each with its tool call."""
    return await read(_IN_ANSWER, run_id)


def runs_tied_to(runs: QuerySet[Run]) -> set[str]:
    """The ids of the calls in these runs' answers, and of the answers that have these runs as calls."""
    calls = Handover.in_answers().filter(answer_run_id__in=runs.values("id"))
    answers = Handover.in_answers().filter(tool_call__run__in=runs).values("answer_run_id")
    return {
        *calls.values_list("tool_call__run_id", flat=True),
        *Run.objects.filter(id__in=answers).values_list("id", flat=True),
    }


def awaiting_repeat(
    actor: Actor, ref: str, arguments: Any, *, conversation: Q, other_than: Collection[str] = ()
) -> Run | None:
    """An equal call of this conversation that needed approval, and whose client has yet to hear the answer.

    `conversation` is a filter on runs.
    """
    open_calls = OpenCall.objects.filter(principal_id=actor.user_id, target=ref, expires_at=None)
    is_unheard = ~Q(status__in=ENDED) | Q(error_code=Code.APPROVAL_REJECTED)
    runs = Run.objects.filter(conversation, is_unheard, id__in=open_calls.values("run_id"))
    # A call that has an idempotency key is only for whoever repeats that.
    runs = runs.filter(idempotency_key="")
    for run in runs.exclude(id__in=other_than).order_by("id"):
        if run.sealed_salt and run.request_hash == fingerprint(run, [ref, arguments]):
            return run
    return None


def distrust(waiting: Run) -> None:
    """For a call that is made again after its conversation has read untrusted text."""
    Run.objects.filter(id=waiting.id, status=Status.WAITING_APPROVAL).update(
        untrusted=True, began_untrusted=True
    )


def claim_of(actor: Actor, key: str) -> str:
    return digest([actor.workspace.id, actor.user_id, key]) if key else ""


def claimed_with(actor: Actor, key: str) -> ToolCall | None:
    claimed = Handover.objects.filter(~Q(claim=""), claim=claim_of(actor, key)).select_related(
        *_WITH_ITS_CALL
    )
    return next((handover.tool_call for handover in claimed), None) if key else None


def claimable(actor: Actor, conversation: Q, local: LocalCall) -> list[Handover]:
    """The permitted calls in the conversation's answers that may be this one, the likeliest first.

    They are found by the provider's id, since a client may rewrite a call before its hook sees it. With no
    id, the arguments must be equal.
    """
    runs = Run.objects.filter(conversation, principal_id=actor.user_id)
    recent = Handover.in_answers().filter(
        tool_call__run__in=runs.filter(ended_at__gt=timezone.now() - _CLAIMABLE_FOR),
        tool_call__tool__in=local.refs_on_v1,
        is_permitted=True,
    )
    recent = recent.select_related(*_WITH_ITS_CALL).order_by("-id")
    if not local.call_id:
        unclaimed = recent.filter(claim="", tool_call__status=State.UNREPORTED)[:_MOST_CLAIMABLE]
        return [one for one in reversed(list(unclaimed)) if is_equal(one.tool_call, local)]
    found = list(recent.filter(call_id_digest=digest_of_call_id(local.call_id))[:_MOST_CLAIMABLE])
    # Providers repeat ids, so only the newest answer that has this one counts.
    found = [one for one in found if one.answer_run_id == found[0].answer_run_id and not one.claim]
    return sorted(found, key=lambda one: (not is_equal(one.tool_call, local), one.position))


def having_call_id(call_id: str) -> Q:
    """A filter for the permitted tool calls that have this id of a provider's."""
    handovers = Handover.objects.filter(call_id_digest=digest_of_call_id(call_id), is_permitted=True)
    return Q(Exists(handovers.filter(tool_call=OuterRef("id"))))


def is_equal(call: ToolCall, local: LocalCall) -> bool:
    """Compares values and not their JSON, since a framework may have made 5.0 of the model's 5."""
    run = call.run
    try:
        stored = Contents([run], [run.input_digest]).value(run.id, run.input_digest)
    except SoitError:
        return False
    return call.tool == local.ref and _is_filled_in(stored, local.arguments, set(local.defaults), "")


def _is_filled_in(given: Any, whole: Any, defaults: set[str], path: str) -> bool:
    if isinstance(given, list) and isinstance(whole, list):
        given, whole = dict(enumerate(given)), dict(enumerate(whole))
    if not (isinstance(given, dict) and isinstance(whole, dict)):
        return bool(given == whole)
    return given.keys() <= whole.keys() and all(
        _is_filled_in(given[name], value, defaults, f"{path}{name}.")
        if name in given
        else f"{path}{name}" in defaults
        for name, value in whole.items()
    )


@transaction.atomic
def take(handover: Handover, claim: str, report_within: float | None) -> bool:
    """Claims a call, unless it has been claimed. Raises `IntegrityError` if another call has this claim."""
    call = ToolCall.objects.select_for_update(no_key=True).get(id=handover.tool_call_id)
    unclaimed = Handover.objects.filter(id=handover.id, claim="")
    if call.status != State.UNREPORTED or not unclaimed.update(claim=claim):
        return False
    if report_within is not None and call.effect == Effect.WRITE:
        ToolCall.objects.filter(id=call.id).update(status=State.SENT)
        report_by = timezone.now() + timedelta(seconds=report_within)
        Handover.objects.filter(id=handover.id).update(report_by=report_by)
    return True
