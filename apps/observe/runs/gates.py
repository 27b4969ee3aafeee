"""Derives each gate's verdict on a call from the decisions that its step recorded. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.ledger.decisions import ADMISSION_GATES, LISTED_GATES, Decisions, Gate

#: Each gate's name for people, and what it means that a call passed it. `{}` is the verdict's detail.
_WORDS: dict[str, tuple[str, str]] = {
    Gate.IDENTITY: ("Permission", "The caller may do this, by {}."),
    Gate.HOLD: ("Holds", "No hold stops it."),
    Gate.ALLOWLIST: ("Allowlist", "It is among what this caller may use."),
    Gate.SCHEMA: ("Arguments", "They have the form that it takes{}."),
    Gate.SAFETY: ("Content safety", "Nothing in the request had to be blocked."),
    Gate.RULES: ("Rules", "No rule denies it, in the policy's {}."),
    Gate.EGRESS: ("Destination", "It may go to {}."),
    Gate.SECRETS: ("Secrets", "It may carry {}."),
    Gate.APPROVAL: ("Approval", "It was approved."),
    Gate.LIMIT: ("Limits", "It is within {}."),
    Gate.BUDGET: ("Budgets", "Its worst case fits {}."),
    Gate.ADMIT: ("Set-up", ""),
}
_DONE = {"observe": "let through", "redact": "redacted", "block": "blocked"}


@dataclass(frozen=True)
class Verdict:
    gate: str
    #: `passed`, `refused`, `pending` or `not_reached`.
    status: str
    detail: str = ""

    @property
    def label(self) -> str:
        return _WORDS[self.gate][0]

    @property
    def sentence(self) -> str:
        if self.status == "passed":
            return _WORDS[self.gate][1].format(self.detail)
        if self.status == "refused":
            return self.detail
        ending = "It is waiting for that." if self.status == "pending" else "It ended without one."
        return f"An approval is {self.detail}. {ending}"


def findings_in_words(findings: Sequence[dict[str, Any]]) -> list[str]:
    return [
        f"Found in the {'request' if found['direction'] == 'outbound' else 'answer'} and "
        f"{_DONE[found['action']]}: {found['kind'].replace('_', ' ')}"
        + (f", {found['count']} times." if found["count"] > 1 else ".")
        for found in findings
    ]


def verdicts(decisions: Decisions, *, was_sent: bool, has_ended: bool) -> list[Verdict]:
    """Lists the gates' verdicts on a call.

    A refusal records only the gate that refused, so no other gate is reported as passed for that attempt.
    """
    found = []
    if "permission" in decisions and "policy" in decisions:
        details = _details(decisions)
        asked = (gate for gate in LISTED_GATES if was_sent or gate not in ADMISSION_GATES)
        found = [
            Verdict(gate, "passed", detail) for gate in asked if (detail := details.get(gate, "")) is not None
        ]
        if not was_sent and (rules := decisions["policy"].get("wants_approval")):
            found.append(
                Verdict(
                    Gate.APPROVAL, "not_reached" if has_ended else "pending", f"wanted by {', '.join(rules)}"
                )
            )
    if refusal := decisions.get("refusal"):
        found = [one for one in found if one.gate != refusal["gate"]]
        found.append(Verdict(refusal["gate"], "refused", refusal["reason"]))
    return found


def _details(decisions: Decisions) -> dict[Gate, str | None]:
    """Returns the text to show beside each gate, or None for a gate that had nothing to check."""
    permission, policy, egress = decisions["permission"], decisions["policy"], decisions.get("egress")
    key = f", with the key {permission['api_key']}" if permission.get("api_key") else ""
    grant = " and a grant" if permission.get("grant_ids") else ""
    observed = "".join(
        f"; {rule} would have {'denied it' if outcome == 'deny' else 'asked for approval'}, but only observes"
        for rule, outcome in policy.get("observed", {}).items()
    )
    names = ", ".join(name.replace("*", "another field") for name in decisions.get("left_out", ()))
    left_out = f"; nothing is sent for an empty list: {names}" if names else ""
    return {
        Gate.SCHEMA: None if "handed_over" in decisions else left_out,
        Gate.IDENTITY: f"the {permission['role']} role{grant}{key}",
        Gate.RULES: f"revision {policy['revision']}{observed}",
        Gate.EGRESS: f"{egress['host']}, {egress['verdict'].replace('_', ' ')} "
        f"at revision {egress['revision']}"
        if egress
        else None,
        Gate.SECRETS: ", ".join(
            f"{one['name']}, bound to {one['bound_to']}" for one in decisions.get("secrets", ())
        )
        or None,
        Gate.APPROVAL: "approved" if "approval" in decisions else None,
        Gate.LIMIT: ", ".join(policy.get("limits", ())) or None,
        Gate.BUDGET: ", ".join(policy.get("budgets", ())) or None,
    }
