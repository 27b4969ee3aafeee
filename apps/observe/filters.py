"""Narrows a list of runs by its query string."""

from collections.abc import Mapping
from typing import Any

from django.db.models import BooleanField, Func, Q, QuerySet
from rest_framework import serializers

from apps.core.errors import Invalid
from apps.core.filters import PeriodQuery, within
from apps.core.serializers import validated
from apps.ledger.models import Origin, Run, ToolCall
from apps.ledger.starting import MAX_METADATA_KEYS
from apps.ledger.statuses import Status

_METADATA = "metadata."
_COLUMNS = {
    "status": "status",
    "mode": "mode",
    "name": "name",
    "subject_id": "subject_id",
    "parent_run_id": "parent_id",
    "source_run_id": "source_id",
    "origin": "origin",
    "sandbox": "sandbox",
    "end_user": "end_user",
    "trace_id": "trace_id",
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


class _HasLabel(Func):
    """Django's own JSON look-ups would read the key `0` as an index, and the value `true` as JSON."""

    output_field = BooleanField()

    def __init__(self, key: str, value: str) -> None:
        super().__init__("metadata")
        self._label = key, value

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        column, _ = compiler.compile(self.get_source_expressions()[0])
        each = "json_each" if connection.vendor == "sqlite" else "jsonb_each_text"
        return f"EXISTS (SELECT 1 FROM {each}({column}) WHERE key = %s AND value = %s)", self._label  # noqa: S608


def narrow(runs: QuerySet[Run], parameters: Mapping[str, str]) -> QuerySet[Run]:
    """Also takes `metadata.KEY`."""
    labels = {
        name.removeprefix(_METADATA): value
        for name, value in parameters.items()
        if name.startswith(_METADATA)
    }
    if len(labels) > MAX_METADATA_KEYS:
        raise Invalid({"metadata": f"A run has at most {MAX_METADATA_KEYS} keys. Filter by fewer."})
    query = validated(
        RunQuery, {name: value for name, value in parameters.items() if not name.startswith(_METADATA)}
    )
    runs = runs.filter(
        within(query), **{column: query[name] for name, column in _COLUMNS.items() if name in query}
    )
    if (name := query.get("thread_id")) is not None:
        runs = runs.filter(Q(thread__name=name) | Q(conversation__name=name))
    if tool := query.get("tool"):
        runs = runs.filter(
            id__in=ToolCall.objects.filter(Q(tool=tool) | Q(tool__endswith=f":{tool}")).values("run_id")
        )
    return runs.filter(*(_HasLabel(key, value) for key, value in labels.items()))
