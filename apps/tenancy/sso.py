"""Turns an identity provider's claims into an account and its memberships.

The provider is the operator's choice, and never a workspace's: accounts span tenants, so whoever picks the
provider can sign in as anyone.
"""

from dataclasses import dataclass

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts import audit_events
from apps.accounts import services as accounts
from apps.accounts.models import Method, SignIn, SsoIdentity, User, people
from apps.audit.models import Outcome
from apps.core.db.locks import lock_names
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import mappings, recovery
from apps.tenancy.directory import lookup
from apps.tenancy.directory import users as directory
from apps.tenancy.models import DirectoryAccount, DirectoryUser, Invitation, Membership, Tenant, Workspace
from apps.tenancy.sso_claims import Claims


class NeedsPassword(Exception):
    """An account has this address, and nobody has shown that the address is its owner's."""


@dataclass(frozen=True)
class _Reach:
    """Where a sign-in may change something."""

    workspaces: list[Workspace]
    #: Those whose directories have the person.
    tenants: list[Tenant]


def account_for(claims: Claims) -> User:
    try:
        return _account_for(claims)
    except SoitError as error:
        tried = audit_events.unknown_user(claims.email)
        details = {"reason": "sso", "subject": claims.subject, "message": error.message}
        audit_events.record(tried, "session.failed", details, outcome=Outcome.DENIED)
        raise


@transaction.atomic
def connect(user: User, sign_in_id: str, claims: Claims) -> None:
    """Links an SSO identity to a user who has passed both the provider and the account's own password."""
    if claims.email != user.email:
        raise SoitError(
            Code.FORBIDDEN, f"The identity provider knows you as {claims.email}. Sign in with that account."
        )
    reach = _lock(claims)
    _update(_link(user, claims), claims, reach)
    SignIn.objects.filter(id=sign_in_id).update(method=Method.SSO)


def account_to_take_over(claims: Claims) -> User | None:
    user = people().filter(email=claims.email).first()
    return user if user and user.may_be_squatted and claims.is_verified else None


def take_over(claims: Claims) -> User:
    """Links an SSO identity to an account that someone else may have set up, and shuts them out."""
    if (user := account_to_take_over(claims)) is None:
        raise SoitError(Code.CONFLICT, "This account cannot be taken over. Sign in with its password.")
    recovery.take_over(user, None)
    return account_for(claims)


@transaction.atomic
def _account_for(claims: Claims) -> User:
    reach = _lock(claims)
    identity = SsoIdentity.objects.filter(issuer=claims.issuer, subject=claims.subject).first()
    identity = identity or _link(_user_for_new_identity(claims, reach.workspaces), claims)
    if not identity.user.is_active:
        raise SoitError(Code.FORBIDDEN, "This account is disabled. Ask whoever runs this instance.")
    _update(identity, claims, reach)
    return User.objects.get(id=identity.user_id)


def _lock(claims: Claims) -> _Reach:
    """Locks the identity, and the workspaces in which this sign-in may change something."""
    lock_names([f"sso {claims.subject}", f"sso {claims.email}"])
    known = User.objects.filter(sso_identities__issuer=claims.issuer, sso_identities__subject=claims.subject)
    user = known.first() or User.objects.filter(email=claims.email).first() or User(email=claims.email)
    tenants = _tenants_that_list(user, claims)
    ids = [] if claims.groups is None else _mapping_workspaces(user, claims.groups)
    reached = Workspace.objects.filter(Q(id__in=ids) | Q(tenant__in=tenants))
    return _Reach(list(reached.order_by("id").select_for_update(no_key=True)), tenants)


def _tenants_that_list(user: User, claims: Claims) -> list[Tenant]:
    with unscoped():
        entries = DirectoryUser.objects.filter(lookup.with_addresses({user.email, claims.email} - {""}))
        rows = (entries, DirectoryAccount.objects.filter(user_id=user.id))
        ids = {one for found in rows for one in found.values_list("workspace__tenant_id", flat=True)}
    seen = {user.id: claims.groups} if claims.groups is not None else lookup.last_claims([user])
    return [one for one in Tenant.objects.filter(id__in=ids) if lookup.belonging(one.id, [user], seen)]


def _mapping_workspaces(user: User, groups: list[str]) -> list[str]:
    """The ids of the workspaces that map one of these groups, or may have given them something before."""
    with unscoped():
        held = dict(Membership.objects.filter(user_id=user.id).values_list("workspace_id", "sso_group"))
    ids = [workspace_id for workspace_id, group in held.items() if group]
    for workspace in Workspace.objects.filter(sign_in_policy__has_key="sso_groups"):
        named = {one["group"] for one in workspace.sso_mappings}.intersection(groups)
        if workspace.id in held or (named and lookup.claimable(workspace.tenant_id, named)):
            ids.append(workspace.id)
    return ids


def _is_given_a_role(claims: Claims, workspaces: list[Workspace]) -> bool:
    user = User(email=claims.email)
    standings = {
        tenant.id: lookup.standings(tenant, [user], {user.id: claims.groups or []}, are_fresh=True)[user.id]
        for tenant in Tenant.objects.filter(id__in={workspace.tenant_id for workspace in workspaces})
    }
    return any(mappings.best_mapping(one, standings[one.tenant_id].groups) for one in workspaces)


def _user_for_new_identity(claims: Claims, workspaces: list[Workspace]) -> User:
    if not claims.email:
        message = "The identity provider sent no valid email address for you. Ask whoever runs it to add one."
        raise SoitError(Code.FORBIDDEN, message)
    if not claims.is_verified:
        message = (
            "The identity provider has not verified your email address. Verify it there, and try again. With "
            "Entra ID, whoever runs this instance must add the claim xms_edov, or trust your domain."
        )
        raise SoitError(Code.FORBIDDEN, message)
    if (user := User.objects.filter(email=claims.email).first()) is not None:
        if user.email_verified_at is None:
            raise NeedsPassword
        return user
    with unscoped():
        is_invited = Invitation.objects.filter(email=claims.email, expires_at__gt=timezone.now()).exists()
    if is_invited or _is_given_a_role(claims, workspaces):
        return accounts.create_user(claims.email, None)
    if claims.groups is None:
        message = (
            "The identity provider left out your groups, as Entra ID does when there are over 200. Ask an "
            "owner to invite you, or the provider's admin to send only the groups that are assigned to SOIT."
        )
        raise SoitError(Code.FORBIDDEN, message)
    raise SoitError(
        Code.FORBIDDEN, "None of your groups has a role here. Ask an owner to map one, or to invite you."
    )


def _link(user: User, claims: Claims) -> SsoIdentity:
    taken = SsoIdentity.objects.filter(Q(user=user) | Q(subject=claims.subject), issuer=claims.issuer)
    if taken.exists():
        # An address can pass to another person. The provider's id for a person cannot.
        message = (
            "This address belongs to an account that another identity signs in to. Ask whoever runs "
            "this instance."
        )
        raise SoitError(Code.FORBIDDEN, message)
    accounts.mark_verified(user)
    audit_events.record(user, "user.sso_connected", {"issuer": claims.issuer, "subject": claims.subject})
    groups = _groups_behind_roles(user)
    return SsoIdentity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject, groups=groups)


def _groups_behind_roles(user: User) -> list[str]:
    """Until a token has their groups, they are taken to be in those whose claims gave them their roles."""
    with unscoped():
        held = list(Membership.objects.filter(user=user).exclude(sso_group="").select_related("workspace"))
    # A tenant's token chooses the names in its directory, which must not pass for claims in another tenant.
    return sorted(
        {
            member.sso_group
            for member in held
            if lookup.claimable(member.workspace.tenant_id, [member.sso_group])
            and member.sso_group not in lookup.group_names(member.workspace.management_id)
        }
    )


def _update(identity: SsoIdentity, claims: Claims, reach: _Reach) -> None:
    user, verified = identity.user, claims.email if claims.is_verified else ""
    for tenant in reach.tenants:
        directory.note_sign_in(tenant, user, verified, has_groups=claims.groups is not None)
    if claims.groups is None:
        audit_events.record(user, "user.sso_groups_missing", {"subject": claims.subject})
        for tenant in reach.tenants:
            mappings.sync_tenant(audit_events.author(user), tenant, [user])
        return
    identity.groups = claims.groups
    identity.save(update_fields=["groups"])
    for workspace in reach.workspaces:
        with in_workspace(workspace.id):
            if workspace.sso_mappings or Membership.objects.filter(user=user).exclude(sso_group="").exists():
                mappings.sync_sign_in(workspace, user, claims.groups)
