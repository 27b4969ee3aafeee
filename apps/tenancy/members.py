"""Adds members, changes their roles and removes them."""

from collections.abc import Callable, Sequence
from typing import Any

from django.db import transaction
from rest_framework import serializers

from apps.accounts import audit_events, sessions
from apps.accounts.models import User, normalise_email
from apps.audit import services as audit
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import unscoped
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import CostCenterChange
from apps.tenancy.directory.lookup import require_active
from apps.tenancy.models import Group, Membership, Workspace
from apps.tenancy.roles import Action, Role

#: The settings of a sign-in policy that bear on its members' sessions.
SESSION_TERMS = ("session_hours", "idle_minutes", "weekly_cutoff")

#: Higher apps register functions here that delete their data for a member who is leaving.
on_leaving: list[Callable[[Membership], None]] = []


class RoleChange(Strict):
    role = serializers.ChoiceField(Role.values)


class MemberChange(CostCenterChange):
    role = serializers.ChoiceField(Role.values, required=False)


def find_member(id_or_email: str) -> Membership:
    which = {"user__email": normalise_email(id_or_email)} if "@" in id_or_email else {"id": id_or_email}
    if (member := Membership.of_people().filter(**which).first()) is None:
        raise not_found("member", id_or_email)
    return member


def lock_memberships(user: User) -> list[Membership]:
    """Locks the user's workspaces and returns the memberships. Lock order: workspaces by id, then users."""
    memberships = (
        Membership.objects.filter(user=user).select_related("user", "workspace").order_by("workspace_id")
    )
    with unscoped():
        for member in memberships.all():
            member.workspace.lock()
        return list(memberships.all())


def join(
    workspace: Workspace,
    user: User,
    role: str,
    *,
    sso_group: str = "",
    key_line: str = "",
    by: audit.Author | None = None,
) -> Membership:
    """Adds a member. Call it with the workspace locked and in scope."""
    member = Membership(user=user, role=role, sso_group=sso_group, admitted_by_key=key_line)
    join_all(by or audit_events.author(user), workspace, [member])
    return member


def join_all(author: audit.Author, workspace: Workspace, joining: Sequence[Membership]) -> None:
    """As `join`, for unsaved memberships."""
    if not joining:
        return
    users = [member.user for member in joining]
    # An instance admin manages every tenant in any case.
    require_active(
        workspace, [one for one in users if not (one.is_instance_admin and workspace.is_management)]
    )
    Membership.objects.bulk_create(joining)
    audit.record_each(
        author,
        "member.joined",
        [
            (one, {"role": one.role, **({"sso_group": one.sso_group} if one.sso_group else {})})
            for one in joining
        ],
    )
    # A budget may already name these members, so the snapshots must be reloaded.
    workspace.raise_revision()
    rows = User.objects.filter(id__in=[user.id for user in users]).order_by("id")
    locked = list(rows.select_for_update(no_key=True))
    policy = Workspace.objects.values_list("sign_in_policy", flat=True).get(id=workspace.id) or {}
    for user in locked if policy.keys() & set(SESSION_TERMS) else ():
        sessions.apply_terms(user)


@transaction.atomic
def change_member(actor: Actor, member: Membership, data: Any) -> Membership:
    """Changes their role, their cost centre or both."""
    actor.require(Action.MANAGE_MEMBERS)
    values = validated(MemberChange, data)
    member = _lock_for_change(actor, member)
    role = values.get("role", member.role)
    require_may_manage_role(actor, role)
    if role != member.role:
        if member.sso_group:
            message = (
                f"Their role comes from the group {member.sso_group!r}. Change that under Admin > "
                "Sign-in policy."
            )
            raise SoitError(Code.CONFLICT, message, {"field": "role"})
        _keep_an_owner(member)
        set_role(actor, member, role)
    set_cost_center(actor, member, values.get("cost_center", member.cost_center))
    return member


def set_cost_center(author: audit.Author, member: Membership, name: str) -> None:
    if name != member.cost_center:
        audit.record(author, "member.cost_center_changed", member, {"from": member.cost_center, "to": name})
        member.cost_center = name
        member.save(update_fields=["cost_center"])


def set_role(author: audit.Author, member: Membership, role: str) -> None:
    audit.record(author, "member.role_changed", member, {"from": member.role, "to": role})
    member.role = role
    member.save(update_fields=["role"])


@transaction.atomic
def remove_member(actor: Actor, member: Membership) -> None:
    member = _lock_for_change(actor, member)
    _keep_an_owner(member)
    drop(actor, member)


@transaction.atomic
def leave(actor: Actor) -> None:
    if actor.api_key:
        raise SoitError(Code.FORBIDDEN, "A key cannot make its holder leave. Sign in to do that.")
    actor.workspace.lock()
    member = find_member(actor.membership.id)
    _keep_an_owner(member)
    drop(actor, member, "member.left")


def drop(author: audit.Author, member: Membership, action: str = "member.removed") -> None:
    """Deletes a membership with its keys, grants and sent invitations. Lock the workspace first."""
    drop_all(author, [member], action)


def drop_all(author: audit.Author, leaving: Sequence[Membership], action: str = "member.removed") -> None:
    """As `drop`, for members of one workspace."""
    if not leaving:
        return
    audit.record_each(author, action, [(member, {"role": member.role}) for member in leaving])
    addresses = {member.user.email for member in leaving}
    for group in Group.objects.all():
        if not addresses.isdisjoint(group.members):
            group.set_members(
                by_hand=[one for one in group.members_by_hand if one not in addresses],
                mapped=[one for one in group.mapped_members if one not in addresses],
            )
            group.save()
    for member in leaving:
        for forget in on_leaving:
            forget(member)
    Membership.objects.filter(id__in=[member.id for member in leaving]).delete()
    leaving[0].workspace.raise_revision()


def is_last_owner(member: Membership) -> bool:
    if member.workspace.is_management:
        # An instance admin can always give a tenant another.
        return False
    owners = Membership.objects.filter(role=Role.OWNER, user__is_active=True, user__closes_at=None)
    others = owners.filter(is_suspended=False).exclude(id=member.id)
    return member.role == Role.OWNER and not member.is_suspended and not others.exists()


def may_manage_role(actor: Actor, role: str) -> bool:
    return actor.can(Action.MANAGE_MEMBERS) and (role != Role.OWNER or actor.role == Role.OWNER)


def require_may_manage_role(actor: Actor, role: str) -> None:
    actor.require(Action.MANAGE_MEMBERS)
    if not may_manage_role(actor, role):
        raise SoitError(
            Code.FORBIDDEN, "Only an owner may make, change or remove an owner.", {"field": "role"}
        )


def _lock_for_change(actor: Actor, member: Membership) -> Membership:
    # Without the lock, two owners could demote each other at once and leave none.
    actor.workspace.lock()
    member = find_member(member.id)
    require_may_manage_role(actor, member.role)
    return member


def _keep_an_owner(member: Membership) -> None:
    if is_last_owner(member):
        message = "A workspace needs an owner. Make someone else an owner first."
        raise SoitError(Code.CONFLICT, message, {"field": "role"})
