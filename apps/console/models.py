from django.db import models

from apps.tenancy.models import Membership, Scoped


class ClosedChecklist(Scoped):
    """Marks that a member's home page no longer shows the first steps: hidden by them, or all done."""

    id_prefix = "ckl"

    member = models.OneToOneField(Membership, models.CASCADE, related_name="+")
