"""What a tenant's admins and keys do to its workspaces: add them, and manage their service accounts."""

from dataclasses import dataclass, field, replace
from typing import Any

from django.db import transaction
from rest_framework import serializers

from apps.accounts.models import User, normalise_email
from apps.core.drf.serializers import Definition, Distinct, Name, validated
from apps.core.errors import Invalid, not_found
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import members, workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership, Workspace, named_among
from apps.tenancy.roles import Action, Role
from apps.tenancy.tenants import workspaces_of


class TenantWorkspace(Definition):
    name = Name()
    display_name = workspaces.DisplayName(default="")
    owners = Distinct(
        child=serializers.EmailField(),
        min_length=1,
        help_text="Its first owners. Each must already be in the tenant.",
    )


class NewTenantAdmin(Definition):
    email = serializers.EmailField(help_text="Someone who is already in the tenant, or yourself.")
    role = serializers.ChoiceField(
        [Role.AUDITOR.value, Role.ADMIN.value, Role.OWNER.value], default=Role.ADMIN.value
    )


@dataclass
class Summary:
    workspace: Workspace
    owners: list[str] = field(default_factory=list)
    members: int = 0


def summaries_of(tenant_id: str) -> list[Summary]:
    found = {one.id: Summary(one) for one in workspaces_of(tenant_id).order_by("name")}
    with unscoped():
        people = Membership.of_people().filter(workspace_id__in=found).order_by("user__email")
        for workspace_id, role, email in people.values_list("workspace_id", "role", "user__email"):
            found[workspace_id].members += 1
            found[workspace_id].owners += [email] if role == Role.OWNER else []
    return list(found.values())


def find_workspace(actor: Actor, name: str) -> Workspace:
    if (found := named_among(workspaces_of(actor.workspace.tenant_id), name)) is None:
        raise not_found("workspace", name)
    return found


def acting_in(actor: Actor, workspace: Workspace) -> Actor:
    """The tenant's actor, with its role, in one of its workspaces. Use it only for service accounts."""
    role = Role.ADMIN if actor.role == Role.OWNER else actor.role
    visitor = Membership(workspace=workspace, user=actor.membership.user, role=role)
    return replace(actor, membership=visitor, is_from_the_tenant=True)


@transaction.atomic
def add_workspace(actor: Actor, data: Any) -> Workspace:
    actor.require(Action.MANAGE_MEMBERS)
    actor.workspace.lock()
    values = validated(TenantWorkspace, data)
    first, *others = dict.fromkeys(_person(actor, email, "owners") for email in values["owners"])
    workspace = workspaces.create_with_owner(
        actor.workspace.tenant, values["name"], first, actor, display_name=values["display_name"]
    )
    workspace.tenant_manages_accounts = True
    workspace.save(update_fields=["tenant_manages_accounts"])
    with in_workspace(workspace.id):
        for owner in others:
            members.join(workspace, owner, Role.OWNER, by=actor)
    return workspace


@transaction.atomic
def add_admin(actor: Actor, data: Any) -> Membership:
    """Adds someone to the management workspace, with no invitation."""
    values = validated(NewTenantAdmin, data)
    members.require_may_manage_role(actor, values["role"])
    actor.workspace.lock()
    person = _person(actor, values["email"], "email")
    if Membership.objects.filter(user=person).exists():
        raise Invalid({"email": "They already have a role in the tenant. Change that under Members."})
    member = members.join(actor.workspace, person, values["role"], key_line=actor.key_line, by=actor)
    actor.require_live_sign_in()
    return member


def _person(actor: Actor, email: str, place: str) -> User:
    """A stranger has not agreed to join, and whether they have an account is not the tenant's to know."""
    if (email := normalise_email(email)) == actor.email and not actor.is_service:
        return actor.membership.user
    with unscoped():
        known = Membership.of_people().filter(
            workspace__tenant_id=actor.workspace.tenant_id, user__email=email, is_suspended=False
        )
        member = known.filter(user__is_active=True, user__closes_at=None).first()
    if member is None:
        raise Invalid({place: f"{email} is in none of the tenant's workspaces. Invite them to one first."})
    return member.user
