"""The controls that no revision holds: some settings, holds and streams. Their audit events are replayed."""

from collections.abc import Iterator
from dataclasses import replace

from django.db.models import Q

from apps.evals.review_policy import RELEASE_POLICY
from apps.observe.retention.periods import RETENTION, TENANT_RETENTION
from apps.observe.seal.shapes import Values, moment
from apps.oversight.models import SiemStream
from apps.oversight.reports import wording
from apps.oversight.reports.records import Period, retention_has_removed_records
from apps.oversight.reports.spans import Span, Spans
from apps.policy.models import Hold
from apps.tenancy.definitions import Setting
from apps.tenancy.models import Workspace
from apps.tenancy.sign_in_policy import SIGN_IN_POLICY
from apps.tenancy.tenant_access import TENANT_ACCESS

COLUMNS = ("Kind", "Name", "Terms", "From", "Set by", "Until", "Ended by")

_OF_A_WORKSPACE: list[Setting] = [RETENTION, SIGN_IN_POLICY, RELEASE_POLICY, TENANT_ACCESS]
_OF_A_TENANT: list[Setting] = [TENANT_RETENTION, SIGN_IN_POLICY]
_OF_STREAMS = [f"siem_stream.{change}" for change in ("created", "updated", "deleted")]
#: The events that are replayed, of whatever time.
EVENTS = Q(
    action__in=[
        *(f"{one.key}.updated" for one in _OF_A_WORKSPACE),
        "hold.placed",
        "hold.lifted",
        *_OF_STREAMS,
    ]
)
_UNKNOWN = {"terms": "Not known, since retention has removed the event that set them"}


class Settings:
    def __init__(self, workspace: Workspace, period: Period, *, is_inherited: bool = False) -> None:
        """With `is_inherited`, it has only what the workspaces of a management workspace inherit."""
        listed = _OF_A_TENANT if workspace.is_management else _OF_A_WORKSPACE
        self._settings = {one.key: one for one in ([TENANT_RETENTION] if is_inherited else listed)}
        self._bounds, self._is_inherited = period.bounds, is_inherited
        self._has_gaps = retention_has_removed_records()
        self._present = {key: setting.describe() for key, setting in self._settings.items()}
        self._spans, self._present_spans = Spans(period), dict(self._read_spans())
        #: By setting: its values at the period's start and at its end, as far as events have shown them.
        self._known: tuple[Values, Values] = {}, {}
        self._streams: dict[str, Values] = {}

    def take(self, event: Values) -> None:
        action, details = event["action"], event["details"]
        key, name, time, by = (event[one] for one in ("object_id", "object_name", "created_at", "actor"))
        if (setting := self._settings.get(action.removesuffix(".updated"))) is not None:
            values = {field: value for field, value in details.items() if field != "before"}
            before = details.get("before") or (_UNKNOWN if self._has_gaps else setting.defaults())
            for known, bound in zip(self._known, self._bounds, strict=True):
                known[setting.key] = values if time < bound else known.get(setting.key, before)
        elif action.startswith("hold.") and not (
            self._is_inherited and name == str(Hold(target=Hold.RESTORE))
        ):
            self._spans.open.setdefault(
                key, self._hold(name, *((time, by) if action == "hold.placed" else ()))
            )
            if action == "hold.lifted":
                self._spans.end(key, time, by)
        elif action in _OF_STREAMS:
            values = self._streams[key] = {**self._streams.get(key, {}), **details.get("changes", {})}
            if action != "siem_stream.created":
                self._spans.open.setdefault(key, self._stream(name, {}))
            self._spans.end(key, time, by)
            if action != "siem_stream.deleted":
                self._spans.begin(key, self._stream(name, values, time, by))

    def documents(self) -> list[Values]:
        """The settings at the period's start and at its end, as a revision would have them."""
        prefix = wording.INHERITED if self._is_inherited else ""
        return [
            {prefix + key: known.get(key, now) for key, now in self._present.items()} for known in self._known
        ]

    def rows(self, now: str) -> Iterator[list[str]]:
        self._spans.reconcile(self._present_spans)
        return self._spans.rows(now)

    def _read_spans(self) -> Iterator[tuple[str, Span]]:
        for hold in Hold.objects.all():
            if not (self._is_inherited and hold.is_of_a_restore):
                yield hold.id, self._hold(hold.audit_name, moment(hold.created_at), hold.placed_by)
        for stream in SiemStream.objects.all():
            span = self._stream(stream.name, vars(stream), moment(stream.created_at))
            yield stream.id, replace(span, may_be_later=self._has_gaps)

    def _hold(self, target: str, start: str = "", by: str = "") -> Span:
        return Span(self._kind("Hold"), target, "No calls are allowed", start, by)

    def _stream(self, name: str, values: Values, start: str = "", by: str = "") -> Span:
        shown = ("topics",) if self._is_inherited else ("url", "topics")
        terms = wording.in_a_line({field: values.get(field) for field in shown})
        return Span(self._kind("SIEM stream"), name, terms or "Not recorded", start, by)

    def _kind(self, title: str) -> str:
        return wording.of_the_tenant(title) if self._is_inherited else title
