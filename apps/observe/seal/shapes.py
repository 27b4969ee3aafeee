"""The columns of each sealed and exported row.

Stored seals depend on these lists, on how values are encoded, and on which parts of them are encrypted. None
of that may change without a new version.

In version 1, a run's record has its *labels*: what its encrypted columns hold, such as its end user and its
error texts. Version 2 has the same columns with those parts empty, and seals the labels under a digest of
their own, so that they can be erased. Version 3 adds the run's `STAMP`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django.db import models
from django.utils.functional import cached_property

from apps.approvals.models import Approval, Vote
from apps.audit.models import AuditEvent
from apps.core.crypto.fields import Encrypted, EncryptedJSON, SearchableLabels, Undecrypted
from apps.core.data import money
from apps.core.models import JSONText
from apps.knowledge.models import Citation
from apps.ledger.models import (
    CostEntry,
    DeliveredAnswer,
    Feedback,
    LateAnswer,
    Question,
    Report,
    Resolution,
    Run,
    RunEvent,
    Step,
    ToolCall,
)
from apps.observe.models import Tombstone
from apps.policy.models import Revision

#: The version in which new records are sealed.
VERSION = 3

Values = dict[str, Any]


def moment(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def plain(value: Any) -> Any:
    """Normalises a JSON value. PostgreSQL reformats numbers, so whole floats always become integers."""
    if isinstance(value, Undecrypted):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(Decimal(repr(value))) if isinstance(value, float) and value.is_integer() else value


_ENCODERS: dict[type, Callable[[Any], Any]] = {
    models.DateTimeField: moment,
    models.DecimalField: money.as_text,
    models.JSONField: plain,
    JSONText: plain,
    EncryptedJSON: plain,
    SearchableLabels: plain,
}


@dataclass(frozen=True)
class Shape:
    """Which columns of a model are sealed and exported, and which texts can be erased."""

    model: Any
    #: The columns, separated by spaces. `name=column` gives a column another name.
    listed: str
    #: The ORM lookup from the model to its run.
    to_run: str = "run"
    #: The columns that erasure blanks, in the same format as `listed`.
    erasable: str = ""

    @cached_property
    def columns(self) -> dict[str, str]:
        return _named(f"id created_at {self.listed}")

    @cached_property
    def texts(self) -> dict[str, str]:
        return _named(self.erasable)

    @cached_property
    def encrypted(self) -> dict[str, Encrypted]:
        """The sealed columns that hold content, by name."""
        return {name: field for name in self.columns if isinstance(field := self.field(name), Encrypted)}

    def field(self, name: str) -> Any:
        *relations, column = {**self.columns, **self.texts}[name].split("__")
        model = self.model
        for relation in relations:
            model = model._meta.get_field(relation).related_model
        return model._meta.get_field(column)

    def with_columns(self, more: str) -> "Shape":
        return replace(self, listed=f"{self.listed} {more}")

    def read(self, rows: Any, also: Sequence[str] = ()) -> Iterator[tuple[Values, Values, Sequence[Any]]]:
        """Yields each row's sealed values, its erasable texts, and the extra columns named in `also`."""
        names, texts = list(self.columns), list(self.texts)
        encoders = [(name, encode) for name in names if (encode := _ENCODERS.get(type(self.field(name))))]
        for row in rows.values_list(*self.columns.values(), *self.texts.values(), *map(models.F, also)):
            values = dict(zip(names, row, strict=False))
            for name, encode in encoders:
                if values[name] is not None:
                    values[name] = encode(values[name])
            yield values, dict(zip(texts, row[len(names) :], strict=False)), row[len(names) + len(texts) :]


def _named(listed: str) -> dict[str, str]:
    return {one.partition("=")[0]: one.rpartition("=")[2] for one in listed.split()}


_WORK = "status request_hash input_digest output_digest error_code error_message ended_at"
_SUMMARIES = "input=input_summary output=output_summary"

RUN = Shape(
    Run,
    f"""workspace_id tenant_id mode name {_WORK} subject_id subject_version_id=version_id thread_id
    conversation_id parent_run_id=parent_id root_run_id=root_id source_run_id=source_id origin from_step
    diverged_at depth lineage untrusted began_untrusted attempt_no sandbox principal_id principal api_key_id
    key_line end_user metadata source=door trace_id request_id idempotency_key pinned_digest event_count
    deadline_at""",
    erasable=_SUMMARIES,
)
#: What a run's costs are charged to, apart from what `RUN` has.
STAMP = Shape(Run, "cost_center groups tags", "id")
STEP = Shape(
    Step,
    f"""run_id key type target {_WORK} child_run_id=child_id source_step_id=source_id decisions refused_at
    uses_secrets attempts findings""",
    erasable=_SUMMARIES,
)
COST = Shape(
    CostEntry,
    "run_id step_id attempt source source_kind billing_basis amount currency estimated quantities price",
)
TOOL_CALL = Shape(
    ToolCall, "step_id tool effect status idempotency_key request_hash attempt_count outbound_started_at"
)
VOTE = Shape(Vote, "approval_id user_id email approves rules", "approval__run", "note")
AUDIT_EVENT = Shape(
    AuditEvent,
    """workspace_id action outcome actor actor_id api_key_id object_id object_name run_id details request_id
    address user_agent""",
)

#: The rows that are sealed as part of their run's record.
PARTS = {
    "steps": STEP,
    "tool_calls": TOOL_CALL,
    "approvals": Shape(
        Approval,
        """step_id target digest arguments_hash definition_digest requirements revision state expires_at
        used_at""",
    ),
    "votes": VOTE,
    "questions": Shape(Question, "step_id attempt digest answer_digest answered_by", "step__run"),
    "costs": COST,
    "citations": Shape(Citation, "rank document_id chunk_id page"),
    "events": Shape(RunEvent, "number type step_id data"),
}
#: Rows that may be added after their run has ended, and so are sealed as records of their own.
LATE_RECORDS = {
    "resolution": Shape(
        Resolution, "tool_call_id attempt digest outcome resolved_by", "tool_call__run", "note"
    ),
    "late_answer": Shape(LateAnswer, "tool_call_id attempt digest ending", "tool_call__run"),
    "report": Shape(
        Report, "tool_call_id attempt digest status request_run_id part position", "tool_call__run"
    ),
    "delivered_answer": Shape(DeliveredAnswer, "run_id digest"),
    "feedback": Shape(Feedback, "run_id rating author_id author", "run", "comment"),
}
#: Every kind of sealed record. The prefix of a leaf's id identifies its kind.
KINDS = {
    "run": RUN,
    "audit_event": AUDIT_EVENT,
    **LATE_RECORDS,
    "revision": Shape(Revision, "workspace_id number author document"),
    "tombstone": Shape(Tombstone, "workspace_id taken reason record_ids"),
}
