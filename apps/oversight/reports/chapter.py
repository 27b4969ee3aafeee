"""One workspace's part of a report: its page, and its lists as CSV."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any

from django.utils import timezone

from apps.audit.models import AuditEvent
from apps.core.db.transactions import repeatable_read
from apps.observe.bundles import layout
from apps.observe.bundles.report import rendered
from apps.observe.models import Log
from apps.observe.seal.shapes import moment
from apps.oversight.audit_facts import without_content
from apps.oversight.reports import access, activity, controls, settings
from apps.oversight.reports.archive import Archive
from apps.oversight.reports.records import Period, Records, retention_has_removed_records, scoped
from apps.oversight.reports.sheets import Sheet
from apps.tenancy.models import Workspace

_SHEETS = {
    "controls": controls.COLUMNS,
    "holds-and-streams": settings.COLUMNS,
    "policy-changes": controls.CHANGE_COLUMNS,
    **dict.fromkeys(["changes", "refusals", "approvals", "overrides", "reads"], activity.COLUMNS),
    "access": access.COLUMNS,
}
_MOMENTS = ("When the period began", "When the period ended")


class Chapter:
    def __init__(self, workspace: Workspace, period: Period, folder: str) -> None:
        self._workspace, self._period, self._folder = workspace, period, folder
        #: What the manifest says of it, once it is written.
        self.summary: dict[str, Any] = {"id": workspace.id, "name": workspace.name, "folder": folder}

    def write(self, archive: Archive, about: dict[str, Any]) -> Iterator[None]:
        """Yields between pieces of work, each of which needs the workspace in scope."""
        with ExitStack() as stack:
            sheets = {name: stack.enter_context(closing(Sheet(name, one))) for name, one in _SHEETS.items()}
            context = yield from self._fill(archive, sheets)
            for sheet in (sheet for name, sheet in sheets.items() if name != "refusals"):
                with archive.writing(self._folder + sheet.file_name) as write:
                    for data in sheet.drain():
                        write(data)
                        yield
        self.summary["counts"] = {name.replace("-", "_"): sheet.count for name, sheet in sheets.items()}
        context |= {name.replace("-", "_"): sheet for name, sheet in sheets.items()}
        context |= {"about": about, "summary": self.summary, "workspace": self._workspace}
        archive.add(self._folder + layout.REPORT, rendered("evidence/period.html", context))

    def _fill(self, archive: Archive, sheets: dict[str, Sheet]) -> Generator[None, None, dict[str, Any]]:
        """Reads the records into the sheets, and returns what else the page shows."""
        period, records = self._period, Records()
        with repeatable_read():
            now, who = moment(timezone.now()), access.Access(period)
            all_settings = [settings.Settings(self._workspace, period)]
        terms = controls.Controls(self._workspace, period, records)
        happened = activity.Activity(period, sheets)
        # The longest list is sent as it is read, so that the download does not fall silent.
        with archive.writing(self._folder + sheets["refusals"].file_name) as write:
            wanted = activity.listed_in(period) | access.EVENTS | settings.EVENTS
            for batch in records.audit_events(wanted, checking=period):
                happened.take(events := [without_content(one) for one in batch])
                for event in (event for event in events if event["created_at"] <= now):
                    who.take(event)
                    all_settings[0].take(event)
                write(b"".join(sheets["refusals"].drain()))
                yield
            write(b"".join(sheets["refusals"].drain()))
        if not self._workspace.is_management:
            yield from scoped(self._workspace.management_id, self._add_the_tenants(all_settings, records))
        for rows in terms.changes():
            sheets["policy-changes"].extend(rows)
            yield
        yield from records.look_for_missing(AuditEvent, period)
        sheets["access"].extend(who.rows(now))
        sheets["holds-and-streams"].extend(row for one in all_settings for row in one.rows(now))
        first, last = terms.in_force(all_settings)
        for when, found in zip(_MOMENTS, (first, last), strict=True):
            sheets["controls"].extend([when, *one.as_row()] for one in found)
        self.summary |= {
            "revisions": terms.numbers,
            "removed_by_retention": records.removed,
            "unchecked_events": records.unchecked,
            "seal_fault_count": records.fault_count,
            "seal_faults": records.faults,
            "checkpoint": Log.objects.filter(closed_at=None).values_list("checkpoint", flat=True).first(),
        }
        return {
            "first": first,
            "last": last,
            "has_gaps": retention_has_removed_records(),
            "is_new": self._workspace.created_at > period.start,
            "reasons": [(*reason, count) for reason, count in happened.refusals.most_common()],
        }

    def _add_the_tenants(self, all_settings: list[settings.Settings], records: Records) -> Iterator[None]:
        """Adds the retention, holds and streams that the workspace inherits."""
        now, management = moment(timezone.now()), self._workspace.tenant.management
        all_settings.append(inherited := settings.Settings(management, self._period, is_inherited=True))
        for batch in records.audit_events(settings.EVENTS):
            for event in (event for event in batch if event["created_at"] <= now):
                inherited.take(event)
            yield
