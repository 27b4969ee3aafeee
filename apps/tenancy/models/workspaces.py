"""Tenants and workspaces, and the base classes of a workspace's rows."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Self

from django.db import models, transaction

from apps.core.db.statements import CompiledQuery
from apps.core.errors import not_found
from apps.core.ids import is_id
from apps.core.models import Row
from apps.core.scope import ScopedManager, claim_for_scope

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
    display_name = models.CharField(max_length=80, blank=True, default="", db_default="")
    #: Null until it is first renamed. See `names`.
    name_history = models.JSONField(null=True, editable=False)
    #: While this is set, nothing runs or is built there, and its keys are refused.
    archived_at = models.DateTimeField("archived", null=True, editable=False)
    #: Then only the tenant can bring it back.
    is_archived_by_tenant = models.BooleanField(default=False, db_default=False, editable=False)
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
    def title(self) -> str:
        """What pages call it."""
        return self.display_name or self.name

    @property
    def names(self) -> dict[str, str]:
        """Its name and its former names, which all stand for it, each with when it first had that name."""
        return self.name_history or {self.name: self.created_at.isoformat()}

    @property
    def former_names(self) -> list[str]:
        return sorted(self.names.keys() - {self.name})

    @property
    def is_archived(self) -> bool:
        return self.archived_at is not None

    def answers_to(self, name_or_id: str) -> bool:
        return name_or_id in (self.id, self.name) or name_or_id in (self.name_history or ())

    def known_since(self, name_or_id: str) -> datetime:
        since = self.names.get(name_or_id)
        return datetime.fromisoformat(since) if since else self.created_at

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


def named_among(workspaces: Iterable[Workspace], name_or_id: str) -> Workspace | None:
    """Among one tenant's workspaces, the one with this id, name or former name."""
    return next((one for one in workspaces if one.answers_to(name_or_id)), None)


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
