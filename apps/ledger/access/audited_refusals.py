"""What the audit calls each gate, and how its search finds the calls that a gate refused."""

from django.db.models import Exists, OuterRef, Q

from apps.audit.wording import has_word
from apps.ledger.decisions import Gate
from apps.ledger.models import Step

GATE_NAMES: dict[str, str] = {
    Gate.IDENTITY: "Permission",
    Gate.HOLD: "Hold",
    Gate.ALLOWLIST: "Allowlist",
    Gate.SCHEMA: "Arguments",
    Gate.SAFETY: "Content safety",
    Gate.RULES: "Rules",
    Gate.EGRESS: "Egress",
    Gate.SECRETS: "Secrets",
    Gate.APPROVAL: "Approval",
    Gate.LIMIT: "Limit",
    Gate.BUDGET: "Budget",
    Gate.ADMIT: "Set-up",
}


def refused_by(word: str) -> Q:
    """An event's details are encrypted, so this asks the refused step for its gate."""
    gates = [str(gate) for gate, name in GATE_NAMES.items() if has_word(f"{name} gate", word)]
    steps = Step.objects.filter(id=OuterRef("object_id"), refused_at__in=gates)
    return Q(Exists(steps), action="call.refused") if gates else Q()
