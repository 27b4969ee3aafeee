"""Subjects (agents, workflows and knowledge bases), their versions, and conversation threads."""

from typing import Any, Self

from django.db import models
from django.utils import timezone

from apps.core.crypto.fields import EncryptedText, SearchableText
from apps.core.models import JSONText
from apps.tenancy.models import Named, Scoped

#: The kinds of subject that people build, and that schedules, budgets and rules can name.
KINDS = ("agent", "workflow")
KNOWLEDGE_BASE = "knowledge_base"
ALL_KINDS = (*KINDS, KNOWLEDGE_BASE)
#: The number of each version that was frozen only for a test run: a draft, or one with another model.
TRIAL = 0
#: In the spec of a trial with another model: that `model`, and the `version` that it stands in for.
TRIED = "tried"


class Subject(Named):
    """Something that runs, such as an agent. The ledger knows only its kind and its versions."""

    id_prefix = "sub"

    kind = models.CharField(max_length=16, editable=False)
    published = models.ForeignKey(
        "SubjectVersion", models.PROTECT, null=True, related_name="+", editable=False
    )
    deleted_at = models.DateTimeField(null=True, editable=False)
    #: Open only to owners, admins, auditors and those with a grant. It is no part of a version.
    restricted = models.BooleanField(default=False, db_default=False)

    class Meta(Scoped.Meta):
        default_permissions = ("view",)
        permissions = [
            ("run_subject", "Can run subject"),
            ("edit_subject", "Can edit subject"),
            ("debug_subject", "Can debug subject"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "kind", "name"],
                condition=models.Q(deleted_at=None),
                name="subject_name_unique",
            )
        ]

    @classmethod
    def present(cls) -> models.QuerySet[Self]:
        return cls.objects.filter(deleted_at=None).select_related("published")

    @property
    def ref(self) -> str:
        return f"{self.kind or self._meta.verbose_name}:{self.name}"

    @property
    def history(self) -> "models.QuerySet[SubjectVersion]":
        return self.versions.exclude(number=TRIAL)

    @property
    def refs(self) -> list[str]:
        """The refs that the subject's draft uses."""
        return []

    def remove(self) -> None:
        """Soft-deletes the subject, which frees its name. The row stays because runs point at it."""
        self.deleted_at = timezone.now()
        self.save()
        self.member_grants.all().delete()
        self.group_grants.all().delete()


class SubjectVersion(Scoped):
    id_prefix = "ver"

    subject = models.ForeignKey(Subject, models.PROTECT, related_name="versions")
    number = models.PositiveIntegerField()
    spec = JSONText()
    digest = models.CharField(max_length=64)
    published_by = models.CharField(max_length=254)
    #: The version is pending: the release gate has not let it through, so it runs only in a sandbox.
    is_held = models.BooleanField(default=False, db_default=False)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["subject", "number"], condition=~models.Q(number=TRIAL), name="version_number_unique"
            )
        ]

    def __str__(self) -> str:
        name = "a draft" if self.based_on is None else f"version {self.based_on}"
        return f"{name} with the model {self.other_model}" if self.other_model else name

    @property
    def based_on(self) -> int | None:
        """The number of the version that it is, or that it tries with another model. None for a draft."""
        return self.spec.get(TRIED, {}).get("version") if self.number == TRIAL else self.number

    @property
    def other_model(self) -> str | None:
        return self.spec.get(TRIED, {}).get("model") if self.number == TRIAL else None

    def save(self, **kwargs: Any) -> None:
        """Only ever inserts, because a version's spec never changes."""
        super().save(force_insert=True)

    @property
    def allowlist(self) -> list[str]:
        """The refs that its runs may call."""
        return list(self.spec["allowlist"])


class Thread(Scoped):
    """One principal's conversation with one subject.

    With no subject, it groups calls: those to which the principal gave the same name, or else those that
    were recognised as continuing one another. Only then does it have no name.
    """

    id_prefix = "thr"

    subject = models.ForeignKey(Subject, models.PROTECT, null=True, related_name="+")
    principal_id = models.CharField(max_length=40)
    name = SearchableText(blank=True, help_text="The id that its caller chose, or else its own.")
    #: The thread has collected untrusted text from a run that is not one of its own.
    untrusted = models.BooleanField(default=False, db_default=False)
    #: How often some of its parts have been deleted. A turn that relies on stored parts checks it.
    prunings = models.PositiveIntegerField(default=0, db_default=0)
    #: Retention has removed the records of some of its runs, so a rule cannot read its whole history.
    lacks_runs = models.BooleanField(default=False, db_default=False)
    #: What its principal calls it in their history of chats.
    title = EncryptedText(blank=True, default="", db_default="")
    #: When its principal took it out of that history. It takes no more messages, and its runs stay.
    deleted_at = models.DateTimeField(null=True)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["principal_id", "subject", "name"],
                condition=models.Q(subject__isnull=False),
                name="thread_name_unique",
            ),
            models.UniqueConstraint(
                fields=["workspace", "principal_id", "name"],
                condition=models.Q(subject=None) & ~models.Q(name=""),
                name="shared_thread_name_unique",
            ),
        ]

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def audit_name(self) -> str:
        return self.id
