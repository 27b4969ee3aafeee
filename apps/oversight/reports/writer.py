"""Writes the signed report of a period: a workspace's, or from its management workspace a whole tenant's."""

from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.data.text import as_utc
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Invalid
from apps.core.loop import in_turn
from apps.core.scope import in_workspace
from apps.observe.bundles import layout
from apps.observe.bundles.report import rendered
from apps.oversight.reports.archive import Archive
from apps.oversight.reports.chapter import Chapter
from apps.oversight.reports.records import Period, scoped
from apps.oversight.siem.positions import covered_by
from apps.tenancy import identity
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

USUAL_DAYS = 30
_EPOCH = datetime.fromtimestamp(0, UTC)


class PeriodReportQuery(Strict):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {
            "from": serializers.DateTimeField(
                required=False,
                help_text=f"The period's first moment. By default, {USUAL_DAYS} days before `to`.",
            ),
            "to": serializers.DateTimeField(
                required=False, help_text="The first moment after it. By default, and at the latest, now."
            ),
        }


@dataclass(frozen=True)
class Report:
    actor: Actor
    period: Period

    @property
    def file_name(self) -> str:
        workspace = self.actor.workspace
        name = workspace.tenant.name if workspace.is_management else workspace.name
        return f"report-{name}-{self.period.start:%Y-%m-%d}.zip"

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yields the zip. Raises if the reader loses access, which leaves it unsigned."""
        archive = Archive()
        work = self._write(archive)
        while True:
            with in_workspace(self.actor.workspace.id):
                has_more = await in_turn(self._step, work)
            if data := archive.take():
                yield data
            if not has_more:
                return

    def _step(self, work: Iterator[None]) -> bool:
        actor = self.actor
        if actor.is_instance_admin and actor.workspace.is_management:
            # They need no membership there.
            identity.from_sign_in(actor.sign_in_id, is_use=False).require_actor().require_instance_admin()
        else:
            identity.require_still(actor).require(Action.AUDIT)
        return next(work, False) is None

    def _write(self, archive: Archive) -> Iterator[None]:
        own, chapters = self.actor.workspace, []
        about = {
            "schema": layout.VERSION,
            "kind": layout.OF_A_PERIOD,
            "tenant": own.tenant.name,
            "workspace": None if own.is_management else own.name,
            "from": as_utc(self.period.start),
            "to": as_utc(self.period.end),
            "exported_by": self.actor.email,
            "exported_at": as_utc(timezone.now()),
        }
        workspaces = covered_by(own).order_by("-is_management", "name")
        for workspace in workspaces.filter(created_at__lt=self.period.end) if own.is_management else [own]:
            chapter = Chapter(
                workspace, self.period, f"workspaces/{workspace.id}/" if own.is_management else ""
            )
            yield from scoped(workspace.id, chapter.write(archive, about))
            chapters.append(chapter.summary)
        if own.is_management:
            archive.add(
                layout.REPORT, rendered("evidence/tenant.html", {"about": about, "chapters": chapters})
            )
        archive.sign({**about, "workspaces": chapters}, f"soit/{own.id}")


def begin(actor: Actor, parameters: Mapping[str, Any]) -> Report:
    actor.require(Action.AUDIT)
    query, now = validated(PeriodReportQuery, parameters), timezone.now()
    end = min(query.get("to", now), now)
    period = Period(query.get("from") or max(end, _EPOCH) - timedelta(days=USUAL_DAYS), end)
    if period.start >= period.end:
        raise Invalid({"from": "The period must begin in the past, and before it ends."})
    audit.record(
        actor, "report.exported", actor.workspace, {"from": as_utc(period.start), "to": as_utc(period.end)}
    )
    return Report(actor, period)
