from django.db import models

from apps.ledger.models import Run
from apps.tenancy.models import Scoped


class StoredName(Scoped):
    """An id in an answer, such as a response's or an item's. The run has its owner and its content."""

    id_prefix = "stn"

    name = models.CharField(max_length=255)
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    #: The provider's id, if the provider stores the response too.
    held_by = models.CharField(max_length=40, blank=True)
    #: It was deleted or never stored, so it cannot be read back. Its maker may still send it with its item.
    is_deleted = models.BooleanField(default=False)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["workspace", "name"])]
