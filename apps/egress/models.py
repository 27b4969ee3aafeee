from django.db import models

from apps.core.models import Row
from apps.tenancy.models import Scoped, Tenant


class Lists(models.Model):
    allow = models.JSONField(default=list)
    allow_private = models.JSONField(default=list)
    block = models.JSONField(default=list)

    class Meta:
        abstract = True


class WorkspaceLists(Scoped, Lists):
    id_prefix = "egw"

    class Meta(Scoped.Meta):
        verbose_name = verbose_name_plural = "egress"
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_egress_list")]

    def __str__(self) -> str:
        return "egress"


class TenantLists(Row, Lists):
    id_prefix = "egt"

    tenant = models.OneToOneField(Tenant, models.PROTECT, related_name="+")

    class Meta:
        verbose_name = verbose_name_plural = "tenant egress"

    def __str__(self) -> str:
        return "tenant egress"
