"""Finds why a schedule or a trigger would start no run now, without starting one."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache

from django.utils import timezone

from apps.core.data.zones import time_in_words
from apps.core.errors import Invalid, SoitError
from apps.ledger.models import Run, Subject, SubjectVersion
from apps.ledger.subjects.versions import find_version
from apps.ledger.worker.run_queue import checked_input
from apps.schedules import principals
from apps.schedules.definitions import input_of
from apps.schedules.models import Firing, Schedule, Starter, Trigger
from apps.tenancy.identity import present_actor

#: For how long a trigger's refused delivery is reported, if nothing else happens.
REFUSAL_SHOWN = timedelta(days=7)


def in_settings(rows: Sequence[Starter]) -> Iterator[tuple[Starter, str]]:
    """Yields each enabled row that cannot start a run as things are set up, with the reason."""
    names = {row.agent or row.workflow for row in rows}
    subjects = {(one.kind, one.name): one for one in Subject.present().filter(name__in=names)}
    actor_of = cache(present_actor)
    for row in rows:
        subject = subjects.get((row.subject_kind, row.agent or row.workflow or ""))
        if not row.enabled or subject is None:
            continue
        try:
            principals.require_to_start(row, actor_of(row.principal_id), subject)
            _check_input(row, subject, find_version(subject, None))
        except Invalid as error:
            yield row, f"Its input does not fit the {subject.kind} {subject}. {error.message}"
        except SoitError as error:
            yield row, error.message


def in_history(row: Starter) -> str:
    """Says what went wrong with the row's last due time or delivery, or "" if nothing did."""
    if isinstance(row, Trigger):
        if row.refused_at is None or timezone.now() - row.refused_at > REFUSAL_SHOWN:
            return ""
        when = time_in_words(row.refused_at)
        return f"Its last delivery was refused, at {when}. {row.get_refusal_display()}"
    assert isinstance(row, Schedule)
    if not row.enabled:
        return ""
    if row.stopped:
        return f"It stays stopped until it is resumed. {row.stopped}"
    last, unfinished = (
        row.firings.order_by("id").last(),
        row.firings.exclude(run=None).filter(run__ended_at=None),
    )
    if last and last.reason == Firing.Reason.OVERLAP and not row.overlap and unfinished.exists():
        return "It skips its times, because its last run has not ended."
    return ""


def of(row: Starter) -> str:
    return next((problem for _, problem in in_settings([row])), "") or in_history(row)


def _check_input(row: Starter, subject: Subject, version: SubjectVersion) -> None:
    if isinstance(row, Schedule):
        checked_input(Run(mode=subject.kind, version=version), input_of(row))
    elif row.workflow and isinstance(row.input, dict):
        # A template's values come from each delivery, but a field that it lacks is missing from all of them.
        schema = version.spec["input_schema"]
        for name in schema.get("required", ()):
            described = schema.get("properties", {}).get(name)
            if name not in row.input and not (isinstance(described, dict) and "default" in described):
                raise Invalid({f"input.{name}": "The template does not give this, and it is required."})
