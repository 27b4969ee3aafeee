"""Creates tenants and workspaces, and the first of each."""

import secrets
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
from apps.tenancy.models import Membership, Tenant, Workspace
from apps.tenancy.roles import Action, Role
from apps.tenancy.tenants import find_tenant, tenant_actor

DEFAULT = "default"

#: Higher apps register functions here, which are called with a management workspace in scope. Each tells
#: whether the tenant treats one workspace differently from another.
by_workspace: list[Callable[[], bool]] = []


class NewTenant(Strict):
    name = Name()


class NewWorkspace(Strict):
    name = Name()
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
    _require_free_to_add(actor, tenant)
    workspace = create_with_owner(tenant, values["name"], actor.membership.user, actor)
    actor.require_live_sign_in()
    return workspace


def _require_free_to_add(actor: Actor, tenant: Tenant) -> None:
    """A new workspace would have a budget of its own, or whatever is offered to the name that it chose."""
    with in_workspace(tenant.management_id):
        if not any(differs() for differs in by_workspace):
            return None
        with suppress(SoitError):
            return tenant_actor(actor, tenant.id).require(Action.MANAGE_MEMBERS)
    message = "The tenant's budgets or models go by workspace, so only its admins can add one. Ask them."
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


def create_with_owner(tenant: Tenant, name: str, owner: User, author: audit.Author) -> Workspace:
    # Otherwise a change to the tenant's policy that is under way would miss it.
    tenant.management.lock()
    try:
        workspace = Workspace.objects.create(tenant=tenant, name=name)
    except IntegrityError:
        raise _taken("workspace", name) from None
    with in_workspace(workspace.id):
        Membership.objects.create(user=owner, role=Role.OWNER)
        audit.record(author, "workspace.created", workspace, {"owner": owner.email})
        policy_changed(author, workspace)
    return workspace


def _taken(kind: str, name: str) -> SoitError:
    message = f"There is already a {kind} named {name!r}. Pick another name."
    return SoitError(Code.CONFLICT, message, {"field": "name"})
