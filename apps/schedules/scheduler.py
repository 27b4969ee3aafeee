"""Fires due schedules. The transaction that creates a run also locks its schedule and moves `next_at`."""

import logging
from collections import deque
from datetime import datetime, timedelta
from itertools import chain, islice, takewhile

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.data.text import as_utc, storable
from apps.core.data.zones import time_in_words
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http import request_context
from apps.core.scope import in_workspace, unscoped
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import Run
from apps.outbox import services as outbox
from apps.policy import holds
from apps.schedules import principals
from apps.schedules.definitions import SCHEDULES, input_of, restart
from apps.schedules.models import Firing, Schedule
from apps.schedules.times import times_after
from apps.tenancy.actors import Actor
from apps.tenancy.identity import present_actor
from apps.tenancy.inheritance import workspace_in_scope

logger = logging.getLogger(__name__)

#: A due time that is older than this counts as missed.
GRACE = timedelta(seconds=60)
#: The most missed times that are caught up on. The latest are kept.
MAX_CATCH_UP = 100
#: The most due times of one schedule that a tick examines.
_MAX_COUNTED = 20_000

Reason = Firing.Reason


def fire_due() -> None:
    schedules = Schedule.objects.filter(next_at__lte=Now()).exclude(workspace__in=holds.restored_workspaces())
    schedules = schedules.filter(workspace__archived_at=None)
    with unscoped():
        due = list(schedules.order_by("next_at").values_list("id", "workspace_id"))
    for schedule_id, workspace_id in due:
        try:
            with in_workspace(workspace_id):
                work.without_waiting(_fire, schedule_id)
        except outages.ERRORS:
            raise
        except Exception:
            logger.exception("The schedule %s could not fire, and will be tried again", schedule_id)


def skip_missed_firings() -> None:
    """Skips all overdue times after a restore, since nobody knows which fired after the backup."""
    _skip_overdue("may have fired before the workspace was restored")


def skip_archived_times() -> None:
    _skip_overdue("passed while the workspace was archived")


def _skip_overdue(why: str) -> None:
    schedules = Schedule.objects.select_for_update(no_key=True).annotate(now=Now())
    for schedule in schedules.filter(next_at__lte=Now()).order_by("id"):
        first = schedule.next_at or schedule.now
        message = f"The times from {time_in_words(first, schedule.timezone)} on {why}."
        _skip(schedule, first, Reason.MISSED, message, len(_due_times(schedule, schedule.now)))
        _move_past(schedule, schedule.now)


@work.atomic
def run_now(actor: Actor, schedule: Schedule, labels: Labels) -> Run:
    """Starts a run at once, as the schedule's principal, and leaves its due times unchanged.

    This works even while the schedule is paused or its last run is unfinished.
    """
    SCHEDULES.authorise(actor, schedule)
    principals.require_to_act_for(actor, schedule)
    holds.refuse_if_restored()
    run = _start(schedule, principals.actor_for(schedule), labels, None)
    if run.metadata.get("schedule") != schedule.name:
        raise SoitError(
            Code.IDEMPOTENCY_MISMATCH, "This Idempotency-Key has started another run. Use a new one."
        )
    if not run.is_repeat:
        schedule.firings.create(run=run)
        audit.event(actor, "schedule.fired", schedule, run_id=run.id).save()
    return run


@transaction.atomic
def resume(actor: Actor, schedule: Schedule) -> Schedule:
    """Resumes a paused or stopped schedule."""
    schedule, _ = SCHEDULES.save(actor, {"enabled": True}, schedule, partial=True)
    is_rebound = principals.rebind(schedule)
    principals.require_to_act_for(actor, schedule)
    principals.actor_for(schedule)
    if schedule.stopped or is_rebound:
        restart(schedule)
        schedule.save()
        audit.record(actor, "schedule.resumed", schedule)
    return schedule


@work.atomic
def _fire(schedule_id: str) -> None:
    schedules = Schedule.objects.select_for_update(skip_locked=True, no_key=True).annotate(now=Now())
    if (schedule := schedules.filter(id=schedule_id, next_at__lte=Now()).first()) is None:
        return None
    try:
        actor = principals.actor_for(schedule)
    except SoitError as error:
        # A workspace that has just been archived keeps its schedules, for when it is brought back.
        return None if workspace_in_scope().is_archived else _stop(schedule, error.message)
    if (due := _skip_missed(schedule, schedule.now)) is not None and not _waits_its_turn(
        schedule, due, schedule.now
    ):
        _fire_at(schedule, actor, due)
        _move_past(schedule, due)
    return None


def _due_times(schedule: Schedule, now: datetime) -> deque[datetime]:
    first = schedule.next_at or now
    upcoming = chain([first], times_after(schedule.cron, schedule.timezone, first))
    return deque(islice(takewhile(lambda time: time <= now, upcoming), _MAX_COUNTED))


def _skip_missed(schedule: Schedule, now: datetime) -> datetime | None:
    """Skips the missed times that will not be run, and returns the next due time, if any."""
    first, due = schedule.next_at or now, _due_times(schedule, now)
    kept = MAX_CATCH_UP if schedule.catch_up else sum(now - time <= GRACE for time in due)
    if missed := [due.popleft() for _ in range(len(due) - kept)]:
        start, end = (time_in_words(time, schedule.timezone) for time in (first, missed[-1]))
        since = f", from {start} to {end}" if len(missed) > 1 else ""
        _skip(schedule, first, Reason.MISSED, f"It could not be run in time{since}.", len(missed))
        _move_past(schedule, missed[-1])
    # If the list was cut off at `_MAX_COUNTED`, the next tick continues.
    return due[0] if due and len(due) + len(missed) < _MAX_COUNTED else None


def _waits_its_turn(schedule: Schedule, due: datetime, now: datetime) -> bool:
    """Whether a catch-up firing must wait for the unfinished run, since missed times run one by one.

    A run that began after the due time does not count as an overlap.
    """
    unfinished = _unfinished_run(schedule) if schedule.catch_up else None
    return unfinished is not None and (unfinished.created_at > due or now - due > GRACE)


def _unfinished_run(schedule: Schedule) -> Run | None:
    """The unfinished run that a new run must not overlap, if any."""
    if schedule.overlap:
        return None
    return Run.objects.filter(id__in=schedule.firings.values("run_id"), ended_at=None).order_by("id").first()


def _fire_at(schedule: Schedule, actor: Actor, due: datetime) -> None:
    if schedule.firings.filter(due_at=due).exists():
        # An edit that read the row before this time fired has written the old `next_at` back.
        return None
    if (unfinished := _unfinished_run(schedule)) is not None:
        return _skip(schedule, due, Reason.OVERLAP, f"Its run {unfinished.id} had not ended.")
    try:
        run = _start(schedule, actor, Labels(), due)
    except SoitError as error:
        return _skip(schedule, due, Reason.REFUSED, error.message)
    schedule.firings.create(due_at=due, run=run)
    audit.event(audit.SYSTEM, "schedule.fired", schedule, {"due_at": as_utc(due)}, run_id=run.id).save()
    return None


def _start(schedule: Schedule, actor: Actor, labels: Labels, due: datetime | None) -> Run:
    metadata = {**labels.metadata, "schedule": schedule.name}
    labels = Labels(labels.idempotency_key, labels.end_user, metadata, budget=labels.budget, tags=labels.tags)
    brought = {"scheduled_for": as_utc(due or timezone.now())}
    with request_context.setting(request_context.source, request_context.Source.SCHEDULE.value):
        return start_run(actor, schedule.subject, input_of(schedule), labels, brought=brought)


def _move_past(schedule: Schedule, time: datetime) -> None:
    following = next(times_after(schedule.cron, schedule.timezone, time), None)
    Schedule.objects.filter(id=schedule.id).update(next_at=following)


def _skip(schedule: Schedule, due: datetime, reason: str, message: str, count: int = 1) -> None:
    facts = {"reason": reason, "message": storable(message), "count": count}
    before = schedule.firings.order_by("id").last()
    if schedule.firings.get_or_create(due_at=due, defaults=facts)[1]:
        # Notify only of a new reason, or a run that waits for days would cause a mail every minute.
        is_new_reason = before is None or before.reason != reason
        _audit_and_notify(
            schedule, "schedule.skipped", {**facts, "due_at": as_utc(due)}, notifies=is_new_reason
        )


def _stop(schedule: Schedule, reason: str) -> None:
    Schedule.objects.filter(id=schedule.id).update(next_at=None, stopped=reason)
    _audit_and_notify(schedule, "schedule.stopped", {"message": reason}, notifies=True)


def _audit_and_notify(schedule: Schedule, action: str, details: dict[str, object], *, notifies: bool) -> None:
    # The message may quote the schedule's input.
    audit.record(
        audit.SYSTEM, action, schedule, {name: one for name, one in details.items() if name != "message"}
    )
    if notifies:
        principal = actor.email if (actor := present_actor(schedule.principal_id)) else schedule.run_as
        outbox.publish(action, {"schedule": schedule.name, "principal": principal, **details})
