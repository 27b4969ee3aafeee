"""Lists a workspace's findings, and accepts their fixes. Findings are worked out afresh, and never stored."""

from typing import Any

from rest_framework import serializers

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.policy.backtests import Report
from apps.policy.models import Rule
from apps.review import unguarded, unused, usage
from apps.review.findings import Finding, Kind
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


class FixAcceptanceSerializer(Strict):
    mode = serializers.ChoiceField(
        Rule.Mode.values,
        default=Rule.Mode.ENFORCE.value,
        help_text="`observe` is for a fix that adds a rule.",
    )


def findings_for(actor: Actor) -> list[Finding]:
    actor.require(Action.AUDIT)
    used = usage.read()
    found = [*unguarded.findings(actor.workspace, used), *unused.findings(actor, used)]
    return sorted(found, key=lambda one: (list(Kind).index(one.kind), one.subject))


def find(actor: Actor, finding_id: str) -> Finding:
    if (found := next((one for one in findings_for(actor) if one.id == finding_id), None)) is None:
        raise SoitError(
            Code.NOT_FOUND, "There is no such finding now. It may have been fixed, or have changed."
        )
    return found


def backtest(actor: Actor, finding: Finding) -> Report | None:
    """None if it has no fix, or if the actor may not run backtests."""
    return finding.fix.backtest(actor) if finding.fix and actor.can(Action.GOVERN) else None


@work.atomic
def accept(actor: Actor, finding: Finding, data: Any) -> None:
    actor.require(Action.GOVERN)
    only_observes = validated(FixAcceptanceSerializer, data)["mode"] == Rule.Mode.OBSERVE
    if finding.fix is None:
        raise SoitError(Code.CONFLICT, finding.evidence[-1])
    if only_observes and finding.fix.rule is None:
        raise Invalid({"mode": "Only a rule can observe. Leave this out."})
    actor.workspace.lock()
    finding.fix.make(actor, only_observes=only_observes)
    audit.record(
        actor,
        "finding.accepted",
        actor.workspace,
        {"kind": finding.kind.value, "fix": finding.fix.description},
    )
