"""A bundle's HTML report. It is rendered from the sealed records, so that it agrees with them."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC
from decimal import Decimal
from typing import Any

from django.template.loader import render_to_string
from django.utils import timezone

from apps.core.data import money
from apps.core.data.redaction import redact
from apps.ledger.models import Run
from apps.ledger.storage.content import Contents
from apps.observe.models import Log
from apps.observe.runs import records as ledger_records
from apps.observe.runs.contents import Reader, pinned_digest_of
from apps.observe.runs.evidence import evidence_of
from apps.observe.runs.gates import verdicts
from apps.observe.seal.records import Record

_RUNS_PLACEHOLDER = "<!-- runs -->"


def frame(
    manifest: dict[str, Any], log: Log, count: int, revisions: list[dict[str, Any]]
) -> tuple[bytes, bytes]:
    """Renders the parts of the report that come before and after the runs."""
    context = {**manifest, "log": log, "count": count, "revisions": revisions}
    head, _, tail = rendered("evidence/report.html", context).partition(_RUNS_PLACEHOLDER.encode())
    return head, tail


def sections(runs: Sequence[Record], beside: Mapping[str, list[Record]], erased: Collection[str]) -> bytes:
    rows = list(Run.objects.filter(id__in=[run.id for run in runs]).select_related("version"))
    evidence = {record.run.id: evidence_of(record) for record in ledger_records.load(rows)}
    reader = Reader(Contents(rows, list(map(pinned_digest_of, rows))), opens_artifacts=True)
    attached = {run.id: redact(reader.attachments(run)) for run in rows}
    return b"".join(
        rendered(
            "evidence/run.html",
            {
                **_run_context(run, beside.get(run.id, [])),
                "evidence": evidence[run.id],
                "attachments": attached[run.id],
                "is_erased": run.id in erased,
            },
        )
        for run in runs
    )


def _run_context(run: Record, beside: list[Record]) -> dict[str, Any]:
    body, amounts = run.body, [cost["amount"] for cost in run.body["costs"]]

    def whole(row: dict[str, Any]) -> dict[str, Any]:
        return {**row, **run.texts.get(row["id"], {}), **run.labels.get(row["id"], {})}

    calls = {call["step_id"]: whole(call) for call in body["tool_calls"]}
    votes = list(map(whole, body["votes"]))
    later = [{**one.body[one.kind], **one.texts.get(one.id, {}), "kind": one.kind} for one in beside]
    return {
        "run": whole(body["run"]),
        "version": body["version"],
        "cost": None if None in amounts else money.as_text(sum(map(Decimal, amounts), Decimal(0))),
        "costs": body["costs"],
        "steps": [
            {
                **step,
                "call": calls.get(step["id"]),
                "gates": verdicts(step["decisions"], was_sent=bool(step["attempts"]), has_ended=True),
            }
            for step in map(whole, body["steps"])
        ],
        "approvals": [
            {**approval, "votes": [vote for vote in votes if vote["approval_id"] == approval["id"]]}
            for approval in body["approvals"]
        ],
        "later": sorted(later, key=lambda one: one["created_at"]),
    }


def rendered(template: str, context: dict[str, Any]) -> bytes:
    with timezone.override(UTC):
        return render_to_string(template, context).encode(errors="replace")
