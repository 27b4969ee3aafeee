"""Compares every sealed record with its leaf, and every log with its checkpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from django.db.models import Exists, OuterRef

from apps.core.db.transactions import repeatable_read
from apps.core.errors import SoitError
from apps.core.scope import in_workspace, unscoped
from apps.ledger.labels import is_erased_form
from apps.ledger.models import Content, Run
from apps.ledger.storage import content
from apps.ledger.storage.files import StorageDown
from apps.observe.models import Leaf, Log, Tombstone, Unsealed
from apps.observe.seal import logs, records, triggers
from apps.observe.seal.merkle import Frontier
from apps.observe.seal.notes import Checkpoint, InvalidNote
from apps.observe.seal.records import Record
from apps.observe.seal.shapes import KINDS

BATCH = 200
#: Further problems are counted, but not listed.
MOST_NAMED = 1000


@dataclass
class Report:
    problems: list[dict[str, str]] = field(default_factory=list)
    problem_count: int = 0
    logs: int = 0
    records: int = 0
    erased: int = 0
    removed: int = 0
    unsealed: int = 0

    def fault(self, what: str, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < MOST_NAMED:
            self.problems.append({"id": what, "problem": problem})


def check_everything(trusted: Sequence[Ed25519PublicKey], kept: Sequence[Checkpoint] = ()) -> Report:
    """Verifies every log, also against checkpoints `kept` elsewhere. Read-only, so safe while SOIT runs."""
    report = Report()
    with unscoped():
        found, report.unsealed = list(Log.objects.order_by("id")), Unsealed.objects.count()
    for origin in sorted({one.origin for one in kept} - {log.origin for log in found}):
        report.fault(origin, "is the log of a kept checkpoint, and is not in this database")
    for log in found:
        with in_workspace(log.workspace_id):
            check_log(report, log.id, trusted, [one for one in kept if one.origin == log.origin])
    with unscoped():
        find_strays(report)
    for trigger in triggers.missing():
        report.fault(trigger.name, "is a trigger that was dropped or disabled. `soit migrate` puts it back")
    return report


def check_log(
    report: Report, log_id: str, trusted: Sequence[Ed25519PublicKey], kept: Sequence[Checkpoint] = ()
) -> None:
    with repeatable_read():
        log = Log.objects.get(id=log_id)
        last = log.leaves.order_by("-index").values_list("index", flat=True).first()
    report.logs += 1
    try:
        own = [Checkpoint.opened(log.checkpoint, trusted)]
    except InvalidNote as error:
        own = []
        report.fault(log.origin, f"has a checkpoint that {error}")
    frontier, sizes = Frontier(), {one.size for one in (*own, *kept)}
    roots, is_intact, expected = {0: frontier.root}, True, 0
    for leaf in _checked_leaves(report, log, -1 if last is None else last):
        if leaf.index != expected:
            report.fault(log.origin, f"has lost its leaves from {expected} to {leaf.index - 1}")
            is_intact = False
        own_hash = logs.hash_of(leaf)
        made, expected = b"".join(frontier.add(own_hash)), leaf.index + 1
        # After one fault, the hashes above it differ for every later leaf.
        if not bytes(leaf.hashes).startswith(own_hash) or (is_intact and bytes(leaf.hashes) != made):
            report.fault(leaf.id, "has a leaf that was edited")
            is_intact = False
        if frontier.size in sizes:
            roots[frontier.size] = frontier.root
    if own and own != [Checkpoint(log.origin, frontier.size, frontier.root)]:
        report.fault(
            log.origin, f"has {frontier.size} leaves, which do not match its checkpoint of {own[0].size}"
        )
    for one in kept:
        if one.size > frontier.size:
            report.fault(
                log.origin, f"was cut short: it has {frontier.size} leaves, and a kept checkpoint {one.size}"
            )
        elif roots[one.size] != one.root:
            report.fault(
                log.origin, f"was rewritten: its first {one.size} leaves are not a kept checkpoint's"
            )


def find_strays(report: Report) -> None:
    """Reports the rows that are neither sealed nor queued for sealing."""
    known = [
        Exists(table.objects.filter(id=OuterRef("id"), workspace_id=OuterRef("workspace_id")))
        for table in (Leaf, Unsealed)
    ]
    for kind, shape in KINDS.items():
        rows = shape.model.objects.exclude(ended_at=None) if kind == "run" else shape.model.objects.all()
        for record_id in rows.filter(~known[0], ~known[1]).values_list("id", flat=True)[:MOST_NAMED]:
            report.fault(
                record_id, "is not in the log: it was added behind the sealer's back, or its leaf is gone"
            )


def difference(leaf: Leaf, record: Record) -> str:
    """Describes how a record differs from its leaf, ignoring content. Empty if they match."""
    if record.digest == leaf.digest:
        return ""
    if not record.is_decrypted:
        return "has content that cannot be decrypted"
    if record.parts == leaf.parts:
        return "was edited"
    how = "was added to" if record.parts > leaf.parts else "had rows removed"
    return f"{how}: it was sealed with {leaf.parts} rows, and has {record.parts}"


def content_difference(leaf: Leaf, record: Record) -> str:
    return _texts_difference(leaf, record) or _labels_difference(leaf, record)


def _labels_difference(leaf: Leaf, record: Record) -> str:
    if leaf.labels_erased_by:
        left = (value for row in record.labels.values() for value in row.values())
        return "" if all(map(is_erased_form, left)) else "has labels or error texts again, after its erasure"
    if not record.has_decrypted_labels:
        return "has content that cannot be decrypted" if leaf.labels_digest else ""
    if (record.labels_digest(leaf.labels_salt) if record.labels else "") == leaf.labels_digest:
        return ""
    return "was edited: its labels or error texts are not those that were sealed"


def _texts_difference(leaf: Leaf, record: Record) -> str:
    if leaf.erased_by:
        return "has content again, after its erasure" if record.texts else ""
    if not leaf.content_digest or record.content_digest == leaf.content_digest:
        return ""
    return "had its content edited or removed" if record.content else "has content that cannot be decrypted"


def _checked_leaves(report: Report, log: Log, last: int) -> Iterator[Leaf]:
    after = -1
    while after < last:
        # Read in one snapshot, because retention may be changing a record and its leaf together.
        with repeatable_read():
            leaves = list(log.leaves.filter(index__gt=after, index__lte=last).order_by("index")[:BATCH])
            lost = _check_records(report, leaves)
        # Files are not part of the snapshot, and may have been erased since, so read the leaves again.
        for leaf in Leaf.objects.filter(id__in=lost, erased_by="", removed_by=""):
            report.fault(leaf.id, "has stored content that is gone or was changed")
        yield from leaves
        after = leaves[-1].index if leaves else last


def _check_records(report: Report, leaves: list[Leaf]) -> set[str]:
    """Reports faulty records, and returns the ids of those whose only fault is lost stored content."""
    found = records.load([leaf.id for leaf in leaves])
    tombstoned = _tombstoned_ids(
        {one for leaf in leaves for one in (leaf.erased_by, leaf.labels_erased_by, leaf.removed_by) if one}
    )
    lost = _with_lost_content(
        [found[leaf.id] for leaf in leaves if leaf.id in found and leaf.content_digest and not leaf.erased_by]
    )
    for leaf in leaves:
        report.records += 1
        if (record := found.get(leaf.id)) is None:
            is_tombstoned = leaf.id in tombstoned.get((leaf.removed_by, Tombstone.Taken.RECORDS), ())
            report.removed += is_tombstoned
            problem = "" if is_tombstoned else "was removed"
        elif leaf.erased_by and leaf.id not in tombstoned.get((leaf.erased_by, Tombstone.Taken.CONTENT), ()):
            problem = "had its content removed, and no tombstone says so"
        elif leaf.labels_erased_by and leaf.id not in tombstoned.get(
            (leaf.labels_erased_by, Tombstone.Taken.LABELS), ()
        ):
            problem = "had its labels removed, and no tombstone says so"
        else:
            report.erased += bool(leaf.erased_by)
            problem = difference(leaf, record) or content_difference(leaf, record)
        if problem:
            report.fault(leaf.id, problem)
            lost.discard(leaf.id)
    return lost


def _tombstoned_ids(tombstone_ids: set[str]) -> dict[tuple[str, str], set[str]]:
    """Returns the record ids that each sealed tombstone lists, keyed by its id and its `taken`."""
    sealed = dict(Leaf.objects.filter(id__in=tombstone_ids).values_list("id", "digest"))
    return {
        (one, tombstone["taken"]): set(tombstone["record_ids"])
        for one, record in records.load(tombstone_ids).items()
        if sealed.get(one) == record.digest and (tombstone := record.body.get("tombstone"))
    }


def _with_lost_content(whole: list[Record]) -> set[str]:
    """Returns the ids of the records whose stored content is missing or does not match its digest."""
    runs = Run.objects.in_bulk({record.run_id for record in whole})
    stored = {(run.id, row.digest) for run in runs.values() for row in content.in_summaries(run)}
    for row in Content.objects.filter(run_id__in=list(runs)).select_related("artifact").iterator(BATCH):
        try:
            content.read(runs[row.run_id], row)
        except StorageDown:
            raise
        except SoitError:
            continue
        stored.add((row.run_id, row.digest))
    return {
        record.id
        for record in whole
        if any((record.run_id, digest) not in stored for digest in _digests_in(record))
    }


def _digests_in(record: Record) -> Iterator[str]:
    parts = (row for part in ("steps", "approvals", "questions") for row in record.body.get(part, ()))
    for row in (record.body[record.kind], *parts):
        names = ("input_digest", "output_digest", "pinned_digest", "digest", "answer_digest")
        yield from filter(None, map(row.get, names))
