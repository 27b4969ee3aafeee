"""Adds, changes and deletes the groups of a directory. Call these inside `changing`."""

from collections.abc import Collection
from typing import Any

from django.utils import timezone

from apps.audit import services as audit
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.tenancy import mappings
from apps.tenancy.directory import links, lookup
from apps.tenancy.models import DirectoryGroup, DirectoryMember, DirectoryUser, Tenant, Workspace, name_key_of


def find(group_id: str) -> DirectoryGroup:
    if (group := DirectoryGroup.objects.filter(id=group_id).first()) is None:
        raise not_found("provisioned group", group_id)
    return group


def member_ids(group: DirectoryGroup) -> set[str]:
    return set(DirectoryMember.objects.filter(group_id=group.id).values_list("entry_id", flat=True))


def mappings_of(tenant: Tenant, groups: Collection[DirectoryGroup]) -> dict[str, list[dict[str, Any]]]:
    """By group id, the mappings that name it, each with its `workspace`."""
    every = [
        {"workspace": workspace.name, **mapping}
        for workspace in Workspace.objects.filter(tenant=tenant).order_by("name")
        for mapping in workspace.sso_mappings
    ]
    return {group.id: [one for one in every if one["group"] in group.names] for group in groups}


def save(
    author: audit.Author,
    tenant: Tenant,
    group: DirectoryGroup,
    *,
    display_name: str,
    external_id: str,
    members: set[str],
) -> None:
    """Stores a new or a changed group, and brings the memberships that depend on it into line."""
    is_new, names, before = group._state.adding, group.names, member_ids(group)
    changes = {
        name: {"from": old, "to": new}
        for name, old, new in [
            ("displayName", group.display_name, display_name),
            ("externalId", group.external_id, external_id),
        ]
        if old != new
    }
    added, removed = _existing(members - before), sorted(before - members)
    if not (changes or added or removed):
        return
    _rename(tenant, group, display_name)
    group.external_id = external_id
    group.save()
    DirectoryMember.objects.bulk_create((DirectoryMember(group=group, entry_id=one) for one in added), 1000)
    for batch in lookup.batches(removed):
        group.places.filter(entry_id__in=batch).delete()
    _note_left(removed, names | group.names)
    if is_new or changes:
        audit.record(author, f"scim_group.{'created' if is_new else 'updated'}", group, {"changes": changes})
    _audit_members(author, "scim_group.members_added", group, added)
    _audit_members(author, "scim_group.members_removed", group, removed)
    affected = {*added, *removed}
    if names != group.names:
        _note_left(sorted(before & members), names - group.names)
        affected |= before | _take_former_name(group)
    mappings.sync_tenant(
        author, tenant, links.accounts_of(tenant, sorted(affected)), only=names | group.names
    )


def delete(author: audit.Author, tenant: Tenant, group: DirectoryGroup) -> None:
    removed = sorted(member_ids(group))
    _audit_members(author, "scim_group.members_removed", group, removed)
    audit.record(author, "scim_group.deleted", group)
    group.delete()
    _note_left(removed, group.names)
    mappings.sync_tenant(author, tenant, links.accounts_of(tenant, removed), only=group.names)


def _rename(tenant: Tenant, group: DirectoryGroup, display_name: str) -> None:
    """A name that a workspace maps goes on meaning this group, or a rename would end its members' keys."""
    if display_name == group.display_name:
        return
    key = name_key_of(display_name)
    if other := DirectoryGroup.objects.filter(name_key=key).exclude(id=group.id).first():
        message = f"The displayName {display_name!r} is taken. Change the group {other.id} instead."
        raise SoitError(Code.CONFLICT, message)
    mapped = {one["group"] for one in mappings_of(tenant, [group])[group.id]}
    group.former_names = sorted(mapped & {group.display_name, *group.former_names} - {display_name})
    group.display_name, group.name_key = display_name, key


def _take_former_name(group: DirectoryGroup) -> set[str]:
    """Takes the group's name from any that had it before. Returns the ids of that one's members."""
    affected: set[str] = set()
    for other in DirectoryGroup.objects.exclude(former_names=[]).exclude(id=group.id):
        if group.display_name in other.former_names:
            other.former_names.remove(group.display_name)
            other.save(update_fields=["former_names"])
            affected |= member_ids(other)
    _note_left(sorted(affected), {group.display_name})
    return affected


def _existing(entry_ids: set[str]) -> list[str]:
    """Leaves out people who were deleted, since a provider may list them for a while."""
    found: list[str] = []
    for batch in lookup.batches(sorted(entry_ids)):
        is_deleted = dict(DirectoryUser.objects.filter(id__in=batch).values_list("id", "is_deleted"))
        if unknown := next((one for one in batch if one not in is_deleted), None):
            raise Invalid({"members": f"There is no user {unknown[:100]!r}. A group cannot hold groups."})
        found += [one for one in batch if not is_deleted[one]]
        DirectoryUser.objects.filter(id__in=batch).update(is_provisioned=True, updated_at=timezone.now())
    return found


def _note_left(entry_ids: list[str], names: Collection[str]) -> None:
    """Remembers that people have left a group, so that an earlier sign-in's claims cannot keep them in it."""
    for batch in lookup.batches(entry_ids if names else []):
        alike: dict[frozenset[str], list[str]] = {}
        for entry_id, left in DirectoryUser.objects.filter(id__in=batch).values_list("id", "left_groups"):
            alike.setdefault(frozenset({*left, *names}), []).append(entry_id)
        for now_left, ids in alike.items():
            DirectoryUser.objects.filter(id__in=ids).update(
                left_groups=sorted(now_left), updated_at=timezone.now()
            )


def _audit_members(author: audit.Author, action: str, group: DirectoryGroup, entry_ids: list[str]) -> None:
    for batch in lookup.batches(entry_ids):
        names = DirectoryUser.objects.filter(id__in=batch).values_list("user_name", flat=True)
        audit.record(author, action, group, {"members": sorted(names)})
