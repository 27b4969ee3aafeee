"""The prompt that one step sent to a chat model, for one reader."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Q
from rest_framework import serializers

from apps.agents import prompts
from apps.agents.models import KIND as AGENT
from apps.core.data.redaction import redact
from apps.core.errors import Code, SoitError, not_found
from apps.ledger.access import readings, rights
from apps.ledger.access.runs import hides_prompts, readable_runs, require_content
from apps.ledger.models import Artifact, Level, Run, Step, StepType, Subject
from apps.ledger.storage.content import Contents
from apps.llm import file_parts
from apps.llm.protocols import MARK, reading, route_of, without_mark
from apps.llm.protocols.reading import OfferedTool, Said
from apps.llm.response_fields import object_of
from apps.llm.targets.routes import protocol_of_route
from apps.policy import joined_safety, revisions, safety
from apps.policy.screening import PROTOCOL_FIELDS, Action
from apps.tenancy.actors import Actor

_SHOWN_ELSEWHERE = ("messages", "input", "system", "instructions", "tools")


@dataclass(frozen=True)
class Prompt:
    step: Step
    #: In the protocol that it came in, or for SOIT's own in OpenAI's chat format.
    arguments: dict[str, Any]
    #: The kinds of finding that content safety took out before it left.
    redacted: list[str]
    #: Whether values that were sent are hidden from readers, since they are named like passwords.
    hides_values: bool

    @property
    def was_sent(self) -> bool:
        return bool(self.step.attempts)

    @property
    def protocol(self) -> str:
        return route_of(self.arguments) if MARK in self.arguments else "chat"

    @property
    def request(self) -> dict[str, Any]:
        return without_mark(self.arguments)

    @property
    def messages(self) -> list[Said]:
        return reading.said_in_request(protocol_of_route(self.arguments), self.arguments)

    @property
    def tools(self) -> list[OfferedTool]:
        return list(reading.tools_in(self.arguments.get("tools")))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.request.items() if name not in _SHOWN_ELSEWHERE}


class PromptSerializer(serializers.Serializer[Any]):
    step_id = serializers.CharField(source="step.id")
    target = serializers.CharField(source="step.target")
    was_sent = serializers.BooleanField(help_text="False if it was refused, or answered from the record.")
    protocol = serializers.CharField(help_text="The format of `request`: chat, messages or responses.")
    request = serializers.JSONField(
        help_text="As it left the gates, before any translation for its provider."
    )
    redacted = serializers.ListField(child=serializers.CharField(), help_text="What content safety took out.")
    hides_values = serializers.BooleanField(
        help_text="Values named like passwords were sent, and are not shown."
    )


def prompt_of(actor: Actor, run: Run, step_id: str) -> Prompt:
    """Takes a run that the actor may see, and a step's id."""
    require_content(actor, run)
    if (step := run.steps.filter(id=step_id).first()) is None:
        raise not_found("step", step_id)
    if run.erased_at:
        raise run.erased()
    readings.record(actor, [run], readings.Via.RUN)
    request = _request_of(actor, run, step) if step.type == StepType.MODEL else {}
    if not reading.is_chat(protocol_of_route(request), request):
        raise SoitError(Code.CONFLICT, "This step has no prompt on record. Its input is on the run's page.")
    removed = _redactions(step.findings) if step.attempts else {}
    sent = _as_redacted(actor, step, request, removed) if removed else request
    if run.mode == AGENT:
        # A provider's own state goes back to it in its own form, and is nothing to read.
        messages = [{name: one[name] for name in one if name != "state"} for one in sent["messages"]]
        messages = file_parts.for_reading(messages)
        sent = {**sent, "messages": messages}
    shown = redact(sent)
    return Prompt(step, shown, sorted(removed), hides_values=shown != sent)


def require_to_download(actor: Actor, run: Run, artifact: Artifact) -> None:
    """An agent's prompt is stored if it needed approval, and a long one is an artifact."""
    if not hides_prompts(actor, run):
        return
    in_steps = run.steps.filter(type=StepType.MODEL).values("input_digest")
    in_approvals = run.approvals.filter(step__type=StepType.MODEL).values("digest")
    if run.contents.filter(Q(digest__in=in_steps) | Q(digest__in=in_approvals), artifact=artifact).exists():
        raise SoitError(Code.FORBIDDEN, "This has instructions that you may not read.")


def _request_of(actor: Actor, run: Run, step: Step) -> dict[str, Any]:
    contents = Contents([run], [run.pinned_digest, step.input_digest])
    if run.mode != AGENT:
        if hides_prompts(actor, run):
            raise SoitError(Code.FORBIDDEN, "This prompt is part of the workflow, which you may not read.")
        return object_of(contents.value(run.id, step.input_digest))
    pinned = contents.value(run.id, run.pinned_digest)
    _require_definitions(actor, run, pinned)
    history = Run.objects.filter(id__in=pinned["history"])
    if history.exclude(id__in=readable_runs(actor).filter(id__in=pinned["history"]).values("id")).exists():
        raise SoitError(Code.FORBIDDEN, "This prompt has earlier turns that you may not read.")
    readings.record(actor, history, readings.Via.RUN)
    if (request := prompts.request_of(run, step, pinned)) is None:
        message = (
            "This prompt can no longer be shown exactly: an earlier turn in it has been erased or settled."
        )
        raise SoitError(Code.SNAPSHOT_MISSING, message)
    return request


def _require_definitions(actor: Actor, run: Run, pinned: dict[str, Any]) -> None:
    """A prompt has its agent's instructions, and the descriptions of the agents that were offered to it."""
    assert run.subject is not None
    rights.require(actor, run.subject, Level.VIEW)
    hidden = {one.ref for one in Subject.objects.filter(id__in=rights.hidden_from(actor))}
    if run.principal_id != actor.user_id and any(tool["ref"] in hidden for tool in pinned["tools"]):
        raise SoitError(
            Code.FORBIDDEN, "This prompt describes something restricted. You need a grant on that too."
        )


def _redactions(findings: list[dict[str, Any]]) -> dict[str, int]:
    return {
        found["kind"]: found["count"]
        for found in findings
        if found["direction"] == safety.OUTBOUND and found["action"] == Action.REDACT
    }


def _as_redacted(actor: Actor, step: Step, request: dict[str, Any], removed: dict[str, int]) -> Any:
    """Screens the request again, under the policy's revision that the step passed."""
    document = revisions.find(actor.workspace, str(step.decisions["policy"]["revision"])).document
    settings = joined_safety.joined({"patterns": [], **document["safety"]}, document.get("tenant_safety", {}))
    screened = safety.apply(safety.screens_for(settings)[safety.OUTBOUND], request, PROTOCOL_FIELDS)
    if _redactions(screened.findings) != removed:
        message = "This prompt can no longer be shown exactly: what was redacted in it cannot be found again."
        raise SoitError(Code.SNAPSHOT_MISSING, message)
    return screened.value
