"""Derives each gate's verdict on a call from the decisions that its step recorded. No I/O."""

from dataclasses import dataclass
from typing import Any

GATES = (
    *("identity", "hold", "allowlist", "schema", "safety", "rules"),
    *("egress", "secrets", "approval", "limit", "budget"),
)
#: These gates are checked only when the call is about to be sent.
_AT_ADMISSION = ("approval", "limit", "budget")


@dataclass(frozen=True)
class Verdict:
    gate: str
    #: `passed`, `refused`, `pending` or `not_reached`.
    status: str
    detail: str = ""


def verdicts(decisions: dict[str, Any], *, was_sent: bool, has_ended: bool) -> list[Verdict]:
    """Lists the gates' verdicts on a call.

    A refusal records only the gate that refused, so no other gate is reported as passed for that attempt.
    """
    found = []
    if "permission" in decisions and "policy" in decisions:
        details = _details(decisions)
        asked = (gate for gate in GATES if was_sent or gate not in _AT_ADMISSION)
        found = [
            Verdict(gate, "passed", details.get(gate, ""))
            for gate in asked
            if details.get(gate, "") is not None
        ]
        if not was_sent and (rules := decisions["policy"].get("wants_approval")):
            found.append(
                Verdict(
                    "approval", "not_reached" if has_ended else "pending", f"wanted by {', '.join(rules)}"
                )
            )
    if refusal := decisions.get("refusal"):
        found = [one for one in found if one.gate != refusal["gate"]]
        found.append(Verdict(refusal["gate"], "refused", refusal["reason"]))
    return found


def _details(decisions: dict[str, Any]) -> dict[str, Any]:
    """Returns the text to show beside each gate, or None for a gate that had nothing to check."""
    permission, policy, egress = decisions["permission"], decisions["policy"], decisions.get("egress")
    key = f", with the key {permission['api_key']}" if permission.get("api_key") else ""
    grant = " and a grant" if permission.get("grant_ids") else ""
    return {
        "identity": f"the {permission['role']} role{grant}{key}",
        "rules": f"revision {policy['revision']}",
        "egress": egress
        and f"{egress['host']}, {egress['verdict'].replace('_', ' ')} at revision {egress['revision']}",
        "secrets": ", ".join(
            f"{one['name']}, bound to {one['bound_to']}" for one in decisions.get("secrets", ())
        )
        or None,
        "approval": "approved" if "approval" in decisions else None,
        "limit": ", ".join(policy.get("limits", ())) or None,
        "budget": ", ".join(policy.get("budgets", ())) or None,
    }
