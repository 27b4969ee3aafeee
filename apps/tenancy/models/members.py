"""Who is in a workspace, and their keys."""

from datetime import datetime
from typing import Any, Self

from django.contrib.auth.models import Group as AuthGroup
from django.db import models, transaction
from django.utils import timezone

from apps.accounts.models import SERVICE_DOMAIN, User
from apps.tenancy.models.workspaces import Named, Scoped
from apps.tenancy.roles import Role


def cost_center_field() -> "models.CharField[str, str]":
    """The name under which costs are charged back, or "" for none."""
    return models.CharField("cost centre", max_length=64, blank=True, default="", db_default="")


class Membership(Scoped):
    id_prefix = "mem"

    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    role = models.CharField(max_length=16, choices=Role)
    #: The SSO group that granted this membership. If set, the identity provider decides its role and its end.
    sso_group = models.CharField("SSO group", max_length=255, blank=True, default="", db_default="")
    #: The line of the API key that invited this member or mapped their group, if a key did.
    admitted_by_key = models.CharField(max_length=40, blank=True, default="", db_default="")
    #: True from a takeover of the account until its new holder keeps or leaves. Meanwhile it gives no access.
    is_suspended = models.BooleanField("suspended", default=False, db_default=False)
    cost_center = cost_center_field()

    class Meta(Scoped.Meta):
        verbose_name = "member"
        constraints = [models.UniqueConstraint(fields=["user", "workspace"], name="one_membership")]

    def __str__(self) -> str:
        return self.user.email

    @property
    def last_active_at(self) -> datetime | None:
        return self.user.last_active_at

    @classmethod
    def of_people(cls) -> models.QuerySet[Self]:
        return cls.objects.filter(user__is_service=False).select_related("user")


class ServiceAccount(Named):
    """A program's own identity. Behind it stands a member who can never sign in."""

    id_prefix = "svc"
    gives_access = ("role",)

    description = models.TextField(blank=True)
    role = models.CharField(max_length=16, choices=Role)
    cost_center = cost_center_field()
    member = models.OneToOneField(Membership, models.PROTECT, related_name="service_account", editable=False)

    @transaction.atomic
    def save(self, **kwargs: Any) -> None:
        if self._state.adding:
            user = User(email=f"{self.name}@{self.id[-8:]}.{SERVICE_DOMAIN}".lower(), is_service=True)
            user.set_unusable_password()
            user.save(force_insert=True)
            self.member = Membership(user=user)
        self.member.role, self.member.cost_center = self.role, self.cost_center
        self.member.save()
        super().save(**kwargs)

    def remove(self) -> None:
        """Deletes the service account with its keys and grants. The ledger keeps its name."""
        member = self.member
        for group in Group.objects.all():
            if group.service_principals.pop(self.name, None):
                group.save()
        self.delete()
        member.delete()
        member.user.delete()


class Group(Named):
    id_prefix = "grp"
    gives_access = ("members", "service_accounts")

    description = models.TextField(blank=True)
    #: The members' email addresses. Whoever leaves the workspace is taken out.
    members = models.JSONField(default=list)
    #: Those of `members` whom a mapping of the identity provider's groups puts here.
    mapped_members = models.JSONField(default=list, db_default=[], editable=False)
    #: Those of `mapped_members` who are listed by hand too, and so stay when the mapping drops them.
    also_by_hand = models.JSONField(default=list, db_default=[], editable=False)
    #: The address of each service account in it, by the account's name.
    service_principals = models.JSONField(default=dict, db_default={}, editable=False)
    #: The Django group that guardian's grants point at, made on first use. Its name is unique across tenants.
    auth_group = models.OneToOneField(
        AuthGroup, models.SET_NULL, null=True, related_name="wrapper", editable=False
    )

    @property
    def service_accounts(self) -> list[str]:
        return sorted(self.service_principals)

    @service_accounts.setter
    def service_accounts(self, names: list[str]) -> None:
        accounts = ServiceAccount.objects.filter(name__in=names)
        self.service_principals = dict(accounts.values_list("name", "member__user__email"))

    @property
    def members_by_hand(self) -> list[str]:
        only_mapped = set(self.mapped_members).difference(self.also_by_hand)
        return [email for email in self.members if email not in only_mapped]

    def set_members(self, *, by_hand: list[str], mapped: list[str]) -> None:
        self.members, self.mapped_members = list(dict.fromkeys([*by_hand, *mapped])), mapped
        self.also_by_hand = sorted(set(by_hand).intersection(mapped))

    @property
    def principals(self) -> list[str]:
        """The addresses of its members and of its service accounts."""
        return [*self.members, *self.service_principals.values()]

    def remove(self) -> None:
        AuthGroup.objects.filter(id=self.auth_group_id or 0).delete()
        self.delete()


class Invitation(Scoped):
    id_prefix = "inv"

    email = models.EmailField()
    role = models.CharField(max_length=16, choices=Role)
    token_hash = models.CharField(max_length=64, unique=True)
    #: The link in its mail has a token of its own, which also proves the address.
    mailed_hash = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001
    invited_by = models.ForeignKey(Membership, models.CASCADE, related_name="+")
    api_key = models.ForeignKey("ApiKey", models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField("expires")

    def __str__(self) -> str:
        return self.email


class ApiKey(Scoped):
    id_prefix = "key"

    holder = models.ForeignKey(Membership, models.CASCADE, related_name="api_keys")
    #: The id of the user who made a service account's key. They have seen it, so they count as its caller.
    #: Empty for a member's own key, and for a key from before makers were recorded.
    maker_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    name = models.CharField(max_length=100)
    #: The id of the first key in this key's chain of rotations. Limits and budgets count by it.
    line = models.CharField(max_length=40)
    key_hash = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=16, help_text="The key's first characters, to tell it from others.")
    scopes = models.JSONField()
    # Null leaves the key unlimited; an empty list allows nothing.
    allowed_models = models.JSONField(null=True)
    allowed_tools = models.JSONField(null=True)
    cost_center = cost_center_field()
    expires_at = models.DateTimeField("expires")
    revoked_at = models.DateTimeField("revoked", null=True)
    last_used_at = models.DateTimeField("last used", null=True)
    last_used_from = models.CharField(max_length=64, blank=True, default="", db_default="")

    class Meta(Scoped.Meta):
        verbose_name = "API key"

    def __str__(self) -> str:
        return self.name

    @property
    def is_live(self) -> bool:
        return self.revoked_at is None and self.expires_at > timezone.now()
