"""Links accounts to the directory's entries. An account's address never changes, and an entry's may.

Call these with the directory in scope.
"""

from collections.abc import Collection, Sequence

from django.db.models import QuerySet

from apps.accounts.models import User, people
from apps.core.scope import unscoped
from apps.tenancy.directory import lookup
from apps.tenancy.directory.changes import changing
from apps.tenancy.models import DirectoryAccount, DirectoryUser, Membership, Tenant


def list_members(tenant: Tenant) -> None:
    """Gives an entry to each member whom the provider has not sent, so that it can find and deactivate them.

    Such an entry lasts while they are a member, or for good once the provider has changed it.
    """
    if not any(_out_of_step(tenant)):
        return
    with changing(tenant):
        unlisted, gone = _out_of_step(tenant)
        for batch in lookup.batches(gone):
            DirectoryUser.objects.filter(id__in=batch).delete()
        for users in lookup.batches(unlisted):
            known = lookup.entries_at([user.email for user in users])
            new = {user.email: _entry_for(user) for user in users if user.email not in known}
            DirectoryUser.objects.bulk_create(new.values())
            entries = known | new
            DirectoryAccount.objects.bulk_create(
                DirectoryAccount(user=user, entry=entries[user.email]) for user in users
            )


def _out_of_step(tenant: Tenant) -> tuple[list[User], list[str]]:
    """The members who have no entry, and the ids of the entries that stand only for a former member."""
    with unscoped():
        members = Membership.objects.filter(workspace__tenant=tenant).values("user_id")
        links = DirectoryAccount.objects.filter(workspace_id=tenant.management_id)
        unlisted = people().filter(id__in=members).exclude(id__in=links.values("user_id"))
        gone = links.filter(entry__is_provisioned=False).exclude(user_id__in=members)
        return list(unlisted.order_by("id")), list(gone.values_list("entry_id", flat=True))


def _entry_for(user: User) -> DirectoryUser:
    entry = DirectoryUser(is_provisioned=False)
    emails = [{"value": user.email, "type": "work", "primary": True}]
    entry.describe_as({"userName": user.email, "active": True, "emails": emails})
    return entry


def claim_addresses(tenant: Tenant, entry: DirectoryUser) -> None:
    """Links the tenant's accounts that have the entry's addresses, unless another entry should keep them."""
    users = list(people().filter(email__in=entry.addresses))
    own = {user.id for user in lookup.belonging(tenant.id, users, lookup.last_claims(users))}
    for user in users:
        holder = DirectoryUser.objects.filter(accounts__user=user).first()
        if _gives_way(holder, entry, user.email) if holder else user.id in own:
            link(user, entry)
    # What they were kept for, this entry now does.
    DirectoryUser.objects.filter(is_deleted=True, name_key=entry.name_key, accounts=None).delete()


def _gives_way(holder: DirectoryUser, entry: DirectoryUser, address: str) -> bool:
    # Someone who was renamed keeps their account when their old address passes to a newcomer.
    was_renamed = holder.is_active and address not in holder.addresses
    return not was_renamed and entry.rank(address) > holder.rank(address)


def link(user: User, entry: DirectoryUser) -> None:
    if former := DirectoryUser.objects.filter(accounts__user=user).exclude(id=entry.id).first():
        # The account's claims outlive an entry, so what overrules them must too.
        entry.left_groups = sorted({*entry.left_groups, *former.left_groups})
        entry.has_stale_claims |= former.has_stale_claims
        entry.save(update_fields=["left_groups", "has_stale_claims"])
    DirectoryUser.objects.filter(accounts__user=user, is_provisioned=False).exclude(id=entry.id).delete()
    DirectoryAccount.objects.update_or_create(user=user, defaults={"entry": entry})


def accounts_of(tenant: Tenant, entry_ids: Sequence[str]) -> list[User]:
    """The accounts that these entries stand for. Some may not be the tenant's own people."""
    found: dict[str, User] = {}
    for batch in lookup.batches(entry_ids):
        wanted = set(batch)
        candidates = list(_candidates(wanted))
        entries = lookup.entries_of(tenant.management_id, candidates)
        found |= {user.id: user for user in candidates if entries[user.id].id in wanted}
    return [found[user_id] for user_id in sorted(found)]


def _candidates(entry_ids: Collection[str]) -> QuerySet[User]:
    entries = DirectoryUser.objects.filter(id__in=entry_ids)
    linked = people().filter(id__in=DirectoryAccount.objects.filter(entry__in=entries).values("user_id"))
    return linked.union(*(people().filter(email__in=entries.values(name)) for name in ("email", "name_key")))
