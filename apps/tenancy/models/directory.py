"""What a tenant's identity provider has said of its people and groups, by SCIM."""

from typing import Any
from unicodedata import normalize

from django.db import models
from django.utils import timezone

from apps.accounts.models import User, is_address, normalise_email
from apps.tenancy.models.workspaces import Scoped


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
