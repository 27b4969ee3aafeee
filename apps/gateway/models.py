from django.db import models

from apps.ledger.models import Run
from apps.tenancy.models import Scoped


class StoredName(Scoped):
    """The id of a stored response, or of one of its items. The run has the content."""

    id_prefix = "stn"

    name = models.CharField(max_length=255)
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    #: The provider's id, if the provider stores the response too.
    held_by = models.CharField(max_length=40, blank=True)
    #: Deleting keeps the row and so its owner, since the provider would still expand the item for anyone.
    is_deleted = models.BooleanField(default=False)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["workspace", "name"])]
