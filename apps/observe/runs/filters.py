"""Narrows a list of runs by its query string."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import CharField, Exists, F, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce
from django.db.models.lookups import In
from rest_framework import serializers

from apps.core.data.redaction import REDACTED
from apps.core.data.refs import INVENTED_TOOL
from apps.core.drf.filters import PeriodQuery, not_before, within
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.core.http.request_context import Source
from apps.ledger.actions import feedback
from apps.ledger.actions.options import MAX_METADATA_KEYS
from apps.ledger.decisions import Gate
from apps.ledger.models import Origin, Run, Step, Subject, Thread
from apps.ledger.statuses import FAILURES, Status
from apps.observe.costs import stamps
from apps.observe.metrics.run_counts import WAITS_FOR_A_PERSON
from apps.tenancy.cost_centers import UNALLOCATED

_METADATA = "metadata."
_FEW_RUNS = 2000
_CONTENT = ("end_user", "thread_id", "metadata", "q", "object")
COLUMNS = {
    "status": "status",
    "mode": "mode",
    "name": "name",
    "parent_run_id": "parent_id",
    "source_run_id": "source_id",
    "origin": "origin",
    "sandbox": "sandbox",
    "end_user": "end_user",
    "trace_id": "trace_id",
    "request_id": "request_id",
    "source": "door",
}


class RunQuery(PeriodQuery):
    status = serializers.ChoiceField(Status.values, required=False)
    mode = serializers.CharField(required=False)
    name = serializers.CharField(required=False, help_text="An agent's name, or a direct call's ref.")
    subject_id = serializers.CharField(required=False)
    parent_run_id = serializers.CharField(required=False)
    source_run_id = serializers.CharField(required=False)
    origin = serializers.ChoiceField(Origin.values, required=False)
    sandbox = serializers.BooleanField(required=False)
    thread_id = serializers.CharField(required=False)
    end_user = serializers.CharField(required=False)
    trace_id = serializers.CharField(required=False)
    tool = serializers.CharField(
        required=False, help_text="The ref or the name of a tool that the run called."
    )
    model = serializers.CharField(required=False, help_text="The name of a model that the run called.")
    gate = serializers.ChoiceField(
        [*map(str, Gate), "any"], required=False, help_text="One that refused it a call."
    )
    agent = serializers.CharField(required=False)
    workflow = serializers.CharField(required=False)
    with_children = serializers.BooleanField(
        required=False, help_text="With `agent` or `workflow`: also the runs that theirs started."
    )
    source = serializers.ChoiceField([one.value for one in Source], required=False)  # type: ignore[assignment]
    member = serializers.CharField(required=False, help_text="Its principal's address or id.")
    group = serializers.CharField(required=False, help_text="One that its principal was in then.")
    tag = serializers.CharField(required=False)
    cost_center = serializers.CharField(required=False, help_text=f"A name, or {UNALLOCATED}.")
    key_id = serializers.CharField(
        required=False, help_text="A key's name or id, with those that it replaced."
    )
    failed = serializers.BooleanField(required=False, help_text="It failed or expired.")
    waiting = serializers.BooleanField(
        required=False, help_text="It waits for a person itself, and not for a child."
    )
    rating = serializers.ChoiceField([1, -1], required=False)
    min_duration_ms = serializers.IntegerField(required=False, min_value=0, max_value=10**12)
    active_from = serializers.DateTimeField(required=False, help_text="It had not ended by this time.")
    request_id = serializers.CharField(required=False)


def for_the_audit(parameters: Mapping[str, str]) -> dict[str, str]:
    """The filters of a search, without the labels and the free text that it looked for."""
    named = {"metadata" if name.startswith(_METADATA) else name: value for name, value in parameters.items()}
    return {name: REDACTED if name in _CONTENT else value for name, value in named.items()}


def query_in(parameters: Mapping[str, str]) -> dict[str, Any]:
    return validated(
        RunQuery, {name: value for name, value in parameters.items() if not name.startswith(_METADATA)}
    )


def labels_in(parameters: Mapping[str, str]) -> dict[str, str]:
    labels = {
        name.removeprefix(_METADATA): value
        for name, value in parameters.items()
        if name.startswith(_METADATA)
    }
    if len(labels) > MAX_METADATA_KEYS:
        raise Invalid({"metadata": f"A run has at most {MAX_METADATA_KEYS} keys. Filter by fewer."})
    return labels


def narrow(runs: QuerySet[Run], parameters: Mapping[str, str]) -> QuerySet[Run]:
    """Filters runs by the parameters of `RunQuery`, and by any `metadata.KEY` parameters."""
    labels, query = labels_in(parameters), query_in(parameters)
    runs = runs.filter(
        within(query),
        not_before(query, Run.id_prefix),
        **{column: query[name] for name, column in COLUMNS.items() if name in query},
    )
    if (name := query.get("thread_id")) is not None:
        named = list(Thread.objects.filter(name=name).values_list("id", flat=True))
        runs = runs.filter(Q(thread_id__in=named) | Q(conversation_id__in=[name, *named]))
    conditions = [*_by_subject(query), *stamps.conditions(query), *_by_calls(query), *_by_outcome(query)]
    return runs.filter(*conditions, *(Q(metadata__has_label=label) for label in labels.items()))


def _by_subject(query: dict[str, Any]) -> Iterator[Q]:
    """Filters by agent and workflow. Given both, it matches the runs of one that the other started."""
    own = []
    for ids in subjects_named_in(query):
        yield Q(Q(id__in=[]), *(Q(lineage__contains=one) for one in ids), _connector=Q.OR)
        own += ids
    if own and not query.get("with_children"):
        yield _of_subjects(own)
    if "subject_id" in query:
        yield _of_subjects([query["subject_id"]])


def only_subject(query: dict[str, Any]) -> str | None:
    """The id of the one subject that all the matching runs are of, if the filters name one."""
    if "subject_id" in query or query.get("with_children"):
        return query.get("subject_id")
    ids = [one for named in subjects_named_in(query) for one in named]
    return ids[0] if len(ids) == 1 else None


def subjects_named_in(query: dict[str, Any]) -> Iterator[list[str]]:
    """For each of `agent` and `workflow` that the query has, the ids of those with that name."""
    for kind in (kind for kind in ("agent", "workflow") if kind in query):
        yield list(Subject.objects.filter(kind=kind, name=query[kind]).values_list("id", flat=True))


def _of_subjects(ids: list[str]) -> Q:
    """SQLite would sort all of a busy subject's runs to find fifty, so it is kept from using that index."""
    if (
        connection.vendor == "sqlite"
        and Run.objects.filter(subject_id__in=ids).order_by()[_FEW_RUNS:].exists()
    ):
        return Q(In(Coalesce("subject_id", Value(""), output_field=CharField()), ids))
    return Q(subject_id__in=ids)


def _by_calls(query: dict[str, Any]) -> Iterator[Exists]:
    """Filters by the run's calls. With a model or tool, `gate` and the duration apply to a call to it."""
    steps, gate = Step.objects.filter(run=OuterRef("id")), query.get("gate")
    if gate:
        steps = steps.exclude(refused_at="") if gate == "any" else steps.filter(refused_at=gate)
    if "min_duration_ms" in query and query.keys() & {"tool", "model"}:
        steps = steps.filter(_lasted(query["min_duration_ms"]))
    if tool := query.get("tool"):
        is_named = Q(target__in=[tool, INVENTED_TOOL + tool]) | Q(target__endswith=f":{tool}")
        yield Exists(steps.filter(is_named, tool_call__isnull=False))
    if model := query.get("model"):
        yield Exists(steps.filter(target=f"model:{model}"))
    if gate and not (tool or model):
        yield Exists(steps)


def _by_outcome(query: dict[str, Any]) -> Iterator[Q]:
    among = {"failed": Q(status__in=FAILURES), "waiting": WAITS_FOR_A_PERSON}
    yield from (
        condition if query[name] else ~condition for name, condition in among.items() if name in query
    )
    if "rating" in query:
        yield Q(id__in=feedback.latest_ratings().filter(rating=query["rating"]).values("run_id"))
    if "min_duration_ms" in query and not query.keys() & {"tool", "model"}:
        yield _lasted(query["min_duration_ms"])
    if "active_from" in query:
        yield Q(ended_at=None) | Q(ended_at__gte=query["active_from"])


def _lasted(milliseconds: int) -> Q:
    return Q(ended_at__gte=F("created_at") + timedelta(milliseconds=milliseconds))
