from typing import Any, ClassVar, Self

from django.db import models
from django.utils import timezone

from apps.accounts.models import User
from apps.core.errors import not_found
from apps.core.ids import is_id
from apps.core.models import Row
from apps.core.scope import ScopedManager, claim_for_scope
from apps.tenancy.roles import Role


class Tenant(Row):
    id_prefix = "ten"

    name = models.CharField(max_length=64, unique=True)

    def __str__(self) -> str:
        return self.name


class Workspace(Row):
    id_prefix = "wsp"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="workspaces")
    name = models.CharField(max_length=64)
    revision = models.PositiveBigIntegerField(default=1, editable=False)
    #: Counts only the changes to its policy. Each decision records it.
    policy_revision = models.PositiveIntegerField(default=1, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="workspace_name_unique")]

    def __str__(self) -> str:
        return self.name

    def lock(self) -> None:
        """Makes changes to this workspace take turns, until the transaction ends."""
        # A full FOR UPDATE would also hold up the ledger's inserts, whose foreign keys point here.
        Workspace.objects.select_for_update(no_key=True).get(id=self.id)

    def raise_revision(self) -> None:
        """Outdates every process's snapshots, so that a change applies to the next call."""
        Workspace.objects.filter(id=self.id).update(revision=models.F("revision") + 1)


class Scoped(Row):
    """A workspace's row. It can be read or written only with that workspace in scope."""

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


class Named(Scoped):
    """Something that a manifest, a route or another definition refers to by name."""

    #: If so, each change to it makes a revision of the policy.
    is_policy: ClassVar[bool] = False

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
        return cls.present().filter(**{"id" if is_id(name_or_id) else "name": name_or_id}).first()

    @classmethod
    def find(cls, name_or_id: str) -> Self:
        if (row := cls.lookup(name_or_id)) is None:
            raise not_found(str(cls._meta.verbose_name), name_or_id)
        return row

    @property
    def ref(self) -> str:
        """How allowlists and steps name it."""
        return f"{self._meta.verbose_name}:{self.name}"

    def remove(self) -> None:
        self.delete()


class Membership(Scoped):
    id_prefix = "mem"

    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    role = models.CharField(max_length=16, choices=Role)

    class Meta(Scoped.Meta):
        verbose_name = "member"
        constraints = [models.UniqueConstraint(fields=["user", "workspace"], name="one_membership")]

    def __str__(self) -> str:
        return self.user.email


class Group(Named):
    id_prefix = "grp"

    description = models.TextField(blank=True)
    #: Their email addresses. Whoever leaves the workspace is taken out.
    members = models.JSONField(default=list)


class Invitation(Scoped):
    id_prefix = "inv"

    email = models.EmailField()
    role = models.CharField(max_length=16, choices=Role)
    token_hash = models.CharField(max_length=64, unique=True)
    invited_by = models.ForeignKey(Membership, models.CASCADE, related_name="+")
    api_key = models.ForeignKey("ApiKey", models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField("expires")

    def __str__(self) -> str:
        return self.email


class ApiKey(Scoped):
    id_prefix = "key"

    holder = models.ForeignKey(Membership, models.CASCADE, related_name="api_keys")
    name = models.CharField(max_length=100)
    #: The id of the first key of those that replaced each other. Limits and budgets count by it.
    line = models.CharField(max_length=40)
    key_hash = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=16, help_text="The key's first characters, to tell it from others.")
    scopes = models.JSONField()
    # Null leaves the key unlimited; an empty list allows nothing.
    allowed_models = models.JSONField(null=True)
    allowed_tools = models.JSONField(null=True)
    expires_at = models.DateTimeField("expires")
    revoked_at = models.DateTimeField("revoked", null=True)

    class Meta(Scoped.Meta):
        verbose_name = "API key"

    def __str__(self) -> str:
        return self.name

    @property
    def is_live(self) -> bool:
        return self.revoked_at is None and self.expires_at > timezone.now()
