"""Collects the facts about an ended run and its descendants that expectations can test."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from django.db.models import Q

from apps.core.data import money
from apps.core.data.refs import INVENTED_TOOL
from apps.core.errors import Code
from apps.ledger.models import CostEntry, Run, Step, StepType
from apps.ledger.outcomes import AttemptResult
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents

_NOT_TOOLS = (StepType.MODEL, StepType.NODE)
#: Errors caused by the workspace's set-up or a passing outage, not by the version under test.
_ENVIRONMENT_ERRORS = {
    *(Code.EGRESS_DENIED, Code.SECRET_NOT_FOR_HOST, Code.TOOL_DEFINITION_CHANGED, Code.FORBIDDEN),
    *(Code.BUDGET_EXCEEDED, Code.PRICE_REQUIRED, Code.RATE_LIMITED, Code.SERVICE_UNAVAILABLE),
    *(Code.PROVIDER_ERROR, Code.NOT_IN_ALLOWLIST, Code.NOT_FOUND, Code.CONFLICT, Code.INTERNAL_ERROR),
}
_ACCESS_DENIED_STATUSES = (401, 402, 403, 407)
_UNANSWERED = (AttemptResult.UNSENT, AttemptResult.DECLINED, AttemptResult.ERRORED, AttemptResult.UNKNOWN)


def family_of(run: Run) -> list[Run]:
    return list(Run.objects.filter(Q(id=run.id) | Q(root_id=run.id)))


def steps_of(family: Sequence[Run]) -> list[Step]:
    return list(Step.objects.filter(run__in=family).order_by("id"))


def is_tool_call(step: Step) -> bool:
    """Whether the step calls a tool, an agent, a workflow, a knowledge base or a skill.

    A knowledge base's own retrieval steps do not count.
    """
    return step.type not in (*_NOT_TOOLS, StepType.RETRIEVAL)


def status_of(step: Step) -> str:
    return "refused" if step.refused_at else str(step.status)


def environment_failures_of(run: Run) -> Iterator[Step]:
    """Yields the tool calls that failed because the tool was down or not permitted.

    An agent carries on without such a tool, so its case could pass for the wrong reason.
    """
    failed = Step.objects.filter(Q(run=run) | Q(run__root_id=run.id), status=Status.FAILED).order_by("id")
    for step in (one for one in failed if is_tool_call(one) and not one.target.startswith(INVENTED_TOOL)):
        if (
            _was_denied_or_unanswered(step)
            if step.attempt_results
            else step.error_code in _ENVIRONMENT_ERRORS
        ):
            yield step


def _was_denied_or_unanswered(step: Step) -> bool:
    error = Contents([step.run], [step.output_digest]).value(step.run_id, step.output_digest)
    return (
        step.attempt_results[-1] in _UNANSWERED or error["details"].get("status") in _ACCESS_DENIED_STATUSES
    )


def cost_of(run: Run) -> str | None:
    """Returns the cost of the run and its descendants, or None if any price is unknown."""
    amounts = CostEntry.objects.filter(Q(run=run) | Q(run__root_id=run.id)).values_list("amount", flat=True)
    return total(list(amounts))


def total(amounts: Sequence[Decimal | str | None]) -> str | None:
    known = [Decimal(amount) for amount in amounts if amount is not None]
    return money.as_text(money.rounded(sum(known, Decimal(0)))) if len(known) == len(amounts) else None


def facts_of(run: Run, cost: str | None) -> dict[str, Any]:
    """Returns the variables that expectations can use. Raises if the run's content is gone.

    An unknown cost is left out, so that no expectation about it can pass.
    """
    family = family_of(run)
    steps = steps_of(family)
    calls = [step for step in steps if is_tool_call(step)]
    contents = Contents(family, [run.output_digest, *(step.input_digest for step in calls)])
    return {
        "output": contents.value(run.id, run.output_digest),
        "tools_called": [step.target for step in calls],
        "calls": [
            {
                "tool": step.target,
                "arguments": contents.value(step.run_id, step.input_digest),
                "status": status_of(step),
            }
            for step in calls
        ],
        "steps": sum(step.type != StepType.NODE for step in steps),
        **({} if cost is None else {"cost": float(cost)}),
    }
