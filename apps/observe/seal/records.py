"""Builds records, in the form that is sealed, from the current database rows."""

import hashlib
import hmac
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.utils.functional import cached_property

from apps.core.crypto import keyring
from apps.core.data.canonical import canonical, digest
from apps.ledger.actions.doubts import STATE_AFTER
from apps.ledger.actions.reports import WITHOUT_AN_OUTCOME
from apps.ledger.models import Report, Resolution, SubjectVersion, ToolCall
from apps.ledger.statuses import Status
from apps.observe.models import Leaf
from apps.observe.seal.shapes import KINDS, LATE_RECORDS, PARTS, STAMP, VERSION, Shape, Values

T = TypeVar("T")

#: The most ids in one query.
AT_ONCE = 500

_KIND_OF = {shape.model.id_prefix: kind for kind, shape in KINDS.items()}


@dataclass
class Record:
    id: str
    kind: str
    body: dict[str, Any]
    #: The erasable texts, by row id. Rows without any are left out.
    texts: dict[str, Values] = field(default_factory=dict)
    #: The id of the run, for a run's record or for one of its `LATE_RECORDS`.
    run_id: str = ""
    sealed_salt: bytes = b""
    is_erased: bool = False
    version: int = VERSION
    #: From version 2, a run's labels by row id, which `body` then lacks. Rows without any are left out.
    labels: dict[str, Values] = field(default_factory=dict)
    #: False if no key decrypts some part of `body`, or of `labels`.
    is_decrypted: bool = True
    has_decrypted_labels: bool = True

    @cached_property
    def data(self) -> bytes:
        return canonical({"schema": self.version, "kind": self.kind, **self.body})

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def parts(self) -> int:
        return 1 + sum(len(self.body.get(part, ())) for part in PARTS)

    @cached_property
    def content(self) -> bytes | None:
        """The erasable texts, with a salt that is erased together with them.

        None if the record has no run, or if the salt cannot be decrypted.
        """
        if not self.run_id:
            return None
        try:
            salt = b"" if self.is_erased else keyring.decrypt(self.sealed_salt, owner=self.run_id)
        except keyring.Undecryptable:
            return None
        own = hmac.new(salt, f"seal {self.id}".encode(), "sha256").hexdigest()
        return canonical({"salt": own, "texts": self.texts})

    @property
    def content_digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest() if self.content else ""

    def labels_with(self, salt: str) -> bytes:
        return canonical({"salt": salt, "labels": self.labels})

    def labels_digest(self, salt: str) -> str:
        return hashlib.sha256(self.labels_with(salt)).hexdigest()

    def take_row(self, shape: Shape, values: Values, texts: Values) -> None:
        """Notes a row's erasable texts and, from version 2, moves its labels out of `values`."""
        if any(texts.values()):
            self.texts[values["id"]] = texts
        for name, column in shape.encrypted.items():
            value = values[name]
            if self.kind != "run" or self.version == 1:
                self.is_decrypted &= column.is_decrypted(value)
                continue
            self.has_decrypted_labels &= column.is_decrypted(value)
            values[name] = column.without_content(value)
            if values[name] != value:
                self.labels.setdefault(values["id"], {})[name] = value


def kind_of(record_id: str) -> str:
    return _KIND_OF.get(record_id.partition("_")[0], "")


def load(ids: Collection[str]) -> dict[str, Record]:
    """Returns records by id, leaving out any that do not exist."""
    by_kind = defaultdict(list)
    for record_id in ids:
        by_kind[kind_of(record_id)].append(record_id)
    return {
        record.id: record
        for kind in KINDS
        for batch in in_batches(by_kind[kind])
        for record in (_runs(batch) if kind == "run" else _rows(kind, batch))
    }


def in_batches(ids: list[T]) -> Iterator[list[T]]:
    return (ids[start : start + AT_ONCE] for start in range(0, len(ids), AT_ONCE))


def late_record_ids(run_ids: Any) -> dict[str, str]:
    """Maps the ids of these runs' `LATE_RECORDS` rows to their run's id."""
    return {
        row_id: run_id
        for shape in LATE_RECORDS.values()
        for row_id, run_id in shape.model.objects.filter(**{f"{shape.to_run}__in": run_ids}).values_list(
            "id", shape.to_run
        )
    }


def _rows(kind: str, ids: list[str]) -> Iterator[Record]:
    shape = KINDS[kind]
    through = "" if kind == "run" else f"{shape.to_run}__"
    has_a_run = kind == "run" or kind in LATE_RECORDS
    also = [f"{through}{column}" for column in ("id", "sealed_salt", "erased_at")] if has_a_run else []
    versions = dict(Leaf.objects.filter(id__among=ids).values_list("id", "version"))
    for values, texts, of_run in shape.read(shape.model.objects.filter(id__among=ids), also):
        record = Record(values["id"], kind, {kind: values}, version=versions.get(values["id"], VERSION))
        record.take_row(shape, values, texts)
        if of_run:
            record.run_id, record.sealed_salt, record.is_erased = of_run[0], bytes(of_run[1]), bool(of_run[2])
        yield record


def _runs(ids: list[str]) -> list[Record]:
    records = {record.id: record for record in _rows("run", ids)}
    versions = _versions({record.body["run"]["subject_version_id"] for record in records.values()} - {None})
    for record in records.values():
        record.body |= {part: [] for part in PARTS}
        record.body["version"] = versions.get(record.body["run"]["subject_version_id"])
    stamped = [record.id for record in records.values() if record.version >= 3]
    for values, _, _ in STAMP.read(STAMP.model.objects.filter(id__among=stamped)):
        records[values["id"]].body["stamp"] = values
    for part, shape in PARTS.items():
        rows = shape.model.objects.filter(**{f"{shape.to_run}__among": list(records)})
        # Sorted here, since databases collate differently.
        for values, texts, (run_id,) in sorted(
            shape.read(rows, [shape.to_run]), key=lambda row: row[0]["id"]
        ):
            records[run_id].body[part].append(values)
            records[run_id].take_row(shape, values, texts)
    for record in records.values():
        _restore_in_doubt_status(record.body)
    _restore_handed_over_status([record.body for record in records.values()])
    return list(records.values())


def _versions(ids: Collection[str]) -> dict[str, Values]:
    """Describes versions by id.

    The digest is recomputed, so that an edited spec shows in each of its runs.
    """
    rows = SubjectVersion.objects.filter(id__in=ids).values_list("id", "number", "spec") if ids else ()
    return {one: {"id": one, "number": number, "digest": digest(spec)} for one, number, spec in rows}


def _restore_in_doubt_status(body: dict[str, Any]) -> None:
    """Puts calls that were in doubt when the run ended back in that state, in the record only.

    Their later resolutions are sealed as separate records.
    """
    paused = {step["id"] for step in body["steps"] if step["status"] == Status.PAUSED}
    for call in (call for call in body["tool_calls"] if call["step_id"] in paused):
        answer = Resolution.objects.filter(tool_call_id=call["id"], attempt=call["attempt_count"]).first()
        if answer is not None and STATE_AFTER.get(answer.outcome) == call["status"]:
            call["status"] = ToolCall.State.IN_DOUBT.value


def _restore_handed_over_status(bodies: list[dict[str, Any]]) -> None:
    """Gives a call that a client was to run the status `sent`, in the record only.

    What became of it is sealed separately. A status that no such record bears out shows as a change.
    """
    steps = {step["id"] for body in bodies for step in body["steps"] if _was_handed_over(step)}
    if not (calls := [call for body in bodies for call in body["tool_calls"] if call["step_id"] in steps]):
        return
    of_these = {
        "tool_call__among": [call["id"] for call in calls if call["status"] not in WITHOUT_AN_OUTCOME]
    }
    resolved = Resolution.objects.filter(**of_these).values_list("tool_call_id", "outcome")
    known = dict(Report.objects.filter(**of_these).values_list("tool_call_id", "status"))
    known |= {call_id: STATE_AFTER[outcome] for call_id, outcome in resolved}
    for call in calls:
        if call["status"] in (*WITHOUT_AN_OUTCOME, known.get(call["id"])):
            call["status"] = ToolCall.State.SENT.value


def _was_handed_over(step: Values) -> bool:
    return step["status"] == Status.SUCCEEDED and "handed_over" in step["decisions"]
