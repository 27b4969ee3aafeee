"""Sorts a period's audit events into the report's lists."""

from collections import Counter
from collections.abc import Sequence

from django.db.models import Q

from apps.approvals.models import Approval
from apps.audit.models import Outcome
from apps.observe.seal.shapes import Values
from apps.oversight.reports import wording
from apps.oversight.reports.records import Period
from apps.oversight.reports.sheets import Sheet
from apps.policy import revisions

COLUMNS = ("Time", "Who", "What", "About", "Details", "Run", "Audit event")

#: Everyday work, which no list has. An action that is not named in this module is listed as a change.
_ROUTINE = (
    *(
        "tool.called",
        "tool.replayed",
        "tool_call.answered_late",
        "budget.alert",
        "suite.started",
        "suite.ended",
    ),
    *("schedule.fired", "schedule.skipped", "trigger.fired", "session.started", "session.ended"),
)
_ROUTINE_KINDS = ("run", "chat", "input", "document", "deployment")
#: The revisions give these in full.
_IN_REVISIONS = tuple(
    f"{section}." for section in ("rule", "limit", "budget", "egress", "safety", *revisions.INHERITED)
)
_APPROVALS = ("approval.", "host.", "release.approved", "release.rejected")
_OVERRIDES = ("release.overridden", "tool_call.resolved", "hold.lifted", "policy.restored", "seal.restarted")
_REFUSALS = ("call.refused", "release.blocked", "session.failed")
_READS = ("content.", "export.", "evidence.exported", "report.exported")
#: Of use only to a program, or already in another column.
_LEFT_OUT = ("code", "gate", "checkpoint", "digest", "run_ids", "name", "before")
_OF_AN_APPROVAL = ("state", "used_at", "expires_at", "run__principal", "run__principal_id", "run__api_key_id")


def listed_in(period: Period) -> Q:
    return Q(created_at__gte=period.start, created_at__lt=period.end) & ~_is_routine()


def is_a_change() -> Q:
    """Matches what changed the workspace's set-up: not everyday work, reading, a refusal or a test."""
    others = _is_routine() | Q(action__in=_REFUSALS) | Q(action__endswith=".tested")
    for start in (*_READS, "approval.", "session."):
        others |= Q(action__startswith=start)
    return ~others


def _is_routine() -> Q:
    is_routine = Q(action__in=_ROUTINE)
    for kind in _ROUTINE_KINDS:
        is_routine |= Q(action__startswith=f"{kind}.")
    return is_routine


class Activity:
    def __init__(self, period: Period, sheets: dict[str, Sheet]) -> None:
        self._bounds, self._sheets = period.bounds, sheets
        #: By why, and by which rule, limit or budget.
        self.refusals = Counter[tuple[str, str]]()

    def take(self, events: Sequence[Values]) -> None:
        start, end = self._bounds
        events = [event for event in events if start <= event["created_at"] < end]
        ids = [event["object_id"] for event in events if event["action"].startswith("approval.")]
        approvals = Approval.objects.select_related("run").only(*_OF_AN_APPROVAL).in_bulk(ids)
        for event in events:
            if names := _lists_for(event):
                self._add(event, names, approvals.get(event["object_id"]))

    def _add(self, event: Values, names: list[str], approval: Approval | None) -> None:
        details = event["details"]
        what, facts = wording.action_in_words(event["action"]), _facts_in(details)
        if "refusals" in names:
            what = wording.gate_in_words(details["gate"]) if "gate" in details else what
            control = next((details[key] for key in ("rule", "limit", "budget") if key in details), "")
            self.refusals[what, str(control)] += 1
        if approval is not None:
            facts |= {"asked_by": approval.run.principal, "status": None, "outcome": approval.status}
            if event["action"] == "approval.approved" and event["actor_id"] in approval.caller_ids:
                what, names = "Approved their own request", [*names, "overrides"]
        about = [event["object_name"], wording.in_a_line(facts), event["run_id"], event["id"]]
        for name in names:
            self._sheets[name].add([wording.time_in_words(event["created_at"]), event["actor"], what, *about])


def _facts_in(details: Values) -> Values:
    facts = {**details}
    if isinstance(facts.get("changes"), dict):
        facts |= facts.pop("changes")
    return {key: value for key, value in facts.items() if not (key in _LEFT_OUT or key.endswith("_id"))}


def _lists_for(event: Values) -> list[str]:
    action = event["action"]
    if action.startswith(_APPROVALS):
        return ["approvals"]
    if action in _REFUSALS or event["outcome"] == Outcome.DENIED:
        return ["refusals"]
    if action in _OVERRIDES or action.endswith(".rolled_back"):
        return ["overrides"]
    if action.startswith(_READS):
        return ["reads"]
    return [] if action.startswith(_IN_REVISIONS) or action.endswith(".tested") else ["changes"]
