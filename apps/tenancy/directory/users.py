"""Adds, changes, deactivates and deletes the people of a directory.

Call these inside `changing`, unless they take an actor.
"""

from collections.abc import Collection
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts import audit_events, sessions
from apps.accounts.models import User
from apps.audit import services as audit
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import mappings, members
from apps.tenancy.actors import Actor
from apps.tenancy.directory import links, lookup, tokens
from apps.tenancy.directory.changes import changing
from apps.tenancy.models import ApiKey, DirectoryGroup, DirectoryUser, Invitation, Membership, Tenant
from apps.tenancy.roles import Action, Role


def present() -> QuerySet[DirectoryUser]:
    return DirectoryUser.objects.filter(is_deleted=False)


def find(among: QuerySet[DirectoryUser], entry_id: str) -> DirectoryUser:
    if (entry := among.filter(id=entry_id).first()) is None:
        raise not_found("provisioned person", entry_id)
    return entry


def save(
    author: audit.Author, tenant: Tenant, entry: DirectoryUser, attributes: dict[str, Any], ignored: list[str]
) -> None:
    """Stores a new or a changed entry, and brings its accounts' memberships into line."""
    is_new, before = entry._state.adding, entry.attributes
    was_active, addresses = entry.is_active, entry.addresses
    if attributes == before and entry.is_provisioned:
        return
    if not is_new:
        # Before a rename, after which nothing else would lead to the account.
        _pin_accounts(tenant, entry)
    entry.describe_as(attributes)
    entry.is_provisioned = True
    _take_user_name(entry, is_new=is_new)
    is_another_claim = entry.addresses != addresses or (entry.is_active and not was_active)
    if is_another_claim and entry.is_active:
        _refuse_a_shared_address(entry)
    entry.save()
    if is_another_claim:
        links.claim_addresses(tenant, entry)
    if is_new and (users := links.accounts_of(tenant, [entry.id])) and not _memberships(tenant, users):
        # They may have left before, and been forgotten.
        _stop_counting_claims(entry)
    details: dict[str, Any] = {"ignored": ignored} if ignored else {}
    if is_new:
        action = "created"
    else:
        action = {(True, False): "deactivated", (False, True): "reactivated"}.get(
            (was_active, entry.is_active), "updated"
        )
        # The names only: an audit event can never be erased.
        details["changed"] = sorted(
            name for name in {*before, *attributes} if before.get(name) != attributes.get(name)
        )
    if is_new or entry.addresses != addresses:
        details |= {"addresses": sorted(entry.addresses), "active": entry.is_active}
    if not entry.is_active:
        details |= _shut_out(author, tenant, entry, addresses | entry.addresses)
    audit.record(author, f"scim_user.{action}", entry, details)
    if entry.is_active and is_another_claim:
        mappings.sync_tenant(author, tenant, links.accounts_of(tenant, [entry.id]))


def delete(author: audit.Author, tenant: Tenant, entry: DirectoryUser) -> None:
    """Forgets all but their addresses, which keep them out until the provider sends them again."""
    _pin_accounts(tenant, entry)
    entry.is_active, entry.is_deleted, entry.is_provisioned = False, True, True
    entry.attributes, entry.external_id, entry.all_emails = {}, "", ""
    entry.save()
    DirectoryGroup.objects.filter(places__entry=entry).update(updated_at=timezone.now())
    entry.places.all().delete()
    audit.record(author, "scim_user.deleted", entry, _shut_out(author, tenant, entry, entry.addresses))


def forget(actor: Actor, entry: DirectoryUser) -> None:
    """Lets someone be invited again without the provider, as when the tenant has stopped using SCIM."""
    actor.require(Action.MANAGE_MEMBERS)
    with changing(actor.workspace.tenant):
        if (entry := find(DirectoryUser.objects.all(), entry.id)).is_active:
            message = (
                "Only someone who is deactivated can be forgotten. Deactivate them at the provider first."
            )
            raise SoitError(Code.CONFLICT, message)
        audit.record(actor, "scim_user.forgotten", entry)
        entry.delete()


def note_sign_in(tenant: Tenant, user: User, verified_email: str, *, has_groups: bool) -> None:
    """Learns from a single sign-on whose account this is. Lock the tenant's workspaces first."""
    with in_workspace(tenant.management_id):
        entry = lookup.entries_of(tenant.management_id, [user]).get(user.id)
        named = lookup.entries_at([verified_email]).get(verified_email)
        if named and named.is_provisioned and not (entry and verified_email in entry.addresses):
            # The provider knows them by another address than their account has.
            entry = named
        if entry is None:
            return
        links.link(user, entry)
        if not entry.is_active:
            _shut_out(audit_events.author(user), tenant, entry, entry.addresses)
        elif has_groups and (entry.left_groups or entry.has_stale_claims):
            # Fresh claims count again for a group that SCIM no longer has.
            entry.left_groups = sorted(lookup.group_names(tenant.management_id) & set(entry.left_groups))
            entry.has_stale_claims = False
            entry.save(update_fields=["left_groups", "has_stale_claims"])


def memberships_of(tenant: Tenant, entries: Collection[DirectoryUser]) -> dict[str, list[Membership]]:
    """By entry id, the memberships in this tenant."""
    found: dict[str, list[Membership]] = {entry.id: [] for entry in entries}
    users = links.accounts_of(tenant, list(found))
    holders = lookup.entries_of(tenant.management_id, users)
    for member in _memberships(tenant, users):
        found[holders[member.user_id].id].append(member)
    return found


def credentials_seen_by(tenant: Tenant, entry: DirectoryUser) -> list[str]:
    """The live service accounts' keys and SCIM tokens that they made, which outlast them."""
    made_by = list(entry.accounts.values_list("user_id", flat=True))
    with unscoped():
        keys = ApiKey.objects.filter(workspace__tenant=tenant, maker_id__in=made_by).select_related(
            "workspace"
        )
        seen = [f"API key {key} ({key.id}) in {key.workspace}" for key in keys.order_by("id") if key.is_live]
    return seen + [f"SCIM token {token} ({token.id})" for token in tokens.live().filter(maker_id__in=made_by)]


def still_active_as(tenant: Tenant, entry: DirectoryUser) -> list[str]:
    """The names of the other active entries that stand for the accounts at this one's addresses."""
    holders = (lookup.entry_with_account_at(tenant.management_id, one) for one in entry.addresses)
    return sorted({one.user_name for one in holders if one and one.is_active and one.id != entry.id})


def _stop_counting_claims(entry: DirectoryUser) -> None:
    entry.has_stale_claims = True
    entry.save(update_fields=["has_stale_claims"])


def _refuse_a_shared_address(entry: DirectoryUser) -> None:
    """Unless a userName says whose the account is, the provider could deactivate the wrong one of two."""
    if entry.email in ("", entry.name_key):
        return
    active = present().filter(is_provisioned=True, is_active=True).exclude(id=entry.id)
    if not active.filter(name_key=entry.email).exists() and (
        other := active.filter(email=entry.email).first()
    ):
        message = (
            f"The user {other.user_name!r} ({other.id}) has the address {entry.email}, and only one user can "
            "stand for its account. Give one of them another address, or do not provision it."
        )
        raise SoitError(Code.CONFLICT, message)


def _pin_accounts(tenant: Tenant, entry: DirectoryUser) -> None:
    users = links.accounts_of(tenant, [entry.id])
    for user in lookup.belonging(tenant.id, users, lookup.last_claims(users)):
        links.link(user, entry)


def _take_user_name(entry: DirectoryUser, *, is_new: bool) -> None:
    if (other := present().filter(name_key=entry.name_key).exclude(id=entry.id).first()) is None:
        return
    if is_new or other.is_provisioned:
        message = f"The userName {entry.user_name!r} is taken. Change the user {other.id} instead."
        raise SoitError(Code.CONFLICT, message)
    # A rename has shown that this entry and that member are one person.
    other.accounts.update(entry=entry)
    other.delete()


def _memberships(tenant: Tenant, users: Collection[User]) -> list[Membership]:
    with unscoped():
        held = Membership.objects.filter(workspace__tenant=tenant, user__in=users)
        return list(held.select_related("user", "workspace").order_by("workspace_id"))


def _shut_out(
    author: audit.Author, tenant: Tenant, entry: DirectoryUser, addresses: set[str]
) -> dict[str, Any]:
    """Ends an inactive entry's memberships and invitations, and returns details for the audit."""
    _stop_counting_claims(entry)
    users = links.accounts_of(tenant, [entry.id])
    _withdraw_invitations(author, tenant, addresses | {user.email for user in users})
    ended, ownerless = [one for one in _memberships(tenant, users) if not _is_foothold(one)], []
    for member in ended:
        with in_workspace(member.workspace_id):
            if members.is_last_owner(member):
                ownerless.append(member.workspace.name)
            members.drop(author, member)
    for user in {member.user for member in ended}:
        _after_leaving(author, tenant, user)
    details = {
        "removed_from": [member.workspace.name for member in ended],
        "left_without_an_owner": ownerless,
        "to_rotate": credentials_seen_by(tenant, entry),
        "still_active_as": still_active_as(tenant, entry),
    }
    return {name: value for name, value in details.items() if value}


def _withdraw_invitations(author: audit.Author, tenant: Tenant, addresses: set[str]) -> None:
    with unscoped():
        invitations = list(Invitation.objects.filter(workspace__tenant=tenant, email__in=addresses))
    for invitation in invitations:
        holder = lookup.entry_with_account_at(tenant.management_id, invitation.email)
        if holder is None or not holder.is_active:
            with in_workspace(invitation.workspace_id):
                audit.record(author, "invitation.withdrawn", invitation)
                invitation.delete()


def _is_foothold(member: Membership) -> bool:
    return member.user.is_instance_admin and member.workspace.is_management and member.role == Role.VIEWER


def _after_leaving(author: audit.Author, tenant: Tenant, user: User) -> None:
    """A session serves all of a person's tenants, so it ends only with their last membership."""
    with unscoped():
        if Membership.objects.filter(user=user).exists():
            return
    if user.is_instance_admin:
        # With no membership at all, they could no longer run the instance for its other tenants.
        members.join(tenant.management, user, Role.VIEWER, by=author)
    else:
        sessions.end_all(user, "deactivated", author)
