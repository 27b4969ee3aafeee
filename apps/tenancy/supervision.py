"""Other people's sessions: its members' for a workspace's admins, and everyone's for an instance admin."""

from django.db.models import QuerySet

from apps.accounts import sessions
from apps.accounts.models import SignIn, User, live_sign_ins, normalise_email, people
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import current_workspace_id
from apps.tenancy.actors import Actor
from apps.tenancy.members import find_member, may_manage_role
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action


def members_sessions() -> QuerySet[SignIn]:
    """Without the apps that they have let into other workspaces."""
    users = Membership.objects.filter(is_suspended=False).values("user_id")
    sign_ins = live_sign_ins().filter(user__in=users, workspace_id__in=["", current_workspace_id()])
    return sign_ins.select_related("user")


def find_session(among: QuerySet[SignIn], sign_in_id: str) -> SignIn:
    if (sign_in := among.filter(id=sign_in_id).first()) is None:
        raise not_found("session", sign_in_id)
    return sign_in


def find_account(actor: Actor, id_or_email: str) -> User:
    actor.require_instance_admin()
    which = {"email": normalise_email(id_or_email)} if "@" in id_or_email else {"id": id_or_email}
    if (user := people().filter(**which).first()) is None:
        raise not_found("account", id_or_email)
    return user


def end_session(actor: Actor, sign_in: SignIn) -> None:
    _require_over(actor, sign_in.user)
    sessions.end_one(sign_in.user, sign_in.id, by=actor)


def end_sessions(actor: Actor, user: User) -> int:
    """Ends all of a user's sessions, except the actor's current session."""
    _require_over(actor, user)
    return sessions.end_all(user, by=actor, but=actor.sign_in_id)


def may_end(actor: Actor, user: User) -> bool:
    if actor.is_instance_admin:
        return True
    member = find_member(user.email)
    return may_manage_role(actor, member.role) and not member.is_suspended


def _require_over(actor: Actor, user: User) -> None:
    if not may_end(actor, user):
        actor.require(Action.MANAGE_MEMBERS)
        if find_member(user.email).is_suspended:
            raise SoitError(Code.FORBIDDEN, "You cannot end their sessions until they have chosen to stay.")
        raise SoitError(Code.FORBIDDEN, "Only an owner may end an owner's sessions.")
