"""Writes an evidence bundle for runs that have ended."""

import json
import shutil
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from hashlib import file_digest, sha256
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from django.utils import timezone

from apps.audit import services as audit
from apps.audit.models import AuditEvent
from apps.core.crypto.scratch import scratch_file
from apps.core.data.canonical import canonical
from apps.core.data.text import as_utc
from apps.core.db.transactions import repeatable_read
from apps.core.errors import Code, SoitError
from apps.ledger.access import readings
from apps.ledger.models import Run, SubjectVersion
from apps.observe.bundles import layout, report
from apps.observe.models import Leaf, Log, Unsealed
from apps.observe.runs import listing
from apps.observe.runs.filters import for_the_audit
from apps.observe.seal import keys, logs, notes, records, sealer, verifier
from apps.observe.seal.records import Record, in_batches
from apps.policy import revisions
from apps.policy.models import Revision
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

#: The most runs that filters may select, and the most once their descendants are added.
MOST_ASKED, MOST_RUNS = 1000, 25_000
_RUNS_AT_ONCE = 100


def of_run(actor: Actor, run: Run) -> IO[bytes]:
    actor.require(Action.AUDIT)
    if not run.has_ended:
        raise SoitError(Code.CONFLICT, f"The run is {run.status}. It has a bundle once it has ended.")
    file = _pack(actor, [run.id])
    audit.event(actor, "evidence.exported", run, {"runs": 1}, run_id=run.id).save()
    return file


def of_runs(actor: Actor, filters: Mapping[str, str]) -> IO[bytes]:
    """Writes a bundle of the runs that match the filters, leaving out any that have not ended."""
    actor.require(Action.AUDIT)
    ended = listing.to_export(actor, filters).exclude(ended_at=None).order_by("-id")
    if len(ids := sorted(ended.values_list("id", flat=True)[: MOST_ASKED + 1])) > MOST_ASKED:
        raise _too_many(MOST_ASKED)
    file = _pack(actor, ids)
    audit.record(
        actor, "evidence.exported", actor.workspace, {"runs": len(ids), "filters": for_the_audit(filters)}
    )
    return file


def _too_many(most: int) -> SoitError:
    return SoitError(
        Code.TOO_LARGE, f"That is over {most} runs. Narrow it with `from` and `to`, and take several."
    )


def _pack(actor: Actor, asked: list[str]) -> IO[bytes]:
    run_ids = _with_descendants(asked)
    logs.open_log()
    sealer.seal({*run_ids, *(one for batch in in_batches(run_ids) for one in _related_ids(batch))})
    sealer.seal(
        list(Unsealed.objects.filter(id__in=Revision.objects.values("id")).values_list("id", flat=True))
    )
    file = scratch_file()
    with repeatable_read(), ZipFile(file, "w", ZIP_DEFLATED) as archive, scratch_file() as sections:
        _Bundle(actor, archive, sections).write(asked, run_ids)
    readings.record_ids(actor, run_ids, readings.Via.BUNDLE)
    file.seek(0)
    return file


def _with_descendants(asked: list[str]) -> list[str]:
    found, level = set(asked), asked
    while level:
        below = (
            Run.objects.filter(parent_id__in=batch).values_list("id", flat=True)
            for batch in in_batches(level)
        )
        level = [one for batch in below for one in batch if one not in found]
        found.update(level)
        if len(found) > MOST_RUNS:
            raise _too_many(MOST_RUNS)
    return sorted(found)


def _related_ids(run_ids: list[str]) -> dict[str, str]:
    """Maps the ids of these runs' audit events and `LATE_RECORDS` rows to their run's id."""
    events = AuditEvent.objects.filter(run_id__in=run_ids).values_list("id", "run_id")
    return {**dict(events), **records.late_record_ids(run_ids)}


class _Bundle:
    def __init__(self, actor: Actor, archive: ZipFile, sections: IO[bytes]) -> None:
        self._actor, self._archive, self._sections = actor, archive, sections
        self._logs = Log.objects.in_bulk()
        self._files: dict[str, str] = {}
        self._erased: set[str] = set()
        self._tombstones: set[str] = set()

    def write(self, asked: list[str], run_ids: list[str]) -> None:
        [log] = (log for log in self._logs.values() if log.closed_at is None)
        self._add(layout.CHECKPOINT, log.checkpoint.encode())
        numbers, version_ids = set[int](), set[str]()
        for start in range(0, len(run_ids), _RUNS_AT_ONCE):
            for run in self._add_runs(run_ids[start : start + _RUNS_AT_ONCE]):
                numbers |= layout.revisions_used(run.body)
                version_ids |= {run.body["run"]["subject_version_id"]} - {None}
        self._add_sealed(self._tombstones)
        for version_id, spec in SubjectVersion.objects.filter(id__in=version_ids).values_list("id", "spec"):
            self._add(layout.path(layout.VERSIONS, version_id), canonical(spec))
        workspace = self._actor.workspace
        manifest = {
            "schema": layout.VERSION,
            "workspace_id": workspace.id,
            "workspace": workspace.name,
            "runs": asked,
            "exported_by": self._actor.email,
            "exported_at": as_utc(timezone.now()),
        }
        self._add_report(*report.frame(manifest, log, len(run_ids), self._add_revisions(numbers)))
        signed = json.dumps({**manifest, "files": self._files}, indent=1).encode()
        self._archive.writestr(layout.MANIFEST, signed)
        self._archive.writestr(
            layout.SIGNATURE, notes.sign(layout.statement(signed), log.origin, keys.private())
        )

    def _add_runs(self, ids: list[str]) -> list[Record]:
        runs = self._add_sealed(ids)
        if lacking := set(ids) - runs.keys():
            raise _integrity_error(min(lacking), "is not in the log")
        run_of, related = _related_ids(ids), defaultdict(list)
        # Very recent records that are not sealed yet are left out.
        for record in self._add_sealed(run_of).values():
            related[run_of[record.id]].append(record)
        self._sections.write(report.sections([runs[one] for one in ids], related, self._erased))
        return list(runs.values())

    def _add_revisions(self, numbers: set[int]) -> list[dict[str, Any]]:
        found = self._add_sealed(Revision.objects.filter(number__in=numbers).values_list("id", flat=True))
        shown = {record.body["revision"]["number"]: record.body["revision"] for record in found.values()}
        if 1 in numbers - shown.keys():
            shown[1] = {"number": 1, "document": revisions.find(self._actor.workspace, "1").document}
            self._add(layout.FIRST_POLICY, canonical(shown[1]))
        if lacking := numbers - shown.keys():
            raise _integrity_error(f"Revision {min(lacking)} of the policy", "is gone, or is not in the log")
        return [shown[number] for number in sorted(shown)]

    def _add_sealed(self, ids: Collection[str]) -> dict[str, Record]:
        added = {}
        for batch in in_batches(sorted(ids)):
            leaves = list(Leaf.objects.filter(id__in=batch).order_by("id"))
            found = records.load([leaf.id for leaf in leaves])
            for log_id in {leaf.log_id for leaf in leaves}:
                self._add_proofs(self._logs[log_id], [leaf for leaf in leaves if leaf.log_id == log_id])
            for leaf in leaves:
                added[leaf.id] = self._add_record(leaf, found.get(leaf.id))
        return added

    def _add_record(self, leaf: Leaf, record: Record | None) -> Record:
        if record is None:
            raise _integrity_error(leaf.id, "has been removed")
        if problem := verifier.difference(leaf, record) or verifier.content_difference(leaf, record):
            raise _integrity_error(leaf.id, problem)
        self._add(layout.path(layout.RECORDS, leaf.id), record.data)
        if leaf.erased_by:
            self._erased.add(leaf.id)
            self._tombstones.add(leaf.erased_by)
        elif leaf.content_digest and record.content:
            self._add(layout.path(layout.CONTENT, leaf.id), record.content)
        else:
            # The report shows only what the seal covers.
            record.texts = {}
        if leaf.labels_erased_by:
            self._tombstones.add(leaf.labels_erased_by)
            # Of what an erasure leaves, only the pseudonym means anything to a reader.
            record.labels = {leaf.id: {"end_user": record.labels.get(leaf.id, {}).get("end_user", "")}}
        elif leaf.labels_digest:
            self._add(layout.path(layout.LABELS, leaf.id), record.labels_with(leaf.labels_salt))
        else:
            record.labels = {}
        return record

    def _add_proofs(self, log: Log, leaves: Sequence[Leaf]) -> None:
        checkpoint = f"checkpoints/{log.id}.txt" if log.closed_at else layout.CHECKPOINT
        if checkpoint not in self._files:
            self._add(checkpoint, log.checkpoint.encode())
        proofs = logs.proofs(log, [leaf.index for leaf in leaves])
        for leaf in leaves:
            hashes = [b64encode(one).decode() for one in proofs[leaf.index]]
            proof = {
                "entry": logs.entry_of(leaf),
                "index": leaf.index,
                "checkpoint": checkpoint,
                "hashes": hashes,
            }
            self._add(layout.path(layout.PROOFS, leaf.id), json.dumps(proof, indent=1).encode())

    def _add_report(self, head: bytes, tail: bytes) -> None:
        with scratch_file() as whole, self._archive.open(layout.REPORT, "w", force_zip64=True) as packed:
            whole.write(head)
            self._sections.seek(0)
            shutil.copyfileobj(self._sections, whole)
            whole.write(tail)
            whole.seek(0)
            self._files[layout.REPORT] = file_digest(whole, "sha256").hexdigest()
            whole.seek(0)
            shutil.copyfileobj(whole, packed)

    def _add(self, name: str, data: bytes) -> None:
        self._archive.writestr(name, data)
        self._files[name] = sha256(data).hexdigest()


def _integrity_error(what: str, problem: str) -> SoitError:
    message = f"{what} {problem}, so no bundle is signed for it. The operator can run `soit verify --ledger`."
    return SoitError(Code.CONFLICT, message)
