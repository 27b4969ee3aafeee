"""Reads a workspace's audit events and revisions in batches, and checks each against the seal."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Q

from apps.audit.models import AuditEvent
from apps.core.ids import first_id
from apps.core.models import Row
from apps.core.scope import current_workspace_id, in_workspace
from apps.observe.models import Leaf, Tombstone, Unsealed
from apps.observe.seal import logs, records, verifier
from apps.observe.seal.shapes import Values, moment
from apps.oversight.siem import positions
from apps.tenancy.models import Workspace

#: The most rows that one query looks at, however few of them it wants.
WINDOW = 20_000
#: The most of a period's audit events that are checked although no list has them. Nothing is sent meanwhile.
MOST_UNLISTED_CHECKED = 50_000
MOST_FAULTS_NAMED = 100


@dataclass(frozen=True)
class Period:
    start: datetime
    #: The first moment that is not in it.
    end: datetime

    @property
    def bounds(self) -> tuple[str, str]:
        """As sealed records write times, which sort as text."""
        return moment(self.start), moment(self.end)

    def ids_of(self, model: type[Row]) -> Q:
        """Picks the rows that were made in it by their ids, which their leaves have too."""
        low, high = (first_id(model.id_prefix, time.timestamp()) for time in (self.start, self.end))
        return Q(id__gte=low, id__lt=high)


def retention_has_removed_records() -> bool:
    """Of whatever time."""
    return Tombstone.objects.filter(taken=Tombstone.Taken.RECORDS).exists()


def scoped(workspace_id: str, work: Iterator[None]) -> Iterator[None]:
    """Sets the scope anew for each piece of the work, since each runs in a context of its own."""
    while True:
        with in_workspace(workspace_id):
            if next(work, False) is False:
                return
        yield


class Records:
    """Each generator yields after a bounded amount of work, even if it found nothing."""

    def __init__(self) -> None:
        self.fault_count = 0
        #: The first of the records that do not match the seal, each with `id` and `problem`.
        self.faults: list[dict[str, str]] = []
        #: How many of the period's audit events retention has removed.
        self.removed = 0
        #: How many of the period's audit events no list has, and so were read only to be checked.
        self._unlisted = 0

    @property
    def unchecked(self) -> int:
        return max(self._unlisted - MOST_UNLISTED_CHECKED, 0)

    def audit_events(self, wanted: Q, *, checking: Period | None = None) -> Iterator[list[Values]]:
        """Oldest first. One that was edited, or cannot be decrypted, is a fault and is left out.

        The other events of `checking` are checked too, since an edit may be why one is not wanted.
        """
        ids, after = AuditEvent.objects.order_by("id").values_list("id", flat=True), ""
        newest = ids.last() or ""
        while after < newest:
            last = next(iter(ids.filter(id__gt=after)[WINDOW - 1 : WINDOW]), newest)
            window = ids.filter(id__gt=after, id__lte=last)
            for batch in records.in_batches(list(window.filter(wanted))):
                yield self.checked(batch, only_intact=True)
            unlisted = list(window.filter(checking.ids_of(AuditEvent), ~wanted)) if checking else []
            for batch in records.in_batches(unlisted[: max(MOST_UNLISTED_CHECKED - self._unlisted, 0)]):
                self.checked(batch)
                yield []
            self._unlisted += len(unlisted)
            yield []
            after = last

    def checked(self, ids: list[str], *, only_intact: bool = False) -> list[Values]:
        """The sealed columns of these records, in the same order."""
        # The queue is read first, since a record leaves it in the commit that gives it a leaf.
        queued = set(Unsealed.objects.filter(id__in=ids).values_list("id", flat=True))
        leaves = {leaf.id: leaf for leaf in Leaf.objects.filter(id__in=ids).select_related("log")}
        found, covered = records.load(ids), logs.covered_by_checkpoint(list(leaves.values()))
        for record in list(found.values()):
            if not record.is_decrypted:
                change = "cannot be decrypted"
            else:
                change = verifier.difference(leaves[record.id], record) if record.id in leaves else ""
            is_vouched_for = record.id in covered or record.id in queued
            self.fault(record.id, change or ("" if is_vouched_for else "is not in a signed log"))
            if change and only_intact:
                del found[record.id]
        return [found[one].body[found[one].kind] for one in ids if one in found]

    def look_for_missing(self, model: type[Row], period: Period) -> Iterator[None]:
        """Finds the model's rows of the period that were sealed and are gone."""
        for log in positions.logs_of(Workspace.objects.filter(id=current_workspace_id())):
            gone = Leaf.objects.filter(period.ids_of(model), log_id=log.id).exclude(
                Exists(model._default_manager.filter(id=OuterRef("id")))
            )
            for start in range(positions.first_sealed_since(log, period.start).leaf, log.size, WINDOW):
                window = gone.filter(index__gte=start, index__lt=start + WINDOW)
                for batch in records.in_batches(list(window.values_list("id", "removed_by"))):
                    self._note_missing(dict(batch))
                    yield
                yield

    def _note_missing(self, tombstone_ids: dict[str, str]) -> None:
        stones = self.checked(sorted(set(tombstone_ids.values()) - {""}))
        buried = {one for stone in stones if stone["taken"] == "records" for one in stone["record_ids"]}
        self.removed += len(buried & tombstone_ids.keys())
        for record_id in sorted(tombstone_ids.keys() - buried):
            self.fault(record_id, "was sealed, and is gone")

    def fault(self, record_id: str, problem: str) -> None:
        if problem:
            self.fault_count += 1
            if len(self.faults) < MOST_FAULTS_NAMED:
                self.faults.append({"id": record_id, "problem": problem})
