from typing import Any, ClassVar, Self

from django.db import models

from apps.core.crypto.fields import EncryptedJSON, PartlyEncryptedName
from apps.core.data.refs import INVENTED_TOOL
from apps.core.models import Row
from apps.core.scope import ScopedManager, claim_for_scope

#: The scope of events that belong to an account and to no workspace.
INSTANCE = "instance"


class Outcome(models.TextChoices):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    IN_DOUBT = "in_doubt"


#: The conditions of two partial indexes. A query must repeat one to use it.
DENIED = models.Q(outcome="denied")
#: As `run_id=""`, for which SQLite would choose the index on runs, and read every workspace's events.
ABOUT_NO_RUN = models.Q(run_id__lte="")


class AuditEvent(Row):
    """One audited action. It stores plain ids, not foreign keys, so that it outlives what it describes."""

    id_prefix = "aud"

    workspace_id = models.CharField(max_length=40)
    actor_id = models.CharField(max_length=40)
    actor = models.CharField(max_length=254)
    api_key_id = models.CharField("API key", max_length=40, blank=True)
    action = models.CharField(max_length=64)
    outcome = models.CharField(max_length=16, choices=Outcome, default=Outcome.SUCCEEDED)
    object_id = models.CharField(max_length=40, blank=True)
    object_name = PartlyEncryptedName("object", blank=True, content_prefix=INVENTED_TOOL)
    run_id = models.CharField(max_length=40, blank=True, db_index=True)
    details = EncryptedJSON(default=dict)
    request_id = models.CharField(max_length=64, blank=True)
    address = models.CharField(max_length=64, blank=True, default="", db_default="")
    user_agent = models.CharField(max_length=256, blank=True, default="", db_default="")

    objects: ClassVar[ScopedManager[Self]] = ScopedManager()

    class Meta:
        base_manager_name = "objects"
        indexes = [
            models.Index(fields=["workspace_id", "id"]),
            models.Index(
                fields=["actor_id", "id"], condition=models.Q(workspace_id=INSTANCE), name="audit_of_account"
            ),
            models.Index(
                fields=["workspace_id"],
                condition=models.Q(action="evidence.exported"),
                name="audit_of_evidence",
            ),
            models.Index(fields=["workspace_id", "id"], condition=DENIED, name="audit_denied"),
            models.Index(fields=["workspace_id", "id"], condition=ABOUT_NO_RUN, name="audit_about_no_run"),
        ]

    def __str__(self) -> str:
        return f"{self.action} {self.object_name}"

    def save(self, **kwargs: Any) -> None:
        claim_for_scope(self)
        super().save(force_insert=True)


class ContentRead(Row):
    """One run of a `content.read` event, which may be about many. It is deleted with its event.

    The event is the record. These rows let a search by run find it, and spare a repeat a second event.
    """

    id_prefix = "crd"

    workspace_id = models.CharField(max_length=40)
    event_id = models.CharField(max_length=40, db_index=True)
    run_id = models.CharField(max_length=40)
    actor_id = models.CharField(max_length=40)
    api_key_id = models.CharField(max_length=40, blank=True)
    via = models.CharField(max_length=16)

    objects: ClassVar[ScopedManager[Self]] = ScopedManager()

    class Meta:
        base_manager_name = "objects"
        indexes = [models.Index(fields=["run_id", "actor_id"])]


class AccountEvent(AuditEvent):
    """The audit events that belong to no workspace. A proxy, so that the admin can list them separately."""

    class Meta:
        proxy = True
        base_manager_name = "objects"
