"""django-guardian's grants, in tables with real foreign keys and a workspace."""

from typing import Any, ClassVar

from django.db import models
from guardian.managers import BaseObjectPermissionManager
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from apps.core.scope import ScopedManager
from apps.ledger.models.subjects import Subject
from apps.tenancy.models import Scoped


class Level(models.TextChoices):
    """A level of access to a subject. Each level includes the ones before it."""

    VIEW = "view"
    RUN = "run"
    EDIT = "edit"


class GrantManager(ScopedManager[Any], BaseObjectPermissionManager):
    pass


class MemberGrant(Scoped, UserObjectPermissionBase):
    """A grant to a person or a service account."""

    id_prefix = "grt"

    content_object = models.ForeignKey(Subject, models.CASCADE, related_name="member_grants")

    objects: ClassVar[GrantManager] = GrantManager()

    class Meta(Scoped.Meta):
        verbose_name = "grant"
        constraints = [
            models.UniqueConstraint(fields=["user", "permission", "content_object"], name="one_member_grant")
        ]

    def __str__(self) -> str:
        return f"{level_of(self)} on {self.content_object} for {self.user}"


class GroupGrant(Scoped, GroupObjectPermissionBase):
    id_prefix = "grt"

    content_object = models.ForeignKey(Subject, models.CASCADE, related_name="group_grants")

    objects: ClassVar[GrantManager] = GrantManager()

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(fields=["group", "permission", "content_object"], name="one_group_grant")
        ]

    def __str__(self) -> str:
        return f"{level_of(self)} on {self.content_object} for the group {self.group.wrapper}"


Grant = MemberGrant | GroupGrant


def level_of(grant: Grant) -> Level:
    return Level(grant.permission.codename.removesuffix("_subject"))


class Access(Subject):
    """A proxy that gives the admin a section showing who may do what with each subject."""

    class Meta:
        proxy = True
        base_manager_name = "objects"
        verbose_name = verbose_name_plural = "access"
