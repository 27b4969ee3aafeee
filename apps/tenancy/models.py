from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Self
from unicodedata import normalize

from django.contrib.auth.models import Group as AuthGroup
from django.db import models, transaction
from django.utils import timezone

from apps.accounts.models import SERVICE_DOMAIN, User, is_address, normalise_email
from apps.core.db.statements import CompiledQuery
from apps.core.errors import not_found
from apps.core.ids import is_id
from apps.core.models import Row
from apps.core.scope import ScopedManager, claim_for_scope
from apps.tenancy.roles import Role

#: Starts the name of what is the tenant's. No name that people choose has a colon.
TENANT_PREFIX = "tenant:"


def management_id_of(tenant_id: str) -> str:
    """It shares its tenant's ULID, so it needs no query, and sorts and locks before the others."""
    return f"wsp_{tenant_id.partition('_')[2]}"


class Tenant(Row):
    id_prefix = "ten"

    name = models.CharField(max_length=64, unique=True)
    #: The identity provider's groups that its workspaces may map, once there is more than one tenant.
    sso_groups = models.JSONField(default=list, editable=False)

    def __str__(self) -> str:
        return self.name

    def save(self, **kwargs: Any) -> None:
        is_new = self._state.adding
        with transaction.atomic():
            super().save(**kwargs)
            if is_new:
                self.workspaces.create(
                    id=self.management_id, name=f"{TENANT_PREFIX}{self}", is_management=True
                )

    @property
    def management_id(self) -> str:
        return management_id_of(self.id)

    @property
    def management(self) -> "Workspace":
        return self.workspaces.get(id=self.management_id)

    def lock(self) -> None:
        """Makes changes to this tenant take turns. Take it before the lock of any of its workspaces."""
        Tenant.objects.select_for_update(no_key=True).values_list("id").get(id=self.id)


class Workspace(Row):
    id_prefix = "wsp"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="workspaces")
    name = models.CharField(max_length=80)
    #: Each tenant has one such workspace. Nothing runs there, its members are the tenant's admins, and its
    #: policy binds the tenant's other workspaces.
    is_management = models.BooleanField(default=False, db_default=False, editable=False)
    #: See `tenant_access.py`.
    tenant_manages_accounts = models.BooleanField(default=False, db_default=False, editable=False)
    revision = models.PositiveBigIntegerField(default=1, editable=False)
    #: Counts only the changes to its policy. Each decision records it.
    policy_revision = models.PositiveIntegerField(default=1, editable=False)
    #: Only the settings that differ from the defaults. Stored here so that a credential's query reads it too.
    #: Beside them, `mapped_by_keys` has the line of the API key that mapped a group, by the group's name.
    sign_in_policy = models.JSONField(null=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="workspace_name_unique")]

    def __str__(self) -> str:
        return self.name

    @property
    def management_id(self) -> str:
        return management_id_of(self.tenant_id)

    @property
    def requires_mfa(self) -> bool:
        return bool((self.sign_in_policy or {}).get("require_mfa"))

    @property
    def sso_mappings(self) -> list[dict[str, Any]]:
        return list((self.sign_in_policy or {}).get("sso_groups", []))

    @property
    def groups_mapped_by_keys(self) -> dict[str, str]:
        return dict((self.sign_in_policy or {}).get("mapped_by_keys", {}))

    def lock(self) -> None:
        """Makes changes to this workspace take turns, until the transaction ends."""
        # A full FOR UPDATE would also hold up the ledger's inserts, whose foreign keys point here.
        Workspace.objects.select_for_update(no_key=True).values_list("id").get(id=self.id)

    def lock_governed(self) -> list["Workspace"]:
        """Locks in the order of ids, as everything does that locks several."""
        return list(self.governed().order_by("id").select_for_update(no_key=True))

    def governed(self) -> "models.QuerySet[Workspace]":
        """The workspaces that a change to this one affects: itself, or all of the tenant that it manages."""
        return Workspace.objects.filter(
            **{"tenant_id": self.tenant_id} if self.is_management else {"id": self.id}
        )

    def raise_revision(self) -> None:
        """Outdates every process's snapshots, so that a change applies to the next call."""
        outdated = self.governed()
        if self.is_management:
            # An update would lock them in no certain order.
            self.lock_governed()
        outdated.update(revision=models.F("revision") + 1)


class Scoped(Row):
    """A workspace's row. It can be read or written only with that workspace in scope."""

    #: True for a row of the tenant's management workspace, as one of its other workspaces has loaded it.
    is_inherited = False

    workspace = models.ForeignKey(Workspace, models.PROTECT, related_name="+", editable=False)

    objects: ClassVar[ScopedManager[Self]] = ScopedManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"

    def save(self, **kwargs: Any) -> None:
        claim_for_scope(self)
        super().save(**kwargs)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        claim_for_scope(self)
        return super().delete(*args, **kwargs)

    def binds(self, workspace: Workspace) -> bool:
        """For a row of a management workspace, whether this other workspace of the tenant inherits it."""
        return True


class Named(Scoped):
    """Something that a manifest, a route or another definition refers to by name."""

    #: If True, each change to such a row is told to the listeners in `changes.py`.
    is_policy: ClassVar[bool] = False
    #: The fields that give someone access. A change to the row audits what they were before.
    gives_access: ClassVar[tuple[str, ...]] = ()

    name = models.CharField(max_length=64)
    updated_at = models.DateTimeField("changed", auto_now=True)

    class Meta(Scoped.Meta):
        abstract = True
        constraints = [models.UniqueConstraint(fields=["workspace", "name"], name="%(class)s_name_unique")]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def present(cls) -> models.QuerySet[Self]:
        return cls.objects.all()

    @classmethod
    def lookup(cls, name_or_id: str) -> Self | None:
        found: Self | None = _query_by(cls, "id" if is_id(name_or_id) else "name").first(name_or_id)
        return found

    @classmethod
    def find(cls, name_or_id: str) -> Self:
        if (row := cls.lookup(name_or_id)) is None:
            raise not_found(str(cls._meta.verbose_name), name_or_id)
        return row

    @property
    def full_name(self) -> str:
        """Tells an inherited definition from the workspace's own of the same name."""
        return f"{TENANT_PREFIX}{self.name}" if self.is_inherited else self.name

    @property
    def ref(self) -> str:
        """How allowlists and steps name it."""
        return f"{self._meta.verbose_name}:{self.name}"

    def remove(self) -> None:
        self.delete()


@cache
def _query_by(model: type[Named], column: str) -> CompiledQuery:
    """Compiled, because a manifest looks up every name that it mentions."""
    return CompiledQuery(lambda value: model.present().filter(**{column: value}), 1)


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


class ScimToken(Scoped):
    """What an identity provider calls /scim/v2 with. It is a row of the tenant's management workspace."""

    id_prefix = "sct"

    name = models.CharField(max_length=100)
    token_hash = models.CharField(max_length=64, unique=True)
    hint = models.CharField("starts with", max_length=16)
    maker = models.ForeignKey(User, models.PROTECT, related_name="+", verbose_name="made by")
    expires_at = models.DateTimeField("expires", null=True)
    revoked_at = models.DateTimeField("revoked", null=True)
    last_used_at = models.DateTimeField("last used", null=True)

    class Meta(Scoped.Meta):
        verbose_name = "SCIM token"

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        has_expired = self.expires_at is not None and self.expires_at <= timezone.now()
        return "revoked" if self.revoked_at else "expired" if has_expired else "live"


def name_key_of(name: str) -> str:
    """The form in which SCIM compares names that are not case-exact."""
    return normalize("NFC", normalize("NFC", name).lower())


class DirectoryUser(Scoped):
    """A person, as a tenant's identity provider describes them. The code calls it an entry."""

    id_prefix = "dus"

    user_name = models.CharField(max_length=255)
    name_key = models.CharField(max_length=255)
    #: Their main address, if they have a valid one.
    email = models.CharField(max_length=254, blank=True)
    #: Every address, one a line, for filters.
    all_emails = models.TextField(blank=True)
    external_id = models.CharField("id at the provider", max_length=255, blank=True)
    #: The SCIM resource, without what SOIT works out: `id`, `meta` and `groups`.
    attributes = models.JSONField(default=dict)
    is_active = models.BooleanField("active", default=True)
    #: False for a member whom SOIT lists, and whom the provider has never changed.
    is_provisioned = models.BooleanField("sent by the provider", default=True)
    is_deleted = models.BooleanField(default=False)
    #: The names of the groups that SCIM has taken them out of, for which their claims no longer count.
    left_groups = models.JSONField(default=list)
    #: True from their leaving the tenant until a sign-in next claims groups. Meanwhile no claim counts.
    has_stale_claims = models.BooleanField(default=False)
    updated_at = models.DateTimeField("changed", auto_now=True)

    class Meta(Scoped.Meta):
        verbose_name, verbose_name_plural = "provisioned person", "provisioned people"
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "name_key"], condition=models.Q(is_deleted=False), name="one_user_name"
            )
        ]
        indexes = [
            models.Index(fields=[column, "workspace"], name=f"entry_by_{column}")
            for column in ("name_key", "email", "external_id")
        ]

    def __str__(self) -> str:
        return self.user_name

    @property
    def addresses(self) -> set[str]:
        """Those that an account of theirs may have. People can often set their other addresses themselves."""
        return {address for address in (self.email, self.name_key) if is_address(address)}

    @property
    def state(self) -> str:
        return "deleted" if self.is_deleted else "active" if self.is_active else "deactivated"

    def rank(self, address: str) -> tuple[bool, ...]:
        """Of several entries with one address, the highest stands for the account."""
        return self.is_provisioned, not self.is_deleted, self.is_active, self.name_key == address

    def describe_as(self, attributes: dict[str, Any]) -> None:
        emails = [one for one in attributes.get("emails", ()) if one.get("value")]
        main = [one for one in emails if one.get("primary")] or [
            one for one in emails if one.get("type", "work").lower() == "work"
        ]
        address = normalise_email(main[0]["value"]) if main else ""
        self.attributes, self.user_name = attributes, attributes["userName"]
        self.name_key, self.email = name_key_of(self.user_name), address if is_address(address) else ""
        self.all_emails = "\n".join(name_key_of(one["value"]) for one in emails)
        self.external_id = attributes.get("externalId", "")
        self.is_active = attributes.get("active", self.is_active)


class DirectoryAccount(Scoped):
    """Says which entry an account is, so that it stays known when the provider renames the person."""

    id_prefix = "dac"

    entry = models.ForeignKey(DirectoryUser, models.CASCADE, related_name="accounts")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "user"], name="one_entry_an_account")]


class DirectoryGroup(Scoped):
    """A group of the tenant's identity provider. It does nothing until a workspace maps it."""

    id_prefix = "dgr"

    display_name = models.CharField("name", max_length=255)
    name_key = models.CharField(max_length=255)
    external_id = models.CharField("id at the provider", max_length=255, blank=True)
    #: Earlier names that a workspace mapped when the group was renamed.
    former_names = models.JSONField(default=list)
    updated_at = models.DateTimeField("changed", auto_now=True)

    class Meta(Scoped.Meta):
        verbose_name = "provisioned group"
        constraints = [models.UniqueConstraint(fields=["workspace", "name_key"], name="one_display_name")]

    def __str__(self) -> str:
        return self.display_name

    @property
    def names(self) -> frozenset[str]:
        """What a mapping may call it. Entra ID's claims have the `external_id`, and Okta's the name."""
        return frozenset(filter(None, [self.display_name, self.external_id, *self.former_names]))


class DirectoryMember(Scoped):
    id_prefix = "dme"

    group = models.ForeignKey(DirectoryGroup, models.CASCADE, related_name="places")
    entry = models.ForeignKey(DirectoryUser, models.CASCADE, related_name="places")

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["group", "entry"], name="one_place_in_a_group")]


class SignInPolicy(Workspace):
    """A proxy that gives the admin a section for a workspace's sign-in policy."""

    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = "sign-in policy"


class TenantSsoGroups(Tenant):
    """A proxy that gives the admin a section for the groups that a tenant may map."""

    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = "tenant SSO groups"
