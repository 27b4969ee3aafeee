"""Creates tenants and workspaces, and the first of each."""

import secrets
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from rest_framework import serializers

from apps.accounts.models import User
from apps.accounts.services import create_user
from apps.audit import services as audit
from apps.core.drf.serializers import Name, Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import in_workspace
from apps.tenancy import tenant_groups
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed
from apps.tenancy.models import Membership, Tenant, Workspace, named_among
from apps.tenancy.roles import Action, Role
from apps.tenancy.tenants import find_tenant, tenant_actor

DEFAULT = "default"
#: These would reverse the text that follows them on a page.
_REVERSING = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

#: Higher apps register functions here, which are called with a management workspace in scope. Each tells
#: whether the tenant treats one workspace differently from another.
by_workspace: list[Callable[[], bool]] = []


class DisplayName(serializers.CharField):
    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("help_text", "What pages call it. Empty for its name.")
        super().__init__(max_length=80, allow_blank=True, **kwargs)

    def to_internal_value(self, data: Any) -> str:
        text = super().to_internal_value(data)
        if any(unicodedata.category(one) in ("Cc", "Zl", "Zp") or one in _REVERSING for one in text):
            raise serializers.ValidationError("Use one line of text, with no control characters.")
        return text


class NewTenant(Strict):
    name = Name()


class NewWorkspace(Strict):
    name = Name()
    display_name = DisplayName(default="")
    tenant = serializers.CharField(required=False, help_text="For an instance admin: another tenant.")


@transaction.atomic
def create_tenant(actor: Actor, data: Any) -> Workspace:
    """Returns the tenant's first workspace, which has the tenant's name and is owned by the actor."""
    actor.require_instance_admin()
    name = validated(NewTenant, data)["name"]
    tenant_groups.give_sole_tenant_its_groups(actor)
    try:
        tenant = Tenant.objects.create(name=name)
    except IntegrityError:
        raise _taken("tenant", name) from None
    workspace = create_with_owner(tenant, name, actor.membership.user, actor)
    with in_workspace(workspace.id):
        audit.record(actor, "tenant.created", tenant)
    return workspace


@transaction.atomic
def create_workspace(actor: Actor, data: Any) -> Workspace:
    if not actor.is_instance_admin:
        actor.require(Action.MANAGE_MEMBERS)
    if actor.api_key:
        raise SoitError(
            Code.FORBIDDEN,
            "Sign in to create a workspace, or use a tenant's key at /tenants/{name}/workspaces.",
        )
    values = validated(NewWorkspace, data)
    tenant = find_tenant(actor, values.get("tenant", actor.workspace.tenant_id))
    if tenant.id != actor.workspace.tenant_id and not actor.is_instance_admin:
        raise not_found("tenant", values["tenant"])
    require_free_to_name(actor, tenant, "add")
    owner = actor.membership.user
    workspace = create_with_owner(tenant, values["name"], owner, actor, display_name=values["display_name"])
    actor.require_live_sign_in()
    return workspace


def require_free_to_name(actor: Actor, tenant: Tenant, verb: str) -> None:
    """A new workspace would have a budget of its own, or whatever is offered to the name that it chose."""
    with in_workspace(tenant.management_id):
        if not any(differs() for differs in by_workspace):
            return None
        with suppress(SoitError):
            return tenant_actor(actor, tenant.id).require(Action.MANAGE_MEMBERS)
    message = f"The tenant's budgets or models go by workspace, so only its admins can {verb} one. Ask them."
    raise SoitError(Code.FORBIDDEN, message)


@transaction.atomic
def create_first_admin() -> str | None:
    """On an empty instance, creates its admin, tenant and workspace. Returns the password, if generated."""
    if User.objects.exists():
        return None
    generated = None if settings.SOIT_ADMIN_PASSWORD else secrets.token_urlsafe(15)
    password = generated or settings.SOIT_ADMIN_PASSWORD
    admin = create_user(settings.SOIT_ADMIN_EMAIL, password, is_instance_admin=True, is_from_operator=True)
    create_with_owner(Tenant.objects.create(name=DEFAULT), DEFAULT, admin, audit.SYSTEM)
    return generated


def require_unused(tenant: Tenant, name: str, *, but_for: Workspace | None = None) -> None:
    """Call it with the tenant's management workspace locked."""
    if (holder := named_among(tenant.workspaces.all(), name)) is None or holder == but_for:
        return
    if holder.name == name:
        raise _taken("workspace", name)
    message = (
        f"Another workspace used to be named {name!r}, and programs may still call it so. Pick another name."
    )
    raise SoitError(Code.CONFLICT, message, {"field": "name"})


def create_with_owner(
    tenant: Tenant, name: str, owner: User, author: audit.Author, *, display_name: str = ""
) -> Workspace:
    # Otherwise a change to the tenant's policy that is under way would miss it.
    tenant.management.lock()
    require_unused(tenant, name)
    workspace = Workspace.objects.create(tenant=tenant, name=name, display_name=display_name)
    with in_workspace(workspace.id):
        Membership.objects.create(user=owner, role=Role.OWNER)
        audit.record(author, "workspace.created", workspace, {"owner": owner.email})
        policy_changed(author, workspace)
    return workspace


def _taken(kind: str, name: str) -> SoitError:
    message = f"There is already a {kind} named {name!r}. Pick another name."
    return SoitError(Code.CONFLICT, message, {"field": "name"})
