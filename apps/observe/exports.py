"""Exports runs, steps, costs and audit events as CSV or JSON Lines, streamed one batch at a time."""

import csv
import io
import json
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers

from apps.audit import search
from apps.audit import services as audit
from apps.core.data.text import storable
from apps.core.drf.filters import PeriodQuery, not_before, within
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import not_found
from apps.core.loop import in_database
from apps.core.scope import in_workspace
from apps.ledger.access import readings
from apps.ledger.labels import is_erased_form
from apps.ledger.models import Run
from apps.observe.runs import listing
from apps.observe.runs.filters import for_the_audit
from apps.observe.seal.shapes import AUDIT_EVENT, COST, RUN, STAMP, STEP, Shape, Values
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still
from apps.tenancy.roles import Action

BATCH = 500
SHAPES = {
    "runs": RUN.with_columns(STAMP.listed),
    "steps": STEP,
    "costs": COST.with_columns(
        " ".join(f"{name}=run__{name}" for name in f"principal key_line end_user {STAMP.listed}".split())
    ),
    "audit": AUDIT_EVENT,
}
CONTENT_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}

# Finds where a spreadsheet could read a formula. Where the list separator is a semicolon or a tab, a cell
# also begins after those, and after a line break, even inside quotes.
_FORMULA = re.compile(
    r"""(^|[;\t\r\n])(?=[^\S\t\r\n]{0,64}+"{0,64}+[=+\-@\uff1d\uff0b\uff0d\uff20]|[\s"]{64})|^(?=[\t\r\n])"""
)


class FormatQuery(Strict):
    format = serializers.ChoiceField(list(CONTENT_TYPES), default="jsonl")


class PartQuery(PeriodQuery):
    run_id = serializers.CharField(required=False)


@dataclass(frozen=True)
class Export:
    actor: Actor
    shape: Shape
    rows: QuerySet[Any]
    format: str

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yields the file, oldest rows first.

        Raises if the reader loses access, so that a partial file does not look complete.
        """
        if self.format == "csv":
            yield as_csv([[*self.shape.columns, *self.shape.texts]])
        after = ""
        while after is not None:
            data, after = await in_database(self._batch, after)
            yield data

    def _batch(self, after: str) -> tuple[bytes, Any]:
        with in_workspace(self.actor.workspace.id):
            require_still(self.actor).require(Action.AUDIT)
            found = self.shape.read(self.rows.filter(id__gt=after).order_by("id")[:BATCH])
            rows = [values | texts for values, texts, _ in found]
            if self.shape.texts:
                run_ids = [row["id" if self.shape.model is Run else "run_id"] for row in rows]
                readings.record_ids(self.actor, run_ids, readings.Via.EXPORT)
        for row in (row for row in rows if is_erased_form(row.get("idempotency_key"))):
            # Its digest would let a reader test a guess at the key.
            row["idempotency_key"] = ""
        data = as_csv(row.values() for row in rows) if self.format == "csv" else _as_lines(rows)
        return data, rows[-1]["id"] if len(rows) == BATCH else None


def begin(actor: Actor, name: str, parameters: Mapping[str, str]) -> Export:
    actor.require(Action.AUDIT)
    if (shape := SHAPES.get(name)) is None:
        raise not_found("export", name)
    filters = {key: value for key, value in parameters.items() if key != "format"}
    chosen = validated(FormatQuery, {"format": parameters.get("format")})["format"]
    rows: QuerySet[Any]
    if name == "runs":
        rows = listing.to_export(actor, filters)
    elif name == "audit":
        rows = search.search(validated(search.EventQuery, filters))
    else:
        query = validated(PartQuery, filters)
        rows = shape.model.objects.filter(within(query), not_before(query, shape.model.id_prefix))
        rows = rows.filter(run_id=query["run_id"]) if "run_id" in query else rows
    audit.record(
        actor, f"export.{name}", actor.workspace, {"format": chosen, "filters": for_the_audit(filters)}
    )
    return Export(actor, shape, rows, chosen)


def as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\1'", storable(text))


def _as_lines(rows: list[Values]) -> bytes:
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()
