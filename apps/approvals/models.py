from django.db import models
from django.utils import timezone

from apps.ledger.models import Run, Step
from apps.tenancy.models import Scoped


class Approval(Scoped):
    id_prefix = "apr"
    #: Begins the `target` of a request that a workflow's node makes. The node's key follows.
    OF_A_NODE = "approval:"

    class State(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"
        EXPIRED = "expired"
        #: Its run ended, or the call changed and was asked for afresh.
        WITHDRAWN = "withdrawn"

    run = models.ForeignKey(Run, models.PROTECT, related_name="approvals")
    step = models.ForeignKey(Step, models.PROTECT, related_name="+")
    target = models.CharField(max_length=254)
    #: Of what is shown to approvers, which is kept with the run's content.
    digest = models.CharField(max_length=64)
    arguments_hash = models.CharField(max_length=64)
    definition_digest = models.CharField(max_length=64)
    #: One `Requirement` for each rule that asked. All must be met.
    requirements = models.JSONField()
    revision = models.PositiveIntegerField()
    #: It may still say pending or approved after its time is up. `status` does not.
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    #: For the decision, and once it is approved, for the call.
    expires_at = models.DateTimeField("expires")
    used_at = models.DateTimeField(null=True)

    class Meta(Scoped.Meta):
        indexes = [
            models.Index(fields=["workspace"], condition=models.Q(state="pending"), name="approval_pending")
        ]

    def __str__(self) -> str:
        return self.target

    @property
    def is_of_a_node(self) -> bool:
        return self.target.startswith(self.OF_A_NODE)

    @property
    def status(self) -> str:
        is_open = self.state in OPEN and self.used_at is None
        return self.State.EXPIRED if is_open and self.expires_at <= timezone.now() else self.state

    @classmethod
    def having(cls, status: str) -> models.Q:
        overdue = models.Q(state__in=OPEN, used_at=None, expires_at__lte=timezone.now())
        return (
            models.Q(state=status) | overdue
            if status == cls.State.EXPIRED
            else models.Q(state=status) & ~overdue
        )


OPEN = (Approval.State.PENDING, Approval.State.APPROVED)


class Vote(Scoped):
    id_prefix = "vote"

    approval = models.ForeignKey(Approval, models.PROTECT, related_name="votes", db_index=False)
    user_id = models.CharField(max_length=40)
    email = models.CharField(max_length=254)
    approves = models.BooleanField()
    #: The rules towards whose quorum it counts.
    rules = models.JSONField(default=list)
    note = models.TextField(blank=True)

    class Meta(Scoped.Meta):
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["approval", "user_id"], name="one_vote")]
