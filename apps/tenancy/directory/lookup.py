"""What a tenant's directory and a sign-in's claims, taken together, say about an account."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from django.db.models import Q

from apps.accounts.models import SsoIdentity, User
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.tenancy.models import (
    DirectoryAccount,
    DirectoryGroup,
    DirectoryMember,
    DirectoryUser,
    Membership,
    Tenant,
    Workspace,
)

T = TypeVar("T")

#: How many ids go into one query.
_BATCH = 1000


@dataclass(frozen=True)
class Standing:
    """The provider's groups that an account is in, as far as one tenant is concerned."""

    provisioned: frozenset[str] = frozenset()
    claimed: frozenset[str] = frozenset()

    @property
    def groups(self) -> frozenset[str]:
        return self.provisioned | self.claimed


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


def claimable_groups(tenant_id: str) -> frozenset[str] | None:
    """The groups for which the tenant may go by a sign-in's claims. None, for any, if it is the only one."""
    if not Tenant.objects.exclude(id=tenant_id).exists():
        return None
    return frozenset(Tenant.objects.values_list("sso_groups", flat=True).get(id=tenant_id))


def claimable(tenant_id: str, groups: Iterable[str]) -> frozenset[str]:
    allowed = claimable_groups(tenant_id)
    return frozenset(groups) if allowed is None else allowed.intersection(groups)


def group_names(management_id: str) -> set[str]:
    """Every name by which a mapping can refer to a group of the directory."""
    with in_workspace(management_id):
        return {name for group in DirectoryGroup.objects.all() for name in group.names}


def last_claims(users: Collection[User]) -> dict[str, list[str]]:
    """By user id, the groups of the last single sign-on."""
    return dict(SsoIdentity.objects.filter(user__in=users).order_by("id").values_list("user_id", "groups"))


def with_addresses(addresses: Collection[str]) -> Q:
    return Q(email__in=addresses) | Q(name_key__in=addresses)


def entries_at(addresses: Collection[str]) -> dict[str, DirectoryUser]:
    """For each address, the entry with the best claim to it. The management workspace must be in scope."""
    found: dict[str, DirectoryUser] = {}
    for entry in DirectoryUser.objects.filter(with_addresses(addresses)).order_by("id"):
        for address in entry.addresses:
            if address not in found or entry.rank(address) > found[address].rank(address):
                found[address] = entry
    return found


def entries_of(management_id: str, users: Collection[User]) -> dict[str, DirectoryUser]:
    """By user id, the entry that an account is linked to, or else the one with its address."""
    with in_workspace(management_id):
        links = DirectoryAccount.objects.filter(user_id__in=[user.id for user in users])
        found = {link.user_id: link.entry for link in links.select_related("entry")}
        at = entries_at({user.email for user in users if user.id not in found})
    return {user.id: at[user.email] for user in users if user.email in at} | found


def standings(
    tenant: Tenant, users: Collection[User], claims: Mapping[str, Iterable[str]], *, are_fresh: bool = False
) -> dict[str, Standing]:
    """By user id. Where SCIM has put someone in a group or taken them out, their `claims` have no say."""
    entries, allowed = entries_of(tenant.management_id, users), claimable_groups(tenant.id)
    provisioned: dict[str, set[str]] = defaultdict(set)
    with in_workspace(tenant.management_id):
        places = DirectoryMember.objects.filter(entry__in=entries.values())
        groups = DirectoryGroup.objects.filter(id__in=places.values("group_id")).in_bulk()
        for entry_id, group_id in places.values_list("entry_id", "group_id"):
            provisioned[entry_id] |= groups[group_id].names
    found = {}
    for user in users:
        claimed = frozenset(claims.get(user.id, ()))
        claimed = claimed if allowed is None else claimed & allowed
        if (entry := entries.get(user.id)) is None:
            found[user.id] = Standing(claimed=claimed)
        elif entry.is_active:
            claimed = claimed if are_fresh or not entry.has_stale_claims else frozenset()
            found[user.id] = Standing(frozenset(provisioned[entry.id]), claimed - set(entry.left_groups))
        else:
            found[user.id] = Standing()
    return found


def belonging(tenant_id: str, users: Collection[User], claims: Mapping[str, Iterable[str]]) -> list[User]:
    """Those who are known to be the tenant's own people, by something that its token cannot forge.

    A workspace can see, shorten and end its members' sessions, so a token must not enrol just anyone.
    """
    if (allowed := claimable_groups(tenant_id)) is None:
        return list(users)
    with unscoped():
        held = Membership.objects.filter(workspace__tenant_id=tenant_id, is_suspended=False)
        members = set(held.filter(user_id__in=[user.id for user in users]).values_list("user_id", flat=True))
    return [one for one in users if one.id in members or not allowed.isdisjoint(claims.get(one.id, ()))]


def entry_with_account_at(management_id: str, email: str) -> DirectoryUser | None:
    """As `entries_of`, for an address that may have no account yet."""
    with in_workspace(management_id):
        linked = DirectoryUser.objects.filter(accounts__user__email=email).first()
        return linked or entries_at([email]).get(email)


def require_active(workspace: Workspace, users: Collection[User]) -> None:
    entries = entries_of(workspace.management_id, users)
    for user in users:
        _refuse_if_inactive(entries.get(user.id), user.email)


def require_active_address(workspace: Workspace, email: str) -> None:
    _refuse_if_inactive(entry_with_account_at(workspace.management_id, email), email)


def _refuse_if_inactive(entry: DirectoryUser | None, email: str) -> None:
    if entry is not None and not entry.is_active:
        message = (
            f"The identity provider has deactivated {email} in this tenant. Reactivate them there first."
        )
        raise SoitError(Code.CONFLICT, message, {"field": "email"})
