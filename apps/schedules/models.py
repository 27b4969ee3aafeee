from django.db import models

from apps.core.crypto.fields import EncryptedJSONText, EncryptedText, SearchableText
from apps.ledger.models import KINDS, Run, Subject
from apps.tenancy.models import Named, Scoped

#: The key of a trigger's `input` in its run's pinned data. What that spells out is not from the payload.
PINNED_TEMPLATE = "input_template"


class Starter(Named):
    """The base of schedules and triggers, which start runs of one agent or workflow as one principal."""

    description = models.TextField(blank=True)
    agent = models.CharField(max_length=64, null=True)  # noqa: DJ001
    workflow = models.CharField(max_length=64, null=True)  # noqa: DJ001
    input = EncryptedJSONText(null=True, default=None)
    #: A member's address or a service account's name, and the user that it meant when it was set.
    run_as = models.CharField(max_length=254)
    principal_id = models.CharField(max_length=40)
    enabled = models.BooleanField(default=True)

    class Meta(Named.Meta):
        abstract = True

    @property
    def subject_kind(self) -> str:
        return "agent" if self.agent else "workflow"

    @property
    def subject(self) -> Subject:
        return Subject.present().get(kind=self.subject_kind, name=self.agent or self.workflow)


class Schedule(Starter):
    id_prefix = "sch"

    cron = models.CharField(max_length=200)
    timezone = models.CharField(max_length=64, default="UTC")
    overlap = models.BooleanField(default=False)
    catch_up = models.BooleanField(default=False)
    #: The next due time that has neither fired nor been skipped. None while paused or stopped.
    next_at = models.DateTimeField(null=True)
    #: Why the clock stopped the schedule, if it did.
    stopped = EncryptedText(blank=True)

    class Meta(Starter.Meta):
        indexes = [models.Index(fields=["next_at"], name="schedule_next")]


class Firing(Scoped):
    """What became of one due time, of several that were missed together, or of a press of "run now"."""

    id_prefix = "fir"

    class Reason(models.TextChoices):
        MISSED = "missed", "No clock was running"
        OVERLAP = "overlap", "The run before had not ended"
        REFUSED = "refused", "It could not start"

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="firings")
    #: None for "run now".
    due_at = models.DateTimeField(null=True)
    run = models.ForeignKey(Run, models.PROTECT, null=True, related_name="+")
    #: Why no run was started.
    reason = models.CharField(max_length=16, choices=Reason, blank=True)
    message = EncryptedText(blank=True)
    count = models.PositiveIntegerField(default=1)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["schedule", "due_at"], name="one_firing")]


class Trigger(Starter):
    id_prefix = "trg"

    class Refusal(models.TextChoices):
        SIGNATURE = "signature", "It was not signed with the trigger's secret, or was signed too long ago."
        STOPPED = "stopped", "The trigger was paused or stopped."
        INPUT = "input", "It did not fit the input of the agent or workflow."
        OTHER = "other", "Its run could not be started."

    #: A secret's name.
    secret_id = models.CharField(max_length=64)
    untrusted = models.BooleanField(default=True)
    #: Why and when a delivery was last refused, unless one has been accepted or the trigger changed since.
    refusal = models.CharField(max_length=16, choices=Refusal, blank=True, default="", db_default="")
    refused_at = models.DateTimeField(null=True)


class Receipt(Scoped):
    """Records that a webhook delivery started a run, so that a duplicate starts no other."""

    id_prefix = "rcp"

    trigger = models.ForeignKey(Trigger, models.CASCADE, related_name="receipts", db_index=False)
    delivery_id = SearchableText()
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["trigger", "delivery_id"], name="one_receipt")]


def users_of(ref: str) -> list[str]:
    """Lists the schedules and triggers that use `ref`.

    Use as a principal does not count: nothing may block removing a member or a service account.
    """
    kind, _, name = ref.partition(":")
    if kind == "secret":
        return [f"trigger {row}" for row in Trigger.objects.filter(secret_id=name)]
    found = [model.objects.filter(**{kind: name}) for model in (Schedule, Trigger) if kind in KINDS]
    return [f"{row._meta.verbose_name} {row}" for rows in found for row in rows]
