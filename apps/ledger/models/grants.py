"""Grants. Those on subjects are django-guardian's, in tables with real foreign keys and a workspace."""

from fnmatch import fnmatchcase
from typing import Any, ClassVar, cast

from django.db import models
from guardian.managers import BaseObjectPermissionManager
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from apps.accounts.models import User
from apps.core.scope import ScopedManager
from apps.ledger.models.subjects import Subject
from apps.tenancy.models import Group, Membership, Scoped


class Level(models.TextChoices):
    """A level of access to a subject. Each level includes the ones before it."""

    VIEW = "view"
    RUN = "run"
    EDIT = "edit"
    #: Also reading and replaying other people's runs of it.
    DEBUG = "debug"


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


class CallGrant(Scoped):
    """Lets a member with the user role call models or tools directly."""

    id_prefix = "grt"

    kind = models.CharField(max_length=8, choices=[("model", "model"), ("tool", "tool")])
    #: A model's name, a tool's ref, or a pattern of those.
    target = models.CharField(max_length=210)
    #: The id of that model or tool, whose table is in a higher app. Empty for a pattern.
    target_id = models.CharField(max_length=40, blank=True)
    member = models.ForeignKey(Membership, models.CASCADE, null=True, related_name="call_grants")
    group = models.ForeignKey(Group, models.CASCADE, null=True, related_name="call_grants")

    class Meta(Scoped.Meta):
        verbose_name = "grant"
        constraints = [
            models.CheckConstraint(
                condition=models.Q(member=None) ^ models.Q(group=None), name="call_grant_has_one_holder"
            )
        ]

    def __str__(self) -> str:
        what = f"every {self.kind}" if self.target == "*" else f"the {self.kind} {self.target}"
        return f"run on {what} for {self.member or f'the group {self.group}'}"

    def covers(self, kind: str, name: str) -> bool:
        return kind == self.kind and (
            name == self.target if self.target_id else fnmatchcase(name, self.target)
        )


Grant = MemberGrant | GroupGrant | CallGrant


def level_of(grant: Grant) -> Level:
    if isinstance(grant, CallGrant):
        return Level.RUN
    return Level(grant.permission.codename.removesuffix("_subject"))


def holder_of(grant: Grant) -> Group | User:
    if isinstance(grant, CallGrant):
        return grant.member.user if grant.member else cast(Group, grant.group)
    return grant.group.wrapper if isinstance(grant, GroupGrant) else grant.user


def emails_of(grant: Grant) -> list[str]:
    """The addresses of all who hold the grant."""
    holder = holder_of(grant)
    return holder.principals if isinstance(holder, Group) else [holder.email]


class Access(Subject):
    """A proxy that gives the admin a section showing who may do what with each subject."""

    class Meta:
        proxy = True
        base_manager_name = "objects"
        verbose_name = verbose_name_plural = "access"
