"""The outbox's events as a webhook gets them, and the events of a run's stream."""

from apps.ops.formats.parts import (
    AMOUNT,
    BOOLEAN,
    INTEGER,
    TEXT,
    TIME,
    Schema,
    having,
    list_of,
    or_null,
    when,
)


def _texts(names: str) -> dict[str, Schema]:
    return dict.fromkeys(names.split(), TEXT)


_ERROR = having(_texts("code message"))
_RUN = {**_texts("run_id name mode principal"), "parent_run_id": or_null(TEXT), "sandbox": BOOLEAN}
_CALL = _RUN | _texts("tool_call_id tool idempotency_key")
_APPROVAL = _RUN | _texts("approval_id target")
_SCHEDULE = _texts("schedule principal message")
_RELEASE = {**_texts("release_id subject_kind name principal"), "version": INTEGER}
_HOST = _texts("request_id host asked_by")

#: The fields of each event's `data`, by event type.
DATA: dict[str, dict[str, Schema]] = {
    **{
        f"run.{end}": {**_RUN, "error": or_null(_ERROR)}
        for end in ("succeeded", "failed", "canceled", "expired")
    },
    "tool_call.in_doubt": _CALL,
    "tool_call.resolved": _CALL | _texts("outcome resolved_by"),
    "approval.requested": _APPROVAL,
    "approval.decided": _APPROVAL | _texts("status decided_by"),
    "input.requested": _RUN | _texts("question_id tool"),
    "schedule.skipped": {**_SCHEDULE, "due_at": TIME, "reason": TEXT, "count": INTEGER},
    "schedule.stopped": _SCHEDULE,
    "mcp_server.drifted": {**_texts("server_id server"), "changes": list_of(having(_texts("tool change")))},
    "mcp_server.unreadable": _texts("server_id server code"),
    "budget.alert": {
        **_texts("budget period"),
        "percent": INTEGER,
        "spent": AMOUNT,
        "amount": AMOUNT,
        "mode": TEXT,
        **dict.fromkeys(["per", "member", "cost_center", "model", "workspace"], or_null(TEXT)),
    },
    "host.requested": _HOST,
    "host.decided": _HOST | _texts("status decided_by"),
    "release.review_requested": {**_RELEASE, "reviewer_roles": list_of(TEXT), "authors": list_of(TEXT)},
    "release.ended": _RELEASE | _texts("status"),
    "audit.checkpoint": {**_texts("origin checkpoint"), "size": INTEGER},
    "webhook.test": _texts("webhook"),
}


def of_webhooks() -> Schema:
    shown = {"arguments": list_of(having(_texts("name label value"))), "arguments_complete": BOOLEAN}
    envelope = having(
        {"type": TEXT, "timestamp": TIME, "data": having({}, **_texts("workspace_id summary url"), **shown)}
    )
    return {
        **envelope,
        "allOf": [when("type", kind, having({"data": having(data)})) for kind, data in DATA.items()],
    }


def of_streams() -> Schema:
    recorded = {"id": INTEGER, "status": TEXT, "created_at": TIME}
    either = {"error": _ERROR, "waiting_on": or_null({"type": "object"}), "output": {}}
    of_step = {"attempt": INTEGER, "input": TEXT, "text": TEXT, "child_run_id": TEXT}
    kinds = {
        r"^run\.": having(recorded, **either),
        r"^step\.": having({**recorded, "step": having(_texts("id key type target"))}, **either, **of_step),
        r"^text\.delta$": having({**_texts("step_id text"), "attempt": INTEGER, "offset": INTEGER}),
        "^error$": _ERROR,
    }
    cases = [{"if": having({"type": {"pattern": pattern}}), "then": then} for pattern, then in kinds.items()]
    return {**having(_texts("type run_id")), "allOf": cases}
