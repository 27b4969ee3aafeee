"""Audits the reading of other people's content.

Whatever shows a run's content calls `opened`, or `record` if it has its own rule for who may read. It does so
before the content leaves, so a reading that cannot be audited fails.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from enum import StrEnum

from django.db import transaction
from django.utils import timezone

from apps.audit import services as audit
from apps.audit.models import ContentRead
from apps.ledger.access.runs import is_own_content, may_read_content, readable_runs
from apps.ledger.models import Run
from apps.tenancy.actors import Actor

ACTION = "content.read"
#: The same reader's reading of the same run, in the same way, is audited once in this time.
QUIET_FOR = timedelta(hours=1)
MOST_IN_AN_EVENT = 500


class Via(StrEnum):
    """The way in which content was read."""

    RUN = "run"
    LIST = "list"
    STREAM = "stream"
    ARTIFACT = "artifact"
    TOOL_CALL = "tool_call"
    APPROVAL = "approval"
    MAIL = "mail"
    REPLAY = "replay"
    SUITE = "suite"
    BACKTEST = "backtest"
    EXPORT = "export"
    BUNDLE = "bundle"


def opened(actor: Actor, runs: Iterable[Run], via: Via) -> list[Run]:
    """Returns the runs whose content the actor may read, and audits that they have."""
    readable = [run for run in runs if may_read_content(actor, run)]
    record(actor, readable, via)
    return readable


def record(actor: Actor, runs: Iterable[Run], via: Via) -> None:
    _record(actor, {run.id: run for run in runs if not is_own_content(actor, run)}, via)


def record_ids(actor: Actor, run_ids: Iterable[str], via: Via) -> None:
    """For a caller that has only ids. A copy, such as a suite's case, may have outlived its run."""
    for ids in _in_batches(set(run_ids)):
        found = Run.objects.only("principal_id", "principal", "is_withheld").in_bulk(ids)
        others = (one for one in ids if one not in found or not is_own_content(actor, found[one]))
        _record(actor, {one: found.get(one) for one in others}, via)


def record_copies(actor: Actor, run_ids: Iterable[str], via: Via) -> None:
    """For a replay or a suite's case, which also copies the runs that its source started."""
    copied = set(run_ids)
    for ids in _in_batches(copied):
        roots = {root or one for one, root in Run.objects.filter(id__in=ids).values_list("id", "root_id")}
        parents = dict(readable_runs(actor).filter(root_id__in=roots).values_list("id", "parent_id"))
        while children := {one for one, parent in parents.items() if parent in copied} - copied:
            copied |= children
    record_ids(actor, copied, via)


def _record(actor: Actor, runs: Mapping[str, Run | None], via: Via) -> None:
    reader = {"actor_id": actor.user_id, "api_key_id": actor.api_key_id, "via": via.value}
    recent = ContentRead.objects.filter(**reader, created_at__gt=timezone.now() - QUIET_FOR)
    for ids in _in_batches(runs):
        audited = set(recent.filter(run_id__in=ids).values_list("run_id", flat=True))
        if not (new := [one for one in ids if one not in audited]):
            continue
        whose = sorted({run.principal for run in map(runs.get, new) if run})
        details = {"via": via.value, "run_ids": new, "principals": whose}
        only = runs[new[0]] if len(new) == 1 else None
        event = audit.event(actor, ACTION, only or actor.workspace, details, run_id=only.id if only else "")
        with transaction.atomic():
            event.save()
            ContentRead.objects.bulk_create(
                ContentRead(workspace_id=event.workspace_id, event_id=event.id, run_id=one, **reader)
                for one in new
            )


def _in_batches(run_ids: Iterable[str]) -> list[list[str]]:
    ids = sorted(run_ids)
    return [ids[start : start + MOST_IN_AN_EVENT] for start in range(0, len(ids), MOST_IN_AN_EVENT)]
