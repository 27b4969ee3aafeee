"""Gives people the roles and the groups that a workspace maps their groups at the identity provider to.

A sign-in, a change by SCIM and a change of the mappings all come through here, and all judge by the same
`Standing`, so none undoes another.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from apps.accounts import audit_events
from apps.accounts.models import User, people
from apps.audit import services as audit
from apps.core.scope import in_workspace
from apps.tenancy import members
from apps.tenancy.actors import Actor
from apps.tenancy.directory import links, lookup
from apps.tenancy.directory.changes import changing
from apps.tenancy.directory.lookup import Standing
from apps.tenancy.models import DirectoryGroup, DirectoryMember, Group, Membership, Tenant, Workspace
from apps.tenancy.roles import Role

#: The role of a mapping that only puts members in groups.
NO_ROLE = "none"


def best_mapping(workspace: Workspace, groups: Collection[str]) -> dict[str, Any] | None:
    found = [one for one in workspace.sso_mappings if one["group"] in groups and one["role"] != NO_ROLE]
    return max(found, key=lambda mapping: Role.values.index(mapping["role"]), default=None)


def sync_sign_in(workspace: Workspace, user: User, claimed: list[str]) -> None:
    """Applies fresh claims. Call it with the workspace locked and in scope."""
    standings = lookup.standings(workspace.tenant, [user], {user.id: claimed}, are_fresh=True)
    is_own = bool(lookup.belonging(workspace.tenant_id, [user], {user.id: claimed}))
    _sync(audit_events.author(user), workspace, [user], standings, may_join={user.id} if is_own else ())


def sync_tenant(
    author: audit.Author, tenant: Tenant, users: Sequence[User], *, only: Collection[str] | None = None
) -> None:
    """Applies the directory in each workspace that maps any group, or one of `only`. Lock them all first."""
    workspaces = [
        workspace
        for workspace in tenant.workspaces.order_by("id")
        if any(only is None or one["group"] in only for one in workspace.sso_mappings)
    ]
    for batch in lookup.batches(users if workspaces else []):
        claims = lookup.last_claims(batch)
        own = lookup.belonging(tenant.id, batch, claims)
        for workspace in workspaces:
            with in_workspace(workspace.id):
                _sync_without_a_sign_in(author, workspace, batch, claims, own)


def sync_newcomer(tenant: Tenant, user: User) -> None:
    """Someone who has accepted an invitation is now known to be the tenant's, and gets what is mapped."""
    if tenant.workspaces.filter(sign_in_policy__has_key="sso_groups").exists():
        with changing(tenant):
            sync_tenant(audit_events.author(user), tenant, [user])


def apply_changed_mappings(actor: Actor, workspace: Workspace, *, spares_owners: bool = False) -> None:
    """Syncs the members, and the people of the directory's groups that are mapped."""
    tenant, mapped = workspace.tenant, {one["group"] for one in workspace.sso_mappings}
    with in_workspace(tenant.management_id):
        groups = [group for group in DirectoryGroup.objects.all() if group.names & mapped]
        entry_ids = DirectoryMember.objects.filter(group__in=groups).values_list("entry_id", flat=True)
        provisioned = links.accounts_of(tenant, sorted(set(entry_ids)))
    users = sorted({*provisioned, *people().filter(id__in=Membership.objects.values("user_id"))}, key=_id_of)
    for batch in lookup.batches(users):
        claims = lookup.last_claims(batch)
        own = lookup.belonging(tenant.id, batch, claims)
        _sync_without_a_sign_in(actor, workspace, batch, claims, own, spares_owners=spares_owners)


def mappings_to(ref: str) -> list[str]:
    """Names the mappings that put people in a group, which keep it from being deleted."""
    kind, _, name = ref.partition(":")
    if kind != "group" or (group := Group.lookup(name)) is None:
        return []
    found = [one["group"] for one in group.workspace.sso_mappings if name in one.get("member_of", ())]
    return [f"the sign-in policy's mapping of {theirs}" for theirs in found]


def _id_of(user: User) -> str:
    return user.id


def _sync_without_a_sign_in(
    author: audit.Author,
    workspace: Workspace,
    users: Sequence[User],
    claims: Mapping[str, list[str]],
    own: Collection[User],
    *,
    spares_owners: bool = False,
) -> None:
    """The claims of an earlier sign-in can keep a membership, but only the directory can start one."""
    held = Membership.objects.filter(user__in=users).exclude(sso_group="").values_list("user_id", "sso_group")
    # Someone who has no single sign-on on record is taken to be in the group that gave them their role.
    standings = lookup.standings(workspace.tenant, users, {**{one: [group] for one, group in held}, **claims})
    may_join = {user.id for user in own if best_mapping(workspace, standings[user.id].provisioned)}
    _sync(author, workspace, users, standings, may_join=may_join, spares_owners=spares_owners)


def _sync(
    author: audit.Author,
    workspace: Workspace,
    users: Sequence[User],
    standings: Mapping[str, Standing],
    *,
    may_join: Collection[str],
    spares_owners: bool = False,
) -> None:
    """Adds, changes or ends memberships. Invited members and the last owner keep their roles."""
    held = {member.user_id: member for member in Membership.of_people().filter(user__in=users)}
    best = {user.id: best_mapping(workspace, standings[user.id].groups) for user in users}
    lines = workspace.groups_mapped_by_keys
    joining = [
        Membership(
            user=user,
            role=found["role"],
            sso_group=found["group"],
            admitted_by_key=lines.get(found["group"], ""),
        )
        for user in users
        if user.id not in held and user.id in may_join and (found := best[user.id])
    ]
    members.join_all(author, workspace, joining)
    leaving = []
    # Owners come last, and go one at a time, so that each is judged by the owners who are left.
    for member in sorted(held.values(), key=lambda one: one.role == Role.OWNER):
        if not _follows_mappings(member, spares_owners=spares_owners):
            continue
        if found := best[member.user_id]:
            _change(author, member, found)
            continue
        del held[member.user_id]
        if member.role == Role.OWNER:
            members.drop(author, member)
        else:
            leaving.append(member)
    members.drop_all(author, leaving)
    staying = {one.user.email: standings[one.user_id].groups for one in (*held.values(), *joining)}
    _place_in_groups(author, workspace, staying)


def _follows_mappings(member: Membership, *, spares_owners: bool) -> bool:
    is_kept = member.role == Role.OWNER and (spares_owners or members.is_last_owner(member))
    return bool(member.sso_group) and not is_kept


def _change(author: audit.Author, member: Membership, mapping: Mapping[str, Any]) -> None:
    if mapping["group"] != member.sso_group:
        Membership.objects.filter(id=member.id).update(sso_group=mapping["group"])
    if mapping["role"] != member.role:
        members.set_role(author, member, mapping["role"])


def _place_in_groups(
    author: audit.Author, workspace: Workspace, theirs: Mapping[str, Collection[str]]
) -> None:
    """`theirs` has members' groups at the provider, by address. Whoever was put in a group by hand stays."""
    for group in Group.objects.all():
        sources = {one["group"] for one in workspace.sso_mappings if group.name in one.get("member_of", ())}
        due = {email for email, groups in theirs.items() if not sources.isdisjoint(groups)}
        had, mapped = set(group.members), (set(group.mapped_members) - theirs.keys()) | due
        if mapped == set(group.mapped_members):
            continue
        group.set_members(by_hand=group.members_by_hand, mapped=sorted(mapped))
        group.save()
        if (has := set(group.members)) != had:
            details = {"added": sorted(has - had), "removed": sorted(had - has)}
            audit.record(author, "group.synced", group, details)
            workspace.raise_revision()
