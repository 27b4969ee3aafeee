"""An approval as one reader may see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property

from apps.accounts.models import name_for_reading
from apps.approvals import services
from apps.approvals.models import Approval, Vote
from apps.approvals.requests import requirements_of, schema_in
from apps.approvals.requirements import Person, Requirement
from apps.core.data.labelled import label_for, on_one_line
from apps.core.data.redaction import redact
from apps.core.data.text import clip
from apps.ledger.access import readings
from apps.ledger.access.runs import hides_prompts, is_closed_to, may_read_content
from apps.ledger.models import Handover, Run, Step, StepType
from apps.ledger.storage.content import Contents
from apps.observe.runs.contents import Reader
from apps.observe.runs.lead_up import turns_before
from apps.observe.runs.traced_arguments import TracedArgument, conditions_behind, traced_arguments
from apps.observe.runs.transcript import Turn
from apps.policy.past import Provenance
from apps.policy.recorded_calls import names_in, names_that_matter
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

SHOWN_STEPS = 20
_BRIEF_BYTES = 120


@dataclass(frozen=True)
class Need:
    requirement: Requirement
    still_needed: int


@dataclass
class ShownApproval:
    approval: Approval
    _actor: Actor
    _person: Person

    @property
    def run(self) -> Run:
        return self.approval.run

    @cached_property
    def is_approver(self) -> bool:
        may_decide = self._actor.in_scope(Action.GOVERN) and not self._actor.is_service
        return may_decide and services.is_named(self._person, self.approval)

    @property
    def headline(self) -> str:
        """Who wants to do what."""
        run, (kind, _, name) = self.run, self.approval.target.partition(":")
        if self.approval.is_of_a_node:
            return f"The workflow {run.name} asks for approval at {name}"
        source, _, tool = name.partition(":")
        what = {"model": f"the model {name}", "mcp_tool": f"{tool} on {source}"}.get(kind, tool or name)
        if run.is_run_by_its_client:
            return f"An outside agent wants to run {what}"
        if run.is_direct:
            return f"{name_for_reading(run.principal)} wants to call {what}"
        return f"The {run.mode.replace('_', ' ')} {run.name} wants to call {what}"

    @property
    def is_own(self) -> bool:
        return self._actor.user_id == self.run.principal_id

    @property
    def content_visible(self) -> bool:
        return self.is_approver or may_read_content(self._actor, self.run)

    @cached_property
    def is_lead_up_closed(self) -> bool:
        """An approver then sees the call itself, and nothing of what led to it."""
        return is_closed_to(self._actor, self.run)

    @cached_property
    def is_prompt_closed(self) -> bool:
        return services.is_prompt_closed_to(self._actor, self.approval)

    @property
    def may_reject(self) -> bool:
        has_voted = any(vote.user_id == self._actor.user_id for vote in self._votes)
        return self.is_approver and self.approval.status == Approval.State.PENDING and not has_voted

    @property
    def may_approve(self) -> bool:
        counts = self.may_reject and bool(services.rules_for(self._person, self.approval))
        return counts and not self.is_prompt_closed

    @property
    def call_status(self) -> str | None:
        step = self.approval.step
        return step.tool_call.status if hasattr(step, "tool_call") else None

    @property
    def needs(self) -> list[Need]:
        return [
            Need(need, services.still_needed(need, self._votes)) for need in requirements_of(self.approval)
        ]

    @property
    def votes(self) -> list[dict[str, Any]]:
        return [
            {
                "by": vote.email,
                "decision": "approve" if vote.approves else "reject",
                "note": redact(vote.note) if self.content_visible else None,
                "created_at": vote.created_at,
            }
            for vote in self._votes
        ]

    @cached_property
    def call(self) -> dict[str, Any]:
        """The call to approve, unredacted for an approver, who must see everything that they approve."""
        digest = self.approval.digest
        is_closed = self.approval.step.type == StepType.MODEL and hides_prompts(self._actor, self.run)
        is_open = (self.is_approver or (self.content_visible and not is_closed)) and not self.is_prompt_closed
        stored = is_open and Reader(Contents([self.run], [digest]), True).value(self.run, digest)
        return (stored if self.is_approver else redact(stored)) or dict.fromkeys(
            ["arguments", "request", "definition"]
        )

    @cached_property
    def provenance(self) -> list[TracedArgument] | None:
        if not self._has_a_tools_arguments:
            return None
        mattering = names_in(conditions_behind(self.approval))
        sees_all = self.is_approver and not self.is_lead_up_closed
        return traced_arguments(
            self._actor, self.approval, self.call["arguments"], mattering, is_approver=sees_all
        )

    @property
    def schema(self) -> Any:
        return schema_in(self.call["definition"])

    @property
    def untrusted_arguments(self) -> set[str]:
        """The names of those with a value that was first said in untrusted text."""
        return {one.name for one in self.provenance or () if one.provenance == Provenance.UNTRUSTED}

    @property
    def in_brief(self) -> list[tuple[str, str]]:
        """A few labels with their values, redacted and shortened. What the rules read comes first."""
        if not isinstance(arguments := self.call["arguments"], dict):
            return []
        if self.approval.is_of_a_node:
            return [("Message", clip(on_one_line(redact(arguments.get("message"))), _BRIEF_BYTES))]
        first = names_that_matter(arguments, conditions_behind(self.approval))
        names = list(dict.fromkeys([*first, *arguments]))[: max(len(first), 3)]
        brief = [
            (clip(label_for(name, self.schema), _BRIEF_BYTES), clip(on_one_line(value), _BRIEF_BYTES))
            for name, value in redact({name: arguments[name] for name in names}).items()
        ]
        return [*brief, ("Other arguments", str(more))] if (more := len(arguments) - len(names)) else brief

    @cached_property
    def conversation(self) -> list[Turn]:
        if not self.content_visible or self.is_lead_up_closed:
            return []
        return turns_before(self._actor, self.approval, is_approver=self.is_approver)

    @property
    def _has_a_tools_arguments(self) -> bool:
        return self.approval.step.type == StepType.TOOL and isinstance(self.call["arguments"], dict)

    @property
    def lead_up(self) -> dict[str, Any] | None:
        if not self.content_visible or self.is_lead_up_closed:
            return None
        steps = Step.objects.filter(run=self.run, id__lt=self.approval.step_id).order_by("-id")[:SHOWN_STEPS]
        before, run = [], self.run
        while run.parent is not None:
            run = run.parent
            before.append(run)
        if self.run.is_run_by_its_client:
            answers = Handover.in_answers().filter(tool_call__run=self.run).values("answer_run_id")
            before += Run.objects.filter(id__in=answers)
        before = [one for one in before if self.is_approver or may_read_content(self._actor, one)]
        readings.record(self._actor, before, readings.Via.APPROVAL)
        parents = [{"run_id": one.id, "name": one.name, "input": one.input_summary} for one in before]
        return {
            "input": self.run.input_summary,
            "parents": parents,
            "steps": [
                {"key": step.key, "target": step.target, "status": step.status, "output": step.output_summary}
                for step in reversed(steps)
            ],
        }

    @cached_property
    def _votes(self) -> list[Vote]:
        return services.current_votes(self.approval)


def show_approvals(actor: Actor, approvals: Sequence[Approval]) -> list[ShownApproval]:
    shown = _as_seen_by(actor, approvals)
    readings.record(actor, [one.run for one in shown if one.content_visible], readings.Via.APPROVAL)
    return shown


def count_to_approve(actor: Actor, approvals: Sequence[Approval]) -> int:
    return sum(shown.may_approve for shown in _as_seen_by(actor, approvals))


def _as_seen_by(actor: Actor, approvals: Sequence[Approval]) -> list[ShownApproval]:
    if not approvals:
        return []
    person = services.person_of(actor)
    return [ShownApproval(approval, actor, person) for approval in approvals]
