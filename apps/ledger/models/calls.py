"""Tool calls, and what becomes known about them afterwards."""

from django.db import models

from apps.core.crypto.fields import EncryptedText, PartlyEncryptedName, SearchableText
from apps.core.data.refs import INVENTED_TOOL, without_invented_name
from apps.ledger.models.runs import Run, Step
from apps.tenancy.models import Scoped


class Effect(models.TextChoices):
    READ = "read", "Read: changes nothing, so it may be tried again"
    IDEMPOTENT = "idempotent", "Idempotent: the far side honours Idempotency-Key"
    WRITE = "write", "Write: must never happen twice"

    @classmethod
    def strictest(cls, *effects: str) -> str:
        return max(effects, key=cls.values.index)


class ToolCall(Scoped):
    id_prefix = "call"

    class State(models.TextChoices):
        REFUSED = "refused"
        DRY_RUN = "dry_run"
        REPLAYED = "replayed"
        WAITING_APPROVAL = "waiting_approval"
        WAITING_INPUT = "waiting_input"
        SENT = "sent"
        #: A client was given it to run, and has not said what came of it. Nobody waits for that.
        UNREPORTED = "unreported"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        IN_DOUBT = "in_doubt"
        #: A person asked for it to be sent again, and it has not been yet.
        RESEND = "resend"

    step = models.OneToOneField(Step, models.PROTECT, related_name="tool_call")
    run = models.ForeignKey(Run, models.PROTECT, related_name="tool_calls")
    tool = PartlyEncryptedName(content_prefix=INVENTED_TOOL)
    effect = models.CharField(max_length=16, choices=Effect, blank=True)
    status = models.CharField(max_length=16, choices=State)
    idempotency_key = SearchableText(blank=True)
    request_hash = models.CharField(max_length=64)
    attempt_count = models.PositiveIntegerField(default=0)
    outbound_started_at = models.DateTimeField(null=True)

    class Meta(Scoped.Meta):
        indexes = [
            models.Index(fields=["workspace"], condition=models.Q(status="in_doubt"), name="call_in_doubt")
        ]

    def __str__(self) -> str:
        return str(self.tool)

    @property
    def audit_name(self) -> str:
        return without_invented_name(self.tool)


class CallInDoubt(ToolCall):
    """Gives the inbox a section of its own in the admin."""

    class Meta:
        proxy = True
        base_manager_name = Scoped.Meta.base_manager_name
        verbose_name_plural = "calls in doubt"


class LateRecord(Scoped):
    """What became known about an attempt after it had no answer. It may come after the run has ended."""

    tool_call = models.ForeignKey(ToolCall, models.PROTECT, related_name="%(class)ss", db_index=False)
    attempt = models.PositiveIntegerField()
    #: The digest of the result or the error, which is stored with the run's content.
    digest = models.CharField(max_length=64, blank=True)

    class Meta(Scoped.Meta):
        abstract = True
        ordering = ["attempt"]
        constraints = [models.UniqueConstraint(fields=["tool_call", "attempt"], name="one_%(class)s")]


class Resolution(LateRecord):
    id_prefix = "res"

    class Answer(models.TextChoices):
        HAPPENED = "happened", "It happened"
        RESEND = "resend", "Send it again"
        FAIL = "fail", "Fail it"

    outcome = models.CharField(max_length=16, choices=Answer)
    note = EncryptedText(blank=True)
    resolved_by = models.CharField(max_length=254)


class LateAnswer(LateRecord):
    id_prefix = "late"

    ending = models.CharField(max_length=16)


class Question(LateRecord):
    """The input that an upstream asked for at the end of an attempt, or that an executor asks for itself."""

    id_prefix = "qst"

    step = models.ForeignKey(Step, models.PROTECT, related_name="+")
    tool_call = models.ForeignKey(  # type: ignore[assignment]
        ToolCall, models.PROTECT, null=True, related_name="questions", db_index=False
    )
    is_held_open = models.BooleanField(default=False)
    #: When the question was answered, or the upstream stopped waiting.
    closed_at = models.DateTimeField(null=True)
    answer_digest = models.CharField(max_length=64, blank=True)
    answered_by = models.CharField(max_length=254, blank=True)
    #: The upstream's next message on an open call, encrypted. The listening process leaves it for the next
    #: attempt.
    sealed_sequel = models.BinaryField(null=True)


class OpenCall(Scoped):
    """A run whose caller has no outcome yet. While this row exists, an equal request is a repeat."""

    id_prefix = "open"
    #: As `request_digest`, marks a model call whose answer is held. See `actions.held_answers`.
    HELD_ANSWER = "held answer"

    run = models.OneToOneField(Run, models.PROTECT, related_name="+")
    principal_id = models.CharField(max_length=40)
    target = models.CharField(max_length=254)
    #: Set if the call is open only because its caller hung up. After this time, an equal call is a new one.
    expires_at = models.DateTimeField(null=True)
    #: A keyed digest of the request whose caller hung up.
    request_digest = models.CharField(max_length=64, blank=True, default="", db_default="")
    #: Whether a repeat has come since the last hang-up.
    is_awaited = models.BooleanField(default=False, db_default=False)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["principal_id", "target", "request_digest"])]


class RequestInFlight(Scoped):
    """A write with no idempotency key, which a process is serving. See `actions.requests_in_flight`."""

    id_prefix = "flight"

    process = models.CharField(max_length=40, default="", db_default="")
    principal_id = models.CharField(max_length=40)
    target = models.CharField(max_length=254)
    request_digest = models.CharField(max_length=64)
    #: How often others have asked whether its client is connected, and the last question answered with yes.
    asked = models.PositiveIntegerField(default=0)
    confirmed = models.PositiveIntegerField(default=0)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["principal_id", "target", "request_digest"])]


class Observation(Scoped):
    """Finds the calls that an observing rule would have stopped. `Step.decisions` has the record."""

    id_prefix = "obs"

    step = models.ForeignKey(Step, models.PROTECT, related_name="+")
    rule = models.CharField(max_length=80)
    #: `deny` or `require_approval`.
    outcome = models.CharField(max_length=16)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["workspace", "rule", "id"])]
