"""A tool call as one reader may see it, with what a person needs to resolve it when it is in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import prefetch_related_objects
from django.utils.functional import cached_property

from apps.core.data.redaction import redact
from apps.ledger.access import readings
from apps.ledger.access.withholding import withhold
from apps.ledger.models import LateAnswer, Resolution, Run, ToolCall
from apps.ledger.outcomes import AttemptResult
from apps.ledger.storage.content import Contents
from apps.observe.runs.contents import Reader
from apps.observe.runs.reports import ShownReport, show_reports
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class ShownLateRecord:
    row: Resolution | LateAnswer
    result: Any
    note: str | None


@dataclass
class ShownCall:
    call: ToolCall
    run: Run
    _reader: Reader
    #: What its client said came of it, if the client ran it.
    report: ShownReport | None = None

    def __post_init__(self) -> None:
        if not self.content_visible:
            withhold(self.call, self.call.step, self.run)

    @property
    def content_visible(self) -> bool:
        return self._reader.contents is not None

    @cached_property
    def arguments(self) -> Any:
        return redact(self._reader.side(self.run, self.call.step, "input"))

    @property
    def last_error(self) -> str:
        attempts = self.call.step.attempts
        return str(attempts[-1].get("error", "")) if attempts else ""

    @cached_property
    def resolutions(self) -> list[ShownLateRecord]:
        return self._shown(self.call.resolutions)

    @cached_property
    def late_replies(self) -> list[ShownLateRecord]:
        return self._shown(self.call.lateanswers)

    @property
    def known_result(self) -> Any:
        """For a call that its client ran: what that reported, or else what a person answered for it."""
        return next((one.result for one in (self.report, *self.resolutions) if one is not None), None)

    def _shown(self, rows: Any) -> list[ShownLateRecord]:
        if not self.run.is_run_by_its_client and all(
            attempt.get("outcome") not in (None, AttemptResult.UNKNOWN, AttemptResult.HELD_OPEN)
            for attempt in self.call.step.attempts
        ):
            return []
        return [
            ShownLateRecord(
                row,
                redact(self._reader.value(self.run, row.digest)),
                redact(getattr(row, "note", "")) if self.content_visible else None,
            )
            for row in rows.all()
        ]


def show_calls(actor: Actor, calls: Sequence[ToolCall], *, whole: bool = False) -> list[ShownCall]:
    """Prepares calls for a reader. Large arguments are replaced by their summary unless `whole` is true."""
    prefetch_related_objects(list(calls), "resolutions", "lateanswers")
    opened = set(readings.opened(actor, [call.run for call in calls], readings.Via.TOOL_CALL))
    readable = [call for call in calls if call.run in opened]
    digests = [call.step.input_digest for call in readable] + [
        row.digest for call in readable for rows in (call.resolutions, call.lateanswers) for row in rows.all()
    ]
    contents = Contents([call.run for call in readable], digests)
    reports = show_reports(actor, calls, whole=whole)
    return [
        ShownCall(
            call,
            call.run,
            Reader(contents if call.run in opened else None, whole),
            reports.get(call.id),
        )
        for call in calls
    ]
