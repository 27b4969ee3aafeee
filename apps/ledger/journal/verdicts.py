"""What the gates decided about a call, in the form that its step records."""

from dataclasses import dataclass, replace
from typing import Final, cast

from apps.core.data.text import map_text, storable
from apps.core.errors import SoitError
from apps.ledger.charges import Charge
from apps.ledger.decisions import Decisions, Gate, RefusalDecision

_CAUSES: Final = (
    "host",
    "port",
    "rule",
    "limit",
    "budget",
    "inherited",
    "hold_id",
    "approval_id",
    "secret_id",
)


@dataclass(frozen=True)
class Admission:
    effect: str
    decisions: Decisions
    worst_case: Charge

    def with_approval(self, approval_id: str) -> "Admission":
        decisions: Decisions = {**self.decisions, "approval": {"id": approval_id}}
        return replace(self, decisions=decisions)


def refusal_decision(gate: Gate, error: SoitError, revision: int | None) -> RefusalDecision:
    refusal: RefusalDecision = {
        "gate": gate.value,
        "code": error.code,
        "reason": error.message,
        "revision": revision,
    }
    for name in _CAUSES:
        if name in error.details:
            refusal[name] = error.details[name]
    if "reason" in error.details:
        refusal["verdict"] = error.details["reason"]
    return cast(RefusalDecision, map_text(refusal, storable))
