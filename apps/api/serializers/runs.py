"""Runs, steps and costs as the API shows them."""

from typing import Any

from rest_framework import serializers as s

from apps.api.serializers.knowledge import CitationSerializer
from apps.approvals.models import Approval
from apps.core.drf.serializers import Amount
from apps.ledger.models import Artifact, CostEntry, Resolution, ToolCall
from apps.ledger.statuses import Status
from apps.policy.past import Provenance


class BlankAsNull(s.CharField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_null=True, **kwargs)

    def to_representation(self, value: Any) -> Any:
        return value or None


class RunErrorSerializer(s.Serializer[Any]):
    code = s.CharField()
    message = s.CharField()


class EvidenceSerializer(s.Serializer[Any]):
    key = s.CharField()
    status = s.ChoiceField(["pass", "fail", "not_applicable"])
    missing = s.ListField(child=s.CharField())


class FindingSerializer(s.Serializer[Any]):
    step = s.CharField(required=False)
    direction = s.ChoiceField(["outbound", "inbound"])
    kind = s.CharField()
    action = s.CharField()
    count = s.IntegerField()


class QuestionSerializer(s.Serializer[Any]):
    id = s.CharField(source="question.id")
    run_id = s.CharField(source="question.step.run_id")
    step_key = s.CharField(source="question.step.key")
    tool = s.CharField(source="question.step.target", help_text="A ref, or `node:input`.")
    message = s.CharField()
    schema = s.DictField(help_text="Of the `input` that resumes the run.")


class KeptFileSerializer(s.Serializer[Any]):
    file_id = s.CharField(help_text="For `GET /runs/{id}/files/{file}`.")
    name = s.CharField()
    media_type = s.CharField()
    size = s.IntegerField(help_text="In bytes.")


class RunSerializer(s.Serializer[Any]):
    id = s.CharField(source="run.id")
    mode = s.CharField(source="run.mode")
    name = s.CharField(source="run.name")
    status = s.ChoiceField(Status.values, source="run.status")
    subject_kind = s.CharField(source="run.subject_kind")
    subject_id = s.CharField(source="run.subject_id", allow_null=True)
    subject_version_id = s.CharField(source="run.version_id", allow_null=True)
    version = s.IntegerField(
        source="run.version.number",
        allow_null=True,
        help_text="0 for a draft, or a trial with another model.",
    )
    thread_id = s.CharField(source="run.thread.name", allow_null=True)
    conversation_id = s.CharField(source="run.conversation_id", allow_null=True)
    parent_run_id = s.CharField(source="run.parent_id", allow_null=True)
    source_run_id = s.CharField(source="run.source_id", allow_null=True)
    origin = BlankAsNull(source="run.origin", help_text="`retry`, or the mode of a replay.")
    from_step = BlankAsNull(source="run.from_step")
    diverged_at = BlankAsNull(
        source="run.diverged_at", help_text="A recorded replay's first step that differs."
    )
    attempt_no = s.IntegerField(source="run.attempt_no")
    sandbox = s.BooleanField(source="run.sandbox")
    workspace_id = s.CharField(source="run.workspace_id")
    principal = s.CharField(source="run.principal")
    principal_id = s.CharField(source="run.principal_id")
    api_key_id = BlankAsNull(source="run.api_key_id")
    end_user = BlankAsNull(source="run.end_user")
    metadata = s.DictField(source="run.metadata")
    cost_center = BlankAsNull(source="run.cost_center", help_text="As it was when the run was made.")
    groups = s.ListField(child=s.CharField(), source="run.groups", help_text="Its principal's, likewise.")
    tags = s.ListField(child=s.CharField(), source="run.tags")
    trace_id = s.CharField(source="run.trace_id")
    request_id = BlankAsNull(source="run.request_id")
    source = s.CharField(source="run.door", help_text="Where it came in, such as `gateway`.")  # type: ignore[assignment]
    erased_at = s.DateTimeField(source="run.erased_at", allow_null=True, help_text="When its content went.")
    content_visible = s.BooleanField(help_text="If false, every input and output is null for this reader.")
    input = s.JSONField(allow_null=True)
    attachments = KeptFileSerializer(many=True, allow_null=True, help_text="Null in a list of runs.")
    output = s.JSONField(allow_null=True)
    citations = CitationSerializer(
        many=True, allow_null=True, help_text="The passages that it was given. Null in a list of runs."
    )
    error = RunErrorSerializer(source="run.error", allow_null=True)
    waiting_on = s.DictField(source="run.waiting_on", allow_null=True)
    questions = QuestionSerializer(
        many=True, help_text="The input that tools and nodes have asked for. Children's too."
    )
    calls_in_doubt = s.ListField(child=s.CharField(), source="record.doubt_ids", help_text="Children's too.")
    halting = BlankAsNull(
        source="run.pending_halt", help_text="The status that it goes to once its calls settle."
    )
    deadline_at = s.DateTimeField(source="run.deadline_at", allow_null=True)
    cost = Amount(allow_null=True, help_text="USD, children included. Null if any price is unknown.")
    cost_is_estimated = s.BooleanField()
    tokens = s.IntegerField(help_text="Of its own calls, without its children's.")
    untrusted = s.BooleanField(source="run.untrusted")
    evidence = EvidenceSerializer(many=True)
    findings = FindingSerializer(many=True)
    created_at = s.DateTimeField(source="run.created_at")
    ended_at = s.DateTimeField(source="run.ended_at", allow_null=True)


class StartedRunSerializer(RunSerializer):
    idempotent_replay = s.BooleanField(source="run.is_repeat", help_text="An earlier request started it.")


class ResolutionSerializer(s.Serializer[Any]):
    id = s.CharField(source="row.id")
    attempt = s.IntegerField(source="row.attempt")
    outcome = s.ChoiceField(Resolution.Answer.values, source="row.outcome")
    result = s.JSONField(allow_null=True)
    note = s.CharField(allow_null=True)
    resolved_by = s.CharField(source="row.resolved_by")
    created_at = s.DateTimeField(source="row.created_at")


class LateReplySerializer(s.Serializer[Any]):
    attempt = s.IntegerField(source="row.attempt")
    outcome = s.CharField(source="row.ending", help_text="As in a step's `attempts`.")
    result = s.JSONField(allow_null=True, help_text="The result if it succeeded, and otherwise the error.")
    created_at = s.DateTimeField(source="row.created_at")


class ReportedOutcomeSerializer(s.Serializer[Any]):
    status = s.CharField(source="row.status", help_text="`succeeded` or `failed`, in the client's word.")
    result = s.JSONField(allow_null=True)
    run_id = BlankAsNull(source="row.request_run_id", help_text="The model call that brought it, if one did.")
    created_at = s.DateTimeField(source="row.created_at")


class StepToolCallSerializer(s.Serializer[Any]):
    id = s.CharField(source="call.id")
    tool = s.CharField(source="call.tool")
    effect = s.CharField(source="call.effect")
    status = s.ChoiceField(ToolCall.State.values, source="call.status")
    idempotency_key = s.CharField(source="call.idempotency_key")
    request_hash = s.CharField(source="call.request_hash")
    attempt_count = s.IntegerField(source="call.attempt_count")
    outbound_started_at = s.DateTimeField(source="call.outbound_started_at", allow_null=True)
    resolutions = ResolutionSerializer(many=True)
    late_replies = LateReplySerializer(many=True)
    report = ReportedOutcomeSerializer(allow_null=True, help_text="For a call that its client ran.")


class ToolCallSerializer(StepToolCallSerializer):
    run_id = s.CharField(source="run.id")
    step_id = s.CharField(source="call.step_id")
    step_key = s.CharField(source="call.step.key")
    principal = s.CharField(source="run.principal")
    conversation_id = s.CharField(source="run.conversation_id", allow_null=True)
    arguments = s.JSONField(allow_null=True, help_text="Null for a reader who may not see the run's content.")
    attempts = s.ListField(child=s.DictField(), source="call.step.attempts")
    created_at = s.DateTimeField(source="call.created_at")


class StepSerializer(s.Serializer[Any]):
    id = s.CharField(source="step.id")
    key = s.CharField(source="step.key")
    type = s.CharField(source="step.type")
    target = s.CharField(source="step.target")
    status = s.ChoiceField(Status.values, source="step.status")
    input = s.JSONField(allow_null=True)
    output = s.JSONField(allow_null=True)
    error = RunErrorSerializer(source="step.error", allow_null=True)
    decisions = s.DictField(source="step.decisions")
    attempts = s.ListField(child=s.DictField(), source="step.attempts")
    findings = FindingSerializer(many=True, source="step.findings")
    tool_call = StepToolCallSerializer(allow_null=True)
    source_step_id = s.CharField(source="step.source_id", allow_null=True)
    child_run_id = s.CharField(source="step.child_id", allow_null=True)
    created_at = s.DateTimeField(source="step.created_at")
    ended_at = s.DateTimeField(source="step.ended_at", allow_null=True)


class CostSerializer(s.ModelSerializer[CostEntry]):
    step_id = s.CharField()
    amount = Amount(allow_null=True, help_text="Null if the price is unknown.")

    class Meta:
        model = CostEntry
        fields = (
            "id",
            "step_id",
            "attempt",
            "source",
            "source_kind",
            "billing_basis",
            "amount",
            "currency",
            "estimated",
            "quantities",
            "price",
            "created_at",
        )


class ArtifactSerializer(s.ModelSerializer[Artifact]):
    class Meta:
        model = Artifact
        fields = read_only_fields = ("id", "name", "content_type", "size", "sha256", "created_at")


class TraceSerializer(s.Serializer[Any]):
    run_id = s.CharField(source="run.id")
    trace_id = s.CharField(source="run.trace_id")
    usage_summary = s.DictField(child=s.IntegerField())
    charge_summary = s.DictField()


class NeedSerializer(s.Serializer[Any]):
    rule = s.CharField(source="requirement.rule")
    description = s.CharField(source="requirement.description")
    roles = s.ListField(child=s.CharField(), source="requirement.roles")
    groups = s.ListField(child=s.CharField(), source="requirement.groups")
    members = s.ListField(child=s.CharField(), source="requirement.members")
    count = s.IntegerField(source="requirement.count")
    allow_self_approval = s.BooleanField(source="requirement.allow_self_approval")
    still_needed = s.IntegerField()


class VoteSerializer(s.Serializer[Any]):
    by = s.CharField()
    decision = s.ChoiceField(["approve", "reject"])
    note = s.CharField(allow_null=True)
    created_at = s.DateTimeField()


class ApprovalSerializer(s.Serializer[Any]):
    id = s.CharField(source="approval.id")
    status = s.ChoiceField(Approval.State.values, source="approval.status")
    run_id = s.CharField(source="run.id")
    step_id = s.CharField(source="approval.step_id")
    target = s.CharField(source="approval.target")
    name = s.CharField(source="run.name")
    version = s.IntegerField(source="run.version.number", allow_null=True)
    subject_version_id = s.CharField(source="run.version_id", allow_null=True)
    principal = s.CharField(source="run.principal")
    untrusted = s.BooleanField(source="run.untrusted")
    arguments = s.JSONField(
        source="call.arguments", allow_null=True, help_text="Whole, as they would be sent."
    )
    request = s.JSONField(source="call.request", allow_null=True)
    definition = s.JSONField(source="call.definition", allow_null=True)
    arguments_hash = s.CharField(source="approval.arguments_hash")
    definition_digest = s.CharField(source="approval.definition_digest")
    lead_up = s.DictField(allow_null=True, help_text="The run's input, its parents' and its last steps.")
    requirements = NeedSerializer(many=True, source="needs")
    votes = VoteSerializer(many=True)
    may_approve = s.BooleanField()
    revision = s.IntegerField(source="approval.revision")
    expires_at = s.DateTimeField(source="approval.expires_at")
    used_at = s.DateTimeField(source="approval.used_at", allow_null=True)
    call_status = s.ChoiceField(
        ToolCall.State.values,
        allow_null=True,
        help_text="Whether the call was made. Null unless it is a tool's.",
    )
    created_at = s.DateTimeField(source="approval.created_at")


class TracedArgumentSerializer(s.Serializer[Any]):
    path = s.CharField(help_text="Such as `to[0]`.")
    value = s.CharField(help_text="As a short text.")
    matters = s.BooleanField(help_text="A rule that asked for the approval reads it.")
    provenance = s.ChoiceField(
        [one.value for one in Provenance],
        allow_null=True,
        help_text="Null if the conversation cannot be read.",
    )
    source = s.CharField(help_text="The ref of the tool that returned it, or words such as `the user`.")  # type: ignore[assignment]
    passage = s.CharField(allow_null=True, help_text="The text around it there.")


class WholeApprovalSerializer(ApprovalSerializer):
    provenance = TracedArgumentSerializer(
        many=True, allow_null=True, help_text="Where the first 50 values of a tool's arguments came from."
    )


class GivenFeedbackSerializer(s.Serializer[Any]):
    id = s.CharField()
    rating = s.IntegerField()
    comment = s.CharField(allow_null=True)
    by = s.CharField()
    created_at = s.DateTimeField()


class RecordSerializer(s.Serializer[Any]):
    run = RunSerializer(source="*")
    steps = StepSerializer(many=True)
    artifacts = ArtifactSerializer(many=True)
    costs = CostSerializer(source="record.costs", many=True)
    approvals = ApprovalSerializer(many=True)
    feedback = GivenFeedbackSerializer(many=True)
    trace_spec = TraceSerializer(source="*")


class PairSerializer(s.Serializer[Any]):
    key = s.CharField()
    left = StepSerializer(allow_null=True)
    right = StepSerializer(allow_null=True)
    differences = s.ListField(child=s.CharField())


class ComparisonSerializer(s.Serializer[Any]):
    left = RunSerializer()
    right = RunSerializer()
    first_difference = s.CharField(allow_null=True)
    steps = PairSerializer(many=True)
