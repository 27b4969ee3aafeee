"""Derives each gate's verdict on a call from the decisions that its step recorded. No I/O."""

from dataclasses import dataclass

from apps.ledger.decisions import ADMISSION_GATES, LISTED_GATES, Decisions, Gate


@dataclass(frozen=True)
class Verdict:
    gate: str
    #: `passed`, `refused`, `pending` or `not_reached`.
    status: str
    detail: str = ""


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
    return {
        Gate.SCHEMA: None if "handed_over" in decisions else "",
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
