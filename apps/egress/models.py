from django.db import models

from apps.tenancy.models import Scoped


class WorkspaceLists(Scoped):
    id_prefix = "egw"

    allow = models.JSONField(default=list)
    allow_private = models.JSONField(default=list)
    block = models.JSONField(default=list)
    #: For a tenant's lists. If False, its workspaces' own `allow` and `allow_private` count for nothing.
    workspaces_may_add = models.BooleanField(default=True, db_default=True)

    class Meta(Scoped.Meta):
        verbose_name = verbose_name_plural = "egress"
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_egress_list")]

    def __str__(self) -> str:
        return "egress"
