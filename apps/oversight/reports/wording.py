"""Field names, values and audit actions in the words of a reader who does not program. No I/O."""

from collections.abc import Mapping
from typing import Any

from apps.core.data.text import with_escapes

INHERITED = "tenant_"
#: In the order in which they are listed.
_CONTROLS = {
    "rules": "Rule",
    "budgets": "Budget",
    "limits": "Limit",
    "egress": "Hosts that calls may reach",
    "safety": "Content safety",
    "retention": "Retention",
    "sign_in_policy": "Sign-in policy",
    "release_policy": "Release policy",
    "tenant_access": "What the tenant may manage",
}
_LABELS = {
    "allow": "Allowed",
    "allow_private": "Allowed on a private network",
    "allow_self_approval": "The caller may approve",
    "amount": "Amount in US dollars",
    "at_once": "Calls at once",
    "block": "Blocked",
    "content_days": "Days that content is kept",
    "content_free": "Content is dropped when a run ends",
    "count": "How many",
    "expires_in_seconds": "Seconds allowed for an approval",
    "grace_seconds": "Seconds allowed to fetch an answer",
    "inbound": "In what comes back",
    "min_records_days": "Fewest days that records are kept",
    "notify_arguments": "Arguments shown in notifications",
    "outbound": "In what is sent",
    "per": "Counted for each",
    "per_day": "Calls a day",
    "per_minute": "Calls a minute",
    "records_days": "Days that records are kept",
    "require_mfa": "A second factor is required",
    "require_review": "A second person must review",
    "sso_groups": "Single sign-on groups",
    "url": "Address",
    "when": "Condition",
    "workspaces_may_add": "Workspaces may allow more",
}
_VALUES = {
    ("action", "deny"): "Refuse the call",
    ("action", "require_approval"): "Wait for a person's approval",
    ("mode", "alert"): "Only alerts: it stops nothing",
    ("mode", "enforce"): "Enforced",
    ("mode", "observe"): "Only observed: it stops nothing",
    ("when", "true"): "Always",
    ("content_days", None): "As long as its record",
    ("records_days", None): "For ever",
}
#: What only a rule that asks for approval uses.
_OF_APPROVALS = ("approvers", "allow_self_approval", "expires_in_seconds", "notify_arguments")
_GATES = {
    "identity": "The caller had no permission",
    "hold": "A hold was in place",
    "allowlist": "It was not on the caller's list of tools and models",
    "schema": "The arguments were not valid",
    "safety": "Content safety blocked it",
    "rules": "A rule forbade it",
    "egress": "The host was not allowed",
    "secrets": "A secret could not be sent there",
    "approval": "It was not approved",
    "limit": "A limit was reached",
    "budget": "A budget had no room",
    "admit": "It could not be set up",
}
_ACTIONS = {
    "approval.requested": "Asked for approval",
    "approval.approved": "Approved",
    "approval.rejected": "Rejected",
    "call.refused": "A call was refused",
    "content.read": "Read someone else's content",
    "content.searched": "Searched other people's content",
    "hold.lifted": "Lifted a hold",
    "hold.placed": "Placed a hold",
    "policy.restored": "Restored an earlier policy",
    "release.approved": "Approved a release",
    "release.overridden": "Published despite the release gate",
    "release.rejected": "Rejected a release",
    "release.blocked": "The release gate blocked a version",
    "seal.restarted": "Started a new log of sealed records",
    "session.failed": "A sign-in failed",
    "session.throttled": "Sign-ins were slowed after failures",
    "session.token_reused": "A used sign-in token was presented again",
    "tool_call.resolved": "Answered for a call whose outcome was unknown",
}
_ACRONYMS = {
    "api": "API",
    "id": "ID",
    "mcp": "MCP",
    "mfa": "MFA",
    "scim": "SCIM",
    "siem": "SIEM",
    "sso": "SSO",
}


def time_in_words(time: str) -> str:
    """From ISO 8601 in UTC."""
    return f"{time[:10]} {time[11:19]}"


def control_named(section: str) -> tuple[str, bool]:
    """The title of a section of a revision, and whether the tenant sets it."""
    own = _own_name(section)
    return _CONTROLS.get(own) or _words(own), own != section


def of_the_tenant(title: str) -> str:
    return f"{title}, set by the tenant"


def place_of(section: str) -> tuple[int, bool]:
    own = _own_name(section)
    return [*_CONTROLS, own].index(own), own == section


def action_in_words(action: str) -> str:
    return _ACTIONS.get(action) or _words(action)


def gate_in_words(gate: str) -> str:
    return _GATES.get(gate) or _words(gate)


def label_of(key: str) -> str:
    return _LABELS.get(key) or _words(key)


def unused_in(fields: Mapping[str, Any]) -> tuple[str, ...]:
    return _OF_APPROVALS if fields.get("action") == "deny" else ()


def terms_of(fields: Mapping[str, Any], *, with_empty: bool = False) -> list[tuple[str, str]]:
    """Labels with their values. Fields that are not set are left out, unless `with_empty`."""
    unused = unused_in(fields)
    terms = ((key, value_in_words(key, value)) for key, value in fields.items() if key not in unused)
    return [(label_of(key), text or "none") for key, text in terms if text or with_empty]


def in_a_line(fields: Mapping[str, Any], *, with_empty: bool = False) -> str:
    return "; ".join(f"{label}: {text}" for label, text in terms_of(fields, with_empty=with_empty))


def _own_name(section: str) -> str:
    """`tenant_access` is the workspace's own, despite its name."""
    return section if section in _CONTROLS else section.removeprefix(INHERITED)


def value_in_words(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{label}: {text}" for label, text in terms_of(value))
    if isinstance(value, list):
        return ", ".join(
            f"({value_in_words(key, one)})" if isinstance(one, dict) else value_in_words(key, one)
            for one in value
        )
    return _VALUES.get((key, value)) or ("" if value is None else with_escapes(str(value)))


def _words(name: str) -> str:
    text = " ".join(_ACRONYMS.get(word, word) for word in name.replace(".", "_").split("_"))
    return with_escapes(text[:1].upper() + text[1:])
