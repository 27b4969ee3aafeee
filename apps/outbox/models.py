from typing import Any, ClassVar, Self

from django.db import models

from apps.core.crypto.fields import EncryptedJSON, EncryptedText
from apps.core.db.leases import Leased
from apps.core.models import Row
from apps.core.scope import ScopedManager, claim_for_scope


class Delivery(Row, Leased):
    """One event for one consumer.

    Each row tracks its own progress, so consumers never wait for each other.
    """

    id_prefix = "dlv"

    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        DEAD = "dead"

    workspace_id = models.CharField(max_length=40)
    event_id = models.CharField("event", max_length=40)
    type = models.CharField(max_length=64)
    data = EncryptedJSON()
    #: The run that the event is about, if any, so that an erasure can find it.
    run_id = models.CharField(max_length=40, blank=True, default="")
    consumer = models.CharField(max_length=100)
    #: The recipient, such as a webhook's id, for a consumer that has several.
    addressee = models.CharField(max_length=40, blank=True)
    status = models.CharField(max_length=16, choices=State, default=State.PENDING)
    attempts = models.PositiveSmallIntegerField(default=0)
    last_error = EncryptedText(blank=True)
    delivered_at = models.DateTimeField("delivered", null=True)

    objects: ClassVar[ScopedManager[Self]] = ScopedManager()

    class Meta:
        base_manager_name = "objects"
        verbose_name_plural = "deliveries"
        constraints = [
            models.UniqueConstraint(fields=["event_id", "consumer", "addressee"], name="one_delivery")
        ]
        indexes = [
            models.Index(fields=["workspace_id", "id"]),
            models.Index(
                fields=["consumer", "due_at"], condition=models.Q(status="pending"), name="delivery_pending"
            ),
            models.Index(fields=["delivered_at"]),
            models.Index(fields=["run_id"], name="delivery_of_run"),
        ]

    def __str__(self) -> str:
        return f"{self.type} to {self.consumer}"

    def save(self, **kwargs: Any) -> None:
        claim_for_scope(self)
        super().save(**kwargs)
