"""Workspaces that have lost their last owner to a deactivation, and how they get another."""

from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers

from apps.accounts.fields import Address
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import members
from apps.tenancy.actors import Actor
from apps.tenancy.directory.changes import changing
from apps.tenancy.levels import Level
from apps.tenancy.models import Membership, Tenant, Workspace, named_among
from apps.tenancy.roles import Action, Role
from apps.tenancy.tenants import workspaces_of


class NewOwner(Strict):
    workspace = serializers.CharField(max_length=80, help_text="Its name or id.")
    email = Address(help_text="One of its invited admins. An instance admin can choose others.")


def ownerless(tenant: Tenant) -> QuerySet[Workspace]:
    with unscoped():
        owners = Membership.objects.filter(workspace__tenant=tenant, role=Role.OWNER)
        return workspaces_of(tenant.id).exclude(id__in=set(owners.values_list("workspace_id", flat=True)))


def name_owner(actor: Actor, data: Any) -> Membership:
    Level.TENANT.require(actor.workspace)
    actor.require(Action.MANAGE_MEMBERS)
    if actor.api_key:
        raise SoitError(Code.FORBIDDEN, "A key cannot name an owner. Sign in to do that.")
    values, tenant = validated(NewOwner, data), actor.workspace.tenant
    with changing(tenant):
        if (workspace := named_among(ownerless(tenant), values["workspace"])) is None:
            raise Invalid({"workspace": "The tenant has no workspace of this name that lacks an owner."})
        with in_workspace(workspace.id):
            return _make_owner(actor, workspace, values["email"])


def _make_owner(actor: Actor, workspace: Workspace, email: str) -> Membership:
    present = Membership.of_people().filter(is_suspended=False, user__closes_at=None)
    member = present.filter(user__email=email).first()
    # A tenant's admin can empty a workspace and fill its mapped groups by SCIM, so neither may earn anything.
    is_its_own_choice = member is not None and member.role == Role.ADMIN and not member.sso_group
    if not (is_its_own_choice or workspace.tenant_manages_accounts or actor.is_instance_admin):
        message = (
            f"An owner reads the content of {workspace}, so you can only choose one of its admins whose role "
            "does not come from a group. An instance admin can choose someone else."
        )
        raise SoitError(Code.FORBIDDEN, message, {"field": "email"})
    if member:
        # No mapping decides their role any more.
        member.sso_group = ""
        member.save(update_fields=["sso_group"])
        members.set_role(actor, member, Role.OWNER)
        return member
    if present.exists() or Membership.objects.filter(user__email=email).exists():
        raise Invalid({"email": f"Choose one of the members of {workspace} who can sign in to it."})
    with unscoped():
        colleague = present.filter(workspace__tenant=workspace.tenant_id, user__email=email).first()
    if colleague is None:
        raise Invalid({"email": "Choose a member of one of the tenant's workspaces, or one of its admins."})
    return members.join(workspace, colleague.user, Role.OWNER, by=actor)
