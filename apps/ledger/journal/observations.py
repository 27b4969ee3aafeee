"""Records what the rules that only observe would have done to a call, once however often it is judged."""

from apps.ledger.commit.commits import Commit
from apps.ledger.decisions import Decisions
from apps.ledger.models import Observation, Step


def carried_over(commit: Commit, step: Step, decisions: Decisions) -> Decisions:
    """Adds rows for the new observations to the commit. Returns the decisions with the earlier ones too."""
    earlier = step.decisions["policy"].get("observed", {}) if "policy" in step.decisions else {}
    if not (observed := {**decisions["policy"].get("observed", {}), **earlier}):
        return decisions
    new = {rule: outcome for rule, outcome in observed.items() if rule not in earlier}
    commit.add(*(Observation(step=step, rule=rule, outcome=outcome) for rule, outcome in new.items()))
    return {**decisions, "policy": {**decisions["policy"], "observed": observed}}
