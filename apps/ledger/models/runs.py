"""Runs, their steps and their events."""

from collections.abc import Sequence
from typing import Any

from django.db import models
from django.db.models.functions import Coalesce
from django.db.models.lookups import IsNull
from django.utils import timezone
from django.utils.functional import cached_property

from apps.core.crypto import keyring
from apps.core.crypto.fields import (
    EncryptedJSON,
    EncryptedText,
    PartlyEncryptedName,
    SearchableLabels,
    SearchableText,
)
from apps.core.data import money
from apps.core.data.refs import INVENTED_TOOL, without_invented_name
from apps.core.db.leases import Leased
from apps.core.errors import Code, SoitError
from apps.core.models import JSONText
from apps.ledger.decisions import Decisions
from apps.ledger.models.keys import index_if_set, unindexed_workspace
from apps.ledger.models.subjects import Subject, SubjectVersion, Thread
from apps.ledger.statuses import ENDED, WAITING_FOR_A_PERSON, Status
from apps.ledger.waiting import WaitingOn, WaitReason
from apps.tenancy.models import Scoped, cost_center_field

NO_NAMES = models.Value("[]", models.TextField())


class Work(Scoped):
    """What runs and steps share. The summaries are for people; the digests name the whole `Content`.

    A direct run's summary may be the only copy of its content, so only an erasure may change it.
    """

    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    request_hash = models.CharField(max_length=64)
    input_summary = EncryptedText("input", blank=True)
    input_digest = models.CharField(max_length=64, blank=True)
    output_summary = EncryptedText("output", blank=True)
    output_digest = models.CharField(max_length=64, blank=True)
    error_code = models.CharField(max_length=40, blank=True)
    error_message = EncryptedText(blank=True)
    ended_at = models.DateTimeField("ended", null=True)

    class Meta(Scoped.Meta):
        abstract = True

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def error(self) -> dict[str, str] | None:
        return {"code": self.error_code, "message": self.error_message} if self.error_code else None

    @property
    def duration_ms(self) -> int | None:
        return round((self.ended_at - self.created_at).total_seconds() * 1000) if self.ended_at else None


class Origin(models.TextChoices):
    """Whether the run is a retry or a replay, and of which kind."""

    RETRY = "retry"
    RECORDED = "recorded", "Recorded: every call is answered from the ledger. Nothing is sent or spent"
    REHEARSAL = "rehearsal", "Rehearsal: models and reads are called. Other tools stop at the boundary"
    LIVE = "live", "Live: all that it did is done again, writes too"


#: A filter for runs that need a worker, now or later. Written as `ended_at IS NULL`, it would tempt a query
#: planner to read all of a workspace's open runs through another index.
QUEUED = models.Q(IsNull(Coalesce("lease_expires_at", "ended_at"), True), due_at__isnull=False)


class Run(Work, Leased):
    id_prefix = "run"

    workspace = unindexed_workspace()
    mode = models.CharField(
        max_length=16, help_text="Its subject's kind, or for a direct call the step's type."
    )
    name = models.CharField(max_length=254, help_text="Its subject's name, or the ref that was called.")
    subject = models.ForeignKey(Subject, models.PROTECT, null=True, related_name="+", db_index=False)
    version = models.ForeignKey(SubjectVersion, models.PROTECT, null=True, related_name="+", db_index=False)
    thread = models.ForeignKey(Thread, models.PROTECT, null=True, related_name="runs", db_index=False)
    #: A thread with no subject. If a direct call's caller named it, it is also the call's `thread`.
    conversation = models.ForeignKey(Thread, models.PROTECT, null=True, related_name="calls", db_index=False)
    #: For a child, the `spending_thread_id` of the run at the top of its tree.
    root_thread_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    #: The dollars that its caller allows its whole conversation, or "".
    conversation_budget = models.CharField(max_length=32, blank=True, default="", db_default="")
    #: For a turn of a conversation, until it is erased: the digests by which `recognition` finds it.
    chain = models.BigIntegerField(null=True)
    answer_digest = models.BigIntegerField(null=True)
    #: For a turn, the tokens in its request, if the provider of the model that it names counted them.
    input_tokens = models.BigIntegerField(null=True)
    #: The request's `Parts.settings_digest`, under which they were counted.
    counted_under = models.BigIntegerField(null=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children", db_index=False)
    source = models.ForeignKey("self", models.PROTECT, null=True, related_name="successors", db_index=False)
    origin = models.CharField(max_length=16, choices=Origin, blank=True)
    #: For a replay, the key of the first step that is not simply taken from its source.
    from_step = models.CharField(max_length=255, blank=True)
    #: For a recorded replay, the key of the first step that differs from its source.
    diverged_at = models.CharField(max_length=255, blank=True)
    #: For a child, the run at the top of its tree.
    root = models.ForeignKey("self", models.PROTECT, null=True, related_name="descendants", db_index=False)
    depth = models.PositiveSmallIntegerField(default=0)
    #: The ids of its subject and of its ancestors' subjects, for the holds and budgets that name any of them.
    lineage = models.TextField(blank=True)
    #: Whether text from an untrusted source has entered the run; and whether it had before the first step.
    untrusted = models.BooleanField(default=False)
    began_untrusted = models.BooleanField(default=False)
    attempt_no = models.PositiveIntegerField(default=1)
    sandbox = models.BooleanField(default=False)

    tenant_id = models.CharField(max_length=40)
    principal_id = models.CharField(max_length=40)
    principal = models.CharField(max_length=254)
    api_key_id = models.CharField(max_length=40, blank=True)
    key_line = models.CharField(max_length=40, blank=True)
    end_user = SearchableText(blank=True)
    metadata = SearchableLabels(default=dict)
    #: With the principal, the key and the end user, what its costs are charged to. They are set when the run
    #: is made, and never change. The lists are sorted.
    cost_center = cost_center_field()
    groups = JSONText(default=list, db_default=NO_NAMES)
    tags = JSONText(default=list, db_default=NO_NAMES)
    trace_id = models.CharField(max_length=32)
    parent_span_id = models.CharField(max_length=16, blank=True, default="", db_default="")
    request_id = models.CharField(max_length=64, blank=True)
    #: The entry point that started the run, a `Source`. The field `source` is the run that it was made from.
    door = models.CharField(max_length=16, default="unknown", db_default="unknown")
    idempotency_key = SearchableText(blank=True)
    #: The upstream gets the caller's idempotency key unchanged. It cannot tell our principals apart, so only
    #: one of them may forward a given key.
    forwards_key = models.BooleanField(default=False)

    sealed_salt = models.BinaryField()
    #: How `content.fingerprint` writes a request before it hashes it.
    fingerprint_version = models.PositiveSmallIntegerField(default=2, db_default=1)
    pinned_digest = models.CharField(max_length=64, blank=True)
    event_count = models.PositiveIntegerField(default=0)
    #: How many of its first events have no rows. See `ledger.implied_events`.
    implied_events = models.PositiveSmallIntegerField(default=0, db_default=0)
    waiting_on: "models.Field[WaitingOn | None, WaitingOn | None]" = EncryptedJSON(
        null=True, content=["message"]
    )
    #: When the clock found the run's lease lapsed, and so let workers take the run over.
    woken_at = models.DateTimeField(null=True)
    #: The status that the run was asked to go to. Any process may set it; the lease owner reads it in each
    #: commit.
    halt = models.CharField(max_length=20, blank=True)
    deadline_at = models.DateTimeField(null=True)
    #: When the run's content was erased. Its salt is usually erased too.
    erased_at = models.DateTimeField(null=True)
    #: When an erasure reached its labels and error texts, which retention keeps.
    labels_erased_at = models.DateTimeField(null=True)
    #: The run was given a copy of content that its principal may not read, so they may not read its own.
    is_withheld = models.BooleanField(default=False)

    #: True if the run was found by its idempotency key, and not started by this request.
    is_repeat = False
    #: True if this request has just created the run, which so far has only its input and one event.
    is_fresh = False
    #: If it is fresh, the `Content` rows that were stored with it.
    fresh_contents: Sequence[Any] = ()

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "principal_id", "idempotency_key"],
                condition=~models.Q(idempotency_key=""),
                name="run_idempotency_key_unique",
            ),
            models.UniqueConstraint(
                fields=["workspace", "idempotency_key"],
                condition=models.Q(forwards_key=True) & ~models.Q(idempotency_key=""),
                name="run_forwarded_key_unique",
            ),
            models.UniqueConstraint(
                fields=["source"], condition=models.Q(origin="retry"), name="one_retry_per_run"
            ),
            models.CheckConstraint(
                condition=models.Q(status__in=sorted(ENDED), ended_at__isnull=False, lease_expires_at=None)
                | (~models.Q(status__in=sorted(ENDED)) & models.Q(ended_at=None)),
                name="run_ends_whole",
            ),
        ]
        indexes = [
            models.Index(fields=["workspace", "id"]),
            *(
                index_if_set("run", field)
                for field in ("subject", "version", "thread", "conversation", "parent", "source", "root")
            ),
            models.Index(fields=["workspace", "due_at"], condition=QUEUED, name="run_queue"),
            models.Index(
                fields=["lease_expires_at"],
                condition=models.Q(lease_expires_at__isnull=False),
                name="run_leased",
            ),
            models.Index(
                fields=["deadline_at"],
                condition=models.Q(deadline_at__isnull=False, ended_at=None),
                name="run_deadline",
            ),
            models.Index(fields=["status"], condition=models.Q(status="paused"), name="run_paused"),
            models.Index(fields=["workspace", "ended_at"], name="run_by_end"),
            models.Index(
                fields=["workspace", "ended_at"],
                condition=models.Q(erased_at=None, ended_at__isnull=False, depth=0),
                name="run_not_erased",
            ),
            # These digests are under a key of the workspace's, so they need no workspace before them.
            models.Index(
                fields=["chain", "created_at"],
                condition=models.Q(chain__isnull=False),
                name="turn_by_chain",
            ),
            models.Index(
                fields=["answer_digest", "created_at"],
                condition=models.Q(answer_digest__isnull=False),
                name="turn_by_answer",
            ),
            models.Index(fields=["conversation"], condition=models.Q(untrusted=True), name="run_untrusted"),
        ]

    def __str__(self) -> str:
        return self.id

    @property
    def subject_kind(self) -> str:
        return self.subject.kind if self.subject else self.mode

    @property
    def is_direct(self) -> bool:
        return self.version_id is None

    @property
    def is_run_by_its_client(self) -> bool:
        """Whether it is one tool call that SOIT judges, and that a client makes."""
        return self.is_direct and self.name.startswith(CLIENT_TOOL_PREFIX)

    @property
    def spending_thread_id(self) -> str:
        """The conversation that a budget for each conversation charges it to, or "" if it is in none."""
        return self.root_thread_id if self.depth else self.conversation_id or self.thread_id or ""

    @property
    def id_of_own_conversation(self) -> str:
        """The id that a conversation with no name has if this run opened it: its own, with another prefix."""
        return Thread.id_prefix + self.id.removeprefix(self.id_prefix)

    @classmethod
    def id_of_opener(cls, conversation_id: str) -> str:
        """The reverse of `id_of_own_conversation`. For any other thread, no run has this id."""
        return cls.id_prefix + conversation_id.removeprefix(Thread.id_prefix)

    @property
    def takes_from_the_record(self) -> bool:
        """Whether this is a replay that reuses recorded answers.

        Such a replay cannot be retried, because the retry would really send those calls.
        """
        return bool(self.from_step) or self.origin in (Origin.RECORDED, Origin.REHEARSAL)

    @property
    def is_regenerated(self) -> bool:
        """Whether it is a live replay that takes its source's place in their thread."""
        return self.origin == Origin.LIVE and self.thread_id is not None

    def allows(self, ref: str) -> bool:
        """Whether the run's allowlist permits `ref`.

        A client tool needs no entry: nothing is sent for it, and only its own run resolves it.
        """
        return self.version is None or ref in self.version.allowlist or ref.startswith(CLIENT_TOOL_PREFIX)

    @property
    def pending_halt(self) -> str:
        return "" if self.has_ended or self.halt == self.status else self.halt

    @property
    def wait_reason(self) -> WaitReason | None:
        return self.waiting_on.get("reason") if self.waiting_on else None

    @property
    def awaited_id(self) -> str:
        """The id of what the run waits for. Ask only when its status says that there is one."""
        assert self.waiting_on is not None
        return self.waiting_on["id"]

    @property
    def needs_a_person(self) -> bool:
        """Whether the run waits for a person.

        A run that is due has had its answer, and only waits for a worker.
        """
        return self.status in WAITING_FOR_A_PERSON and (self.due_at is None or self.due_at > timezone.now())

    @cached_property
    def salt(self) -> bytes:
        """The key of this run's digests, so that nobody can confirm a guess at its content from the rows."""
        if not self.sealed_salt:
            raise self.erased()
        return keyring.decrypt(self.sealed_salt, owner=self.id)

    def erased(self) -> SoitError:
        message = (
            f"{self.id} has ended as {self.status}, and its content has been erased. Nothing was done again."
        )
        return SoitError(Code.SNAPSHOT_MISSING, message, {"run_id": self.id, "erased": True})


#: The ref prefix of a tool that a client runs itself.
CLIENT_TOOL_PREFIX = "tool:client:"
HANDED_OVER_PREFIX = "handed over:"


def metered_as_handed_over(ref: str) -> str:
    """The target under which a call with a `Handover` is counted, since most limits do not cover those."""
    return HANDED_OVER_PREFIX + ref


class StepType(models.TextChoices):
    MODEL = "model"
    TOOL = "tool"
    CHILD = "child"
    RETRIEVAL = "retrieval"
    MEMORY_WRITE = "memory_write"
    #: What an executor does by itself, such as a choice or a wait. It sends nothing, and passes no gate.
    NODE = "node"


class Step(Work):
    id_prefix = "step"

    run = models.ForeignKey(Run, models.PROTECT, related_name="steps", db_index=False)
    key = models.CharField(max_length=255)
    type = models.CharField(max_length=16, choices=StepType)
    target = PartlyEncryptedName(content_prefix=INVENTED_TOOL)
    child = models.ForeignKey(Run, models.PROTECT, null=True, related_name="+", db_index=False)
    #: If the outcome was reused from an earlier run, the step that first produced it.
    source = models.ForeignKey("self", models.PROTECT, null=True, related_name="+", db_index=False)

    decisions: "models.Field[Decisions, Decisions]" = EncryptedJSON(
        default=dict,
        content=["refusal.reason", "refusal.host", "egress.argument_hosts", "egress.destinations"],
    )
    refused_at = models.CharField(max_length=16, blank=True, help_text="The gate that refused it.")
    is_quiet = models.BooleanField(default=False, help_text="Its text is not part of the run's answer.")
    uses_secrets = models.BooleanField(default=False)
    #: Each attempt that was admitted: `started_at`; later `outcome`, `error` and a person's `resolution`.
    attempts = EncryptedJSON(default=list, content=["*.error"])
    #: The worst-case `Charge` of the attempt in flight.
    reservation = models.JSONField(null=True)
    reserved = models.DecimalField(max_digits=28, decimal_places=money.PLACES, null=True)
    #: What content safety found: each with `direction`, `kind`, `action` and `count`, and never the text.
    findings = models.JSONField(default=list)
    #: Another step has all that the executor still needs from this one, so resuming does not read it.
    is_folded = models.BooleanField(default=False, db_default=False)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="step_key_unique")]
        indexes = [
            models.Index(
                fields=["workspace", "id"],
                condition=models.Q(refused_at="budget") | models.Q(refused_at="limit"),
                name="step_over_budget_or_limit",
            ),
            index_if_set("step", "child"),
            index_if_set("step", "source"),
        ]

    def __str__(self) -> str:
        return str(self.target)

    @property
    def audit_name(self) -> str:
        return without_invented_name(self.target)

    @property
    def attempt_results(self) -> list[str]:
        """How each attempt since a person's last resolution ended. An attempt in flight is ""."""
        results: list[str] = []
        for attempt in self.attempts:
            results = [] if "resolution" in attempt else [*results, attempt.get("outcome", "")]
        return results


class RunEvent(Scoped):
    """The run's stream, numbered from 1 in commit order. Its only content is the text of errors and waits."""

    id_prefix = "evt"

    workspace = unindexed_workspace()
    run = models.ForeignKey(Run, models.PROTECT, related_name="events", db_index=False)
    number = models.PositiveIntegerField()
    type = models.CharField(max_length=40)
    step = models.ForeignKey(Step, models.PROTECT, null=True, related_name="+")
    data = EncryptedJSON(default=dict, content=["error.message", "waiting_on.message"])

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="event_number_unique")]


class Feedback(Scoped):
    """A person's rating of a run's answer. Only each person's newest rating counts."""

    id_prefix = "fbk"

    run = models.ForeignKey(Run, models.PROTECT, related_name="feedback")
    rating = models.SmallIntegerField()
    comment = EncryptedText(blank=True)
    author_id = models.CharField(max_length=40)
    author = models.CharField(max_length=254)
