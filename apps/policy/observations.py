"""The calls that a rule would have stopped while it only observed, and enforcing that rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Count, QuerySet

from apps.core.bounded import work
from apps.core.errors import Code, SoitError
from apps.ledger.models import Observation
from apps.policy.definitions import RULES
from apps.policy.models import Rule
from apps.policy.recorded_calls import arguments_to_show
from apps.tenancy.actors import Actor
from apps.tenancy.models import TENANT_PREFIX
from apps.tenancy.roles import Action


@dataclass(frozen=True)
class ObservedCall:
    row: Observation
    arguments: dict[str, str]


def observations_by(actor: Actor, rule: Rule) -> QuerySet[Observation]:
    actor.require(Action.AUDIT)
    rows, name = Observation.objects.all(), rule.name
    if actor.workspace.is_management:
        # Bypass the scoped manager, since they are in the tenant's other workspaces.
        rows = QuerySet(Observation).filter(workspace__in=actor.workspace.governed())
        name = TENANT_PREFIX + name
    # An earlier rule may have had the same name.
    return rows.filter(rule=name, created_at__gte=rule.created_at).select_related("step__run", "workspace")


def counts_for(actor: Actor, rule: Rule) -> dict[str, int]:
    """By outcome."""
    return dict(observations_by(actor, rule).values_list("outcome").annotate(Count("id")).order_by())


def shown(actor: Actor, rule: Rule, rows: Sequence[Observation]) -> list[ObservedCall]:
    if actor.workspace.is_management:
        return [ObservedCall(row, {}) for row in rows]
    arguments = arguments_to_show(actor, [(row.step, [rule.when]) for row in rows])
    return list(map(ObservedCall, rows, arguments))


@work.atomic
def enforce(actor: Actor, rule: Rule, seen: str) -> Rule:
    """`seen` is the rule's `updated_at`, in ISO 8601, as the person who enforces it last saw it."""
    actor.workspace.lock()
    if (rule := Rule.find(rule.id)).only_observes and rule.updated_at.isoformat() != seen:
        raise SoitError(Code.CONFLICT, "Someone has changed this rule since you opened it. Look at it again.")
    return RULES.save(actor, {"mode": Rule.Mode.ENFORCE.value}, rule, partial=True)[0]
