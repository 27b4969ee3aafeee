"""Reads the events that follow a position in a log, in the form in which they are sent."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.audit.models import AuditEvent, Outcome
from apps.core.ids import new_id
from apps.core.scope import in_workspace
from apps.ledger.models import Step
from apps.observe.models import Leaf
from apps.observe.seal.records import AT_ONCE, kind_of
from apps.observe.seal.shapes import AUDIT_EVENT, STEP, Values, moment
from apps.oversight.audit_facts import without_content
from apps.oversight.models import Topic
from apps.oversight.siem.positions import LogHead, Position
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace

Event = dict[str, Any]

#: The most in one request. Datadog takes 1,000.
MOST_EVENTS = 500
#: Larger details are left out. By default, Splunk cuts a line at 10,000 bytes.
MOST_DETAIL_BYTES = 8000

_TEXTS = [
    "actor",
    "actor_id",
    "api_key_id",
    "object_id",
    "object_name",
    "run_id",
    "request_id",
    "address",
    "user_agent",
]
#: What is left of an event as a last resort. Nobody but SOIT chooses any of these.
_BARE = (
    *("id", "type", "time", "action", "outcome"),
    *("workspace_id", "actor_id", "api_key_id", "object_id", "run_id"),
)
_OF_A_STEP = {
    "object_id": "id",
    "object_name": "target",
    "run_id": "run_id",
    "actor": "run__principal",
    "actor_id": "run__principal_id",
    "api_key_id": "run__api_key_id",
    "request_id": "run__request_id",
}


@dataclass(frozen=True)
class Page:
    #: Each with the position that follows it.
    events: list[tuple[Event, Position]]
    #: The position once all are sent, which is also past the leaves that gave no event.
    end: Position


def read(log: LogHead, start: Position, topics: Collection[str]) -> Page:
    stop = min(log.size, start.leaf + AT_ONCE)
    with in_workspace(log.workspace_id):
        events = list(islice(_between(log, start, stop, topics), MOST_EVENTS + 1))
    if len(events) > MOST_EVENTS:
        return Page(events[:MOST_EVENTS], events[MOST_EVENTS - 1][1])
    return Page(events, Position(stop))


def for_a_test(actor: Actor) -> Event:
    facts = {"id": new_id("tst"), "time": moment(timezone.now()), "actor": actor.email}
    return _event(_place_of(actor.workspace), type="test", action="siem_stream.test", **facts)


def without_details(event: Event) -> Event:
    return {**event, "details": {"omitted": True}}


def shorter_forms(event: Event) -> list[Event]:
    """What to offer a receiver that refuses the event, with the fullest first."""
    bare = without_details({name: value if name in _BARE else "" for name, value in event.items()})
    return [without_details(event), bare] if event["details"] else [bare]


def _between(
    log: LogHead, start: Position, stop: int, topics: Collection[str]
) -> Iterator[tuple[Event, Position]]:
    place = _place_of(Workspace.objects.select_related("tenant").get(id=log.workspace_id))
    rows = Leaf.objects.filter(log_id=log.id, index__gte=start.leaf, index__lt=stop).order_by("index")
    leaves, ids = list(rows.values_list("index", "id")), defaultdict(list)
    for _, record_id in leaves:
        ids[kind_of(record_id)].append(record_id)
    audited = _audit_events(ids["audit_event"] if Topic.AUDIT in topics else [])
    steps = _steps_by_run(ids["run"] if Topic.FINDINGS in topics else [])
    for index, record_id in leaves:
        if record_id in audited:
            yield _of_audit(place, audited[record_id]), Position(index + 1)
        elif kind_of(record_id) == "run":
            after = start.after if index == start.leaf else ""
            for step in _steps_after(record_id, after) if steps is None else steps.get(record_id, ()):
                found = _of_findings(place, step)
                yield from ((one, Position(index, one["id"])) for one in found if one["id"] > after)


def _audit_events(ids: list[str]) -> dict[str, Values]:
    return {values["id"]: values for values, _, _ in AUDIT_EVENT.read(AuditEvent.objects.filter(id__in=ids))}


def _with_findings() -> Any:
    steps = Step.objects.exclude(findings=[]).annotate(time=Coalesce("ended_at", "created_at"))
    return steps.values("findings", "time", *_OF_A_STEP.values())


def _steps_by_run(run_ids: list[str]) -> dict[str, list[Values]] | None:
    """Reads them in one query. Returns None if there are too many for that."""
    steps, by_run = list(_with_findings().filter(run_id__in=run_ids)[: 4 * MOST_EVENTS]), defaultdict(list)
    for step in sorted(steps, key=lambda step: step["id"]):
        by_run[step["run_id"]].append(step)
    return by_run if len(steps) < 4 * MOST_EVENTS else None


def _steps_after(run_id: str, finding_id: str) -> list[Values]:
    """Enough to fill a page and to show that more follows, even if the first has been sent in full."""
    steps = _with_findings().filter(run_id=run_id, id__gte=finding_id.partition(".")[0])
    return list(steps.order_by("id")[: MOST_EVENTS + 2])


def _of_audit(place: Values, values: Values) -> Event:
    facts = without_content(values)
    event = _event(place, type="audit", time=facts.pop("created_at"), **facts)
    return event if len(json.dumps(event["details"])) <= MOST_DETAIL_BYTES else without_details(event)


def _of_findings(place: Values, step: Values) -> list[Event]:
    facts = {name: step[column] for name, column in _OF_A_STEP.items()}
    facts["object_name"] = STEP.field("target").without_content(step["target"])
    events = (
        _event(
            place,
            id=f"{step['id']}.{found['direction']}.{found['kind']}",
            type="finding",
            time=moment(step["time"]),
            action="safety.finding",
            outcome=(Outcome.DENIED if found["action"] == "block" else Outcome.SUCCEEDED).value,
            details=found,
            **facts,
        )
        for found in step["findings"]
    )
    return sorted(events, key=lambda event: event["id"])


def _place_of(workspace: Workspace) -> Values:
    return {"tenant": workspace.tenant.name, "workspace": workspace.name, "workspace_id": workspace.id}


def _event(place: Values, **facts: Any) -> Event:
    """Every event has the same fields, in the same order."""
    first = {**dict.fromkeys(["id", "type", "time", "action"]), "outcome": Outcome.SUCCEEDED.value}
    return {**first, **place, **dict.fromkeys(_TEXTS, ""), "details": {}, **facts}
