"""An audit event as a sentence, with its gate and its reason. `templates/audit_sentence.html` draws one."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from string import Formatter
from typing import Any

from apps.accounts.models import name_for_reading
from apps.audit.models import AuditEvent, Outcome
from apps.audit.wording import ACTORS, OUTCOMES, SENTENCES
from apps.console.presenters import changes
from apps.core.data.redaction import redact
from apps.core.data.text import clip, with_escapes
from apps.core.errors import Code
from apps.egress.verdicts import Verdict
from apps.ledger.access.audited_refusals import GATE_NAMES
from apps.ledger.models import Resolution
from apps.oversight.reports import wording
from apps.policy.revisions import Difference
from apps.ports.probes import Reason
from apps.schedules.models import Firing

Details = dict[str, Any]
_LONGEST_REASON = 240


@dataclass(frozen=True)
class Sentence:
    #: Its pieces in order, each with whether it is a name, which a page stresses.
    parts: list[tuple[str, bool]]
    #: Why it happened, or what changed. It may be empty.
    reason: str
    #: For a refusal, the name of the gate.
    gate: str
    #: Empty if it succeeded.
    outcome: str
    #: The class of the outcome's badge.
    tone: str

    def __str__(self) -> str:
        return "".join(text for text, _ in self.parts)


def sentence_of(event: AuditEvent) -> Sentence:
    """Reads nothing from the database."""
    details = redact(event.details)
    blanks = {**details, "who": actor_name(event.actor), "name": event.object_name}
    blanks |= {"target": event.object_name}
    # An older release may have stored an action that is gone.
    template = SENTENCES.get(event.action) or f"{{who}}: {wording.label_of(event.action).lower()} {{name}}"
    if event.action == "budget.alert" and _was_too_little(details):
        template = "The budget {name} had no room left for a call"
    parts: list[tuple[str, bool]] = []
    for text, blank, _, _ in Formatter().parse(template):
        parts.append((text, False))
        if blank:
            value = "" if blanks.get(blank) is None else str(blanks[blank])
            lead, name = (
                changes.kind_and_name(value) if blank in ("target", "model") else ("", value or "unknown")
            )
            parts += [(lead, False), (with_escapes(name), True)]
    return Sentence(
        parts=[part for part in [*parts, (".", False)] if part[0]],
        reason=clip(with_escapes(_reason(event.action, details)), _LONGEST_REASON),
        gate=GATE_NAMES.get(details.get("gate", ""), "") if event.action == "call.refused" else "",
        outcome="" if event.outcome == Outcome.SUCCEEDED else OUTCOMES[event.outcome],
        tone=event.outcome,
    )


def actor_name(actor: str) -> str:
    if actor.startswith("scim:"):
        return f"The identity provider ({actor.removeprefix('scim:')})"
    return ACTORS.get(actor) or name_for_reading(actor)


def changes_in(event: AuditEvent) -> list[str]:
    """A line for each value that the event set. An event that has no reason gives all of its details."""
    details = redact(event.details)
    lines = _changes(event.action, details)
    return lines if lines or _reason(event.action, details) else changes.lines_of(details)


def _changes(action: str, details: Details) -> list[str]:
    given = details.get("changes")
    if action.endswith(".created") and isinstance(given, dict):
        return changes.lines_of(given)
    if not action.endswith(".updated"):
        return []
    if isinstance(given, dict):
        return list(changes.lines_for_new_values(given))
    if isinstance(given, list):
        described = [changes.describe(Difference(**one)) for one in given]
        return [line for one in described for line in (f"{one.title}.", *one.lines)]
    if "changed" in details:
        names = ", ".join(wording.label_of(name).lower() for name in details["changed"])
        return [f"Changed: {names}."] if names else []
    values = {key: value for key, value in details.items() if key != "before"}
    if isinstance(details.get("before"), dict):
        return list(changes.lines_between(details["before"], values))
    return list(changes.lines_for_new_values(values))


def _reason(action: str, details: Details) -> str:
    if explain := _REASONS.get(action):
        return explain(details)
    if action.endswith(".tested"):
        return _OF_TESTS.get(details.get("reason", ""), "")
    if action.endswith(".cost_center_changed"):
        return f"From {details.get('from') or 'none'} to {details.get('to') or 'none'}."
    return " ".join(_changes(action, details)) if action.endswith(".updated") else ""


def _why_refused(details: Details) -> str:
    whose = "The tenant's" if details.get("inherited") else "The"
    code, gate = details.get("code", ""), details.get("gate", "")
    if gate == "budget" and "budget" in details:
        fault = (
            "needs a price for it, and none is known" if code == Code.PRICE_REQUIRED else "had no room for it"
        )
        return f"{whose} budget “{details['budget']}” {fault}."
    if gate == "limit" and "limit" in details:
        return f"{whose} limit “{details['limit']}” was reached."
    if gate == "rules" and "rule" in details:
        return f"{whose} rule “{details['rule']}” forbids it."
    return (
        _OF_VERDICTS.get(details.get("verdict", ""))
        or _OF_CODES.get(code)
        or f"{wording.gate_in_words(gate)}."
    )


def _why_approval_is_needed(details: Details) -> str:
    names = [f"“{name}”" for name in details.get("rules", ())]
    if len(names) > 1:
        return f"The rules {', '.join(names)} require it."
    return f"The rule {names[0]} requires it." if names else ""


def _whose_content(details: Details) -> str:
    count = len(details.get("run_ids", ()))
    whose = ", ".join(map(name_for_reading, details.get("principals", ())))
    return f"{count} run{'' if count == 1 else 's'}{f' of {whose}' if whose else ''}."


def _how_much_spent(details: Details) -> str:
    if not details.keys() >= {"spent", "amount"}:
        return ""
    whose = details.get(details.get("per") or "")
    return f"${details['spent']} of ${details['amount']} was spent{f' by {whose}' if whose else ''}."


def _was_too_little(details: Details) -> bool:
    """A refusal raises the alert for 100%, however little has been spent."""
    return details.get("percent") == 100 and Decimal(details.get("spent", 0)) < Decimal(
        details.get("amount", 0)
    )


def _given(key: str) -> Callable[[Details], str]:
    """What a person, or the product, wrote as the reason."""
    return lambda details: f"Reason: {details[key]}" if details.get(key) else ""


def _one_of(key: str, sentences: dict[Any, str]) -> Callable[[Details], str]:
    return lambda details: sentences.get(details.get(key), "")


_OF_VERDICTS: dict[str, str] = {
    Verdict.BLOCKED: "The host is blocked.",
    Verdict.NOT_LISTED: "The host is not on the workspace's allowlist.",
    Verdict.NOT_LISTED_BY_TENANT: "The host is not on the tenant's allowlist.",
    Verdict.MALFORMED: "The address is not a valid URL.",
    Verdict.SCHEME: "The address does not begin with http:// or https://.",
    Verdict.USERINFO: "The address holds a user name or a password.",
    Verdict.UNRESOLVED: "The host's name could not be looked up.",
    Verdict.PRIVATE: "The host is on a private network, which is not allowed for it.",
    Verdict.OUTSIDE_NETWORKS: "The host is outside the private networks that the operator allows.",
    Verdict.FORBIDDEN_ADDRESS: "The host has an address that no call may reach.",
}
_OF_CODES: dict[str, str] = {
    Code.APPROVAL_REJECTED: "An approver rejected it.",
    Code.APPROVAL_EXPIRED: "Nobody approved it in time.",
    Code.APPROVAL_REQUIRED: "It needs an approval, and its caller could not wait for one.",
    Code.TOOL_DEFINITION_CHANGED: "The tool's definition had changed.",
}
_OF_TESTS: dict[str, str] = {
    Reason.OK: "It worked.",
    Reason.HOST_NOT_ALLOWED: "The host is not on the allowlist.",
    Reason.HOST_BLOCKED: _OF_VERDICTS[Verdict.BLOCKED],
    Reason.PRIVATE_ADDRESS: _OF_VERDICTS[Verdict.PRIVATE],
    Reason.FORBIDDEN_ADDRESS: _OF_VERDICTS[Verdict.FORBIDDEN_ADDRESS],
    Reason.DNS: _OF_VERDICTS[Verdict.UNRESOLVED],
    Reason.SECRET_MISSING: "It has no credential.",
    Reason.SECRET_NOT_BOUND: "Its secret is not bound to that host.",
    Reason.SECRET_UNUSABLE: "Its secret could not be used.",
    Reason.NO_CONNECTION: "No connection could be made.",
    Reason.PROXY: "The proxy did not let it through.",
    Reason.TLS: "No secure connection could be made.",
    Reason.TIMEOUT: "It did not answer in time.",
    Reason.UNAUTHORIZED: "It refused the credential.",
    Reason.OAUTH: "No token could be fetched.",
    Reason.WRONG_URL: "The address is wrong.",
    Reason.WRONG_PROTOCOL: "It answered in another protocol.",
    Reason.UNAVAILABLE: "It is unavailable.",
    Reason.TOOLS_CHANGED: "Its tools have changed.",
}
_REASONS: dict[str, Callable[[Details], str]] = {
    "approval.approved": _one_of("status", {"pending": "More approvals were still needed."}),
    "approval.requested": _why_approval_is_needed,
    "budget.alert": _how_much_spent,
    "call.refused": _why_refused,
    "content.read": _whose_content,
    "finding.accepted": lambda details: str(details.get("fix", "")),
    "hold.placed": _given("reason"),
    "release.approved": _given("note"),
    "release.blocked": _given("reason"),
    "release.overridden": _given("reason"),
    "release.rejected": _given("note"),
    "release.withdrawn": _given("reason"),
    "schedule.skipped": _one_of("reason", {value: f"{label}." for value, label in Firing.Reason.choices}),
    "session.ended": _one_of(
        "reason",
        {
            "signed_out": "They signed out.",
            "password_changed": "The password was changed.",
            "password_reset": "The password was reset.",
            "taken_over": "The account was taken over.",
            "mfa_enrolled": "A second factor was set up.",
            "account_closing": "The account is closing.",
            "deactivated": "The identity provider deactivated them.",
            "membership_ended": "Their membership ended.",
            "restored": "A backup was restored.",
        },
    ),
    "session.failed": _one_of(
        "reason",
        {
            "password": "The address or the password was wrong.",
            "code": "The second factor's code was wrong.",
            "sso": "Their single sign-on was not accepted.",
        },
    ),
    "suite.ended": _one_of("status", {"passed": "It passed.", "failed": "It failed."}),
    "tool_call.resolved": _one_of(
        "outcome", {value: f"They chose “{label}”." for value, label in Resolution.Answer.choices}
    ),
}
