"""Suites, the release policy, releases, and reports with their results."""

from django.db import models

from apps.core.crypto.fields import EncryptedJSONText, EncryptedText, SearchableLabels, SearchableText
from apps.core.data.canonical import digest
from apps.ledger.models import Subject, SubjectVersion
from apps.tenancy.models import Named, Scoped


class Suite(Named):
    id_prefix = "sui"

    description = models.TextField(blank=True)
    agent = models.CharField(max_length=64, null=True)  # noqa: DJ001
    workflow = models.CharField(max_length=64, null=True)  # noqa: DJ001
    gate = models.BooleanField(default=False)
    judge_model = models.CharField(max_length=64, null=True)  # noqa: DJ001
    concurrency = models.PositiveSmallIntegerField(default=4)
    timeout_seconds = models.FloatField(default=300)
    cases = EncryptedJSONText(default=list)

    @property
    def subject_kind(self) -> str:
        return "agent" if self.agent else "workflow"

    @property
    def subject_name(self) -> str:
        return self.agent or self.workflow or ""

    @property
    def subject(self) -> Subject | None:
        """The agent or workflow under test. None only while a manifest that defines both is applied."""
        return Subject.present().filter(kind=self.subject_kind, name=self.subject_name).first()

    @property
    def digest(self) -> str:
        """A hash of every field that affects whether a version passes."""
        return digest([self.agent, self.workflow, self.judge_model, float(self.timeout_seconds), self.cases])

    @classmethod
    def of(cls, subject: Subject) -> models.QuerySet["Suite"]:
        return cls.objects.filter(**{subject.kind: subject.name}).order_by("name")


def users_of(ref: str) -> list[str]:
    kind, _, name = ref.partition(":")
    column = {"agent": "agent", "workflow": "workflow", "model": "judge_model"}.get(kind)
    names = Suite.objects.filter(**{column: name}).values_list("name", flat=True) if column else ()
    return [f"suite {one}" for one in names]


class ReleasePolicy(Scoped):
    """Whether releases need review, and by which roles. A workspace with no row requires no review."""

    id_prefix = "rpo"

    require_review = models.BooleanField(default=False)
    reviewer_roles = models.JSONField(default=list)

    class Meta(Scoped.Meta):
        verbose_name_plural = "release policy"
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_release_policy")]

    def __str__(self) -> str:
        return "release policy"


class RequestedByActor(Scoped):
    """Base for releases and reports: background work on a version, on behalf of whoever requested it."""

    subject = models.ForeignKey(Subject, models.PROTECT, related_name="+")
    version = models.ForeignKey(SubjectVersion, models.PROTECT, related_name="+")
    #: The version that was published when this work began.
    baseline = models.ForeignKey(SubjectVersion, models.PROTECT, null=True, related_name="+")
    principal_id = models.CharField(max_length=40)
    principal = models.CharField(max_length=254)
    api_key_id = models.CharField(max_length=40, blank=True)
    ended_at = models.DateTimeField(null=True)

    class Meta(Scoped.Meta):
        abstract = True


class Release(RequestedByActor):
    """One attempt to get a pending version through the release gate."""

    id_prefix = "rel"

    class State(models.TextChoices):
        CHECKING = "checking"
        AWAITING_REVIEW = "awaiting_review"
        BLOCKED = "blocked"
        PUBLISHED = "published"
        WITHDRAWN = "withdrawn"

    status = models.CharField(max_length=20, choices=State, default=State.CHECKING)
    #: Why it was blocked or withdrawn, or what else it waits for.
    reason = SearchableText(blank=True)
    is_applied = models.BooleanField(default=False, help_text="A manifest began it.")
    #: The difference in access, as it was when the release ended.
    access = models.JSONField(null=True)
    #: `approved` or `rejected`.
    review = models.CharField(max_length=10, blank=True)
    reviewed_by = models.CharField(max_length=254, blank=True)
    review_note = EncryptedText(blank=True)
    overridden_by = models.CharField(max_length=254, blank=True)
    override_reason = EncryptedText(blank=True)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["subject"], condition=models.Q(ended_at=None), name="one_open_release"
            )
        ]

    def __str__(self) -> str:
        return f"{self.subject.name}, {self.version}"


class DraftAuthor(Scoped):
    """A user who has edited or submitted a subject's draft since it last matched the published version."""

    id_prefix = "dra"

    subject = models.ForeignKey(Subject, models.CASCADE, related_name="+", db_index=False)
    user_id = models.CharField(max_length=40)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["subject", "user_id"], name="one_draft_author")]


class Report(RequestedByActor):
    """One run of a suite."""

    id_prefix = "rep"

    class State(models.TextChoices):
        RUNNING = "running"
        PASSED = "passed"
        FAILED = "failed"
        CANCELED = "canceled"

    suite = models.ForeignKey(Suite, models.SET_NULL, null=True, related_name="reports")
    suite_name = models.CharField(max_length=64)
    suite_digest = models.CharField(max_length=64)
    is_gating = models.BooleanField()
    concurrency = models.PositiveSmallIntegerField()
    timeout_seconds = models.FloatField()
    release = models.ForeignKey(Release, models.PROTECT, null=True, related_name="reports")
    #: The requested version's number (None for the draft), and any model that replaces the version's own.
    number = models.PositiveIntegerField(null=True)
    model = models.CharField(max_length=64, blank=True)
    #: The version that judge runs use. Its allowlist has only the model that grades rubrics.
    judge = models.ForeignKey(SubjectVersion, models.PROTECT, null=True, related_name="+")

    key_line = models.CharField(max_length=40, blank=True)
    idempotency_key = SearchableText(blank=True)
    request_hash = models.CharField(max_length=64, blank=True)
    end_user = SearchableText(blank=True)
    metadata = SearchableLabels(default=dict)
    tags = models.JSONField(default=list, db_default=[])

    status = models.CharField(max_length=10, choices=State, default=State.RUNNING)
    #: How many of its results are decided, and how many there are.
    done = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField()
    #: Set when it ends.
    summary = models.JSONField(null=True)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "principal_id", "idempotency_key"],
                condition=~models.Q(idempotency_key=""),
                name="report_idempotency_key_unique",
            )
        ]
        indexes = [models.Index(fields=["id"], condition=models.Q(ended_at=None), name="report_running")]

    def __str__(self) -> str:
        return self.suite_name

    @property
    def candidate(self) -> str:
        which = "the draft" if self.number is None else f"version {self.number}"
        return f"{which} with {self.model}" if self.model else which

    @property
    def judge_model(self) -> str | None:
        return self.judge.allowlist[0].removeprefix("model:") if self.judge else None


class Result(Scoped):
    """The outcome of one case for the candidate or the baseline version."""

    id_prefix = "res"

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        JUDGING = "judging"
        PASSED = "passed"
        FAILED = "failed"
        ERROR = "error", "Could not run"

    report = models.ForeignKey(Report, models.PROTECT, related_name="results", db_index=False)
    position = models.PositiveIntegerField()
    name = EncryptedText()
    #: The run that the case was made from, if any. Whoever may not read that may not read the case.
    source_run_id = models.CharField(max_length=40, blank=True, default="")
    is_baseline = models.BooleanField()
    #: A copy of the suite's case, dropped once there is a verdict.
    case = EncryptedJSONText(null=True)
    status = models.CharField(max_length=10, choices=State, default=State.WAITING)
    #: Plain ids, since retention may remove the runs.
    run_id = models.CharField(max_length=40, blank=True)
    judge_run_id = models.CharField(max_length=40, blank=True)
    #: Each has `expectation`, `model_judged`, and `passed`, which is None if it could not be evaluated.
    checks = EncryptedJSONText(default=list)
    error = EncryptedJSONText(null=True)
    #: Decimal strings. None if a price is unknown.
    cost = models.CharField(max_length=40, null=True, default="0")  # noqa: DJ001
    judge_cost = models.CharField(max_length=40, null=True, default="0")  # noqa: DJ001
    latency_ms = models.PositiveIntegerField(null=True)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(fields=["report", "position", "is_baseline"], name="one_result_a_side")
        ]
        indexes = [
            models.Index(fields=["source_run_id"], name="result_of_source"),
            models.Index(fields=["run_id"], name="result_of_run"),
        ]


UNDER_WAY = (Result.State.RUNNING, Result.State.JUDGING)
UNDECIDED = (Result.State.WAITING, *UNDER_WAY)
