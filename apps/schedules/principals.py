"""The principal that a schedule or trigger runs as, and who may act for that principal."""

from apps.accounts.models import User
from apps.audit import services as audit
from apps.core.data.text import suggest
from apps.core.errors import Code, Invalid, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.ledger.access import rights
from apps.ledger.models import Level, Subject
from apps.schedules.models import Schedule, Starter, Trigger
from apps.tenancy.actors import Actor, archived
from apps.tenancy.identity import present_actor
from apps.tenancy.models import Membership, ServiceAccount
from apps.tenancy.roles import Action, Role


def name_of(actor: Actor) -> str:
    return actor.membership.service_account.name if actor.is_service else actor.email


def find(name: str) -> Membership:
    """Finds a membership by a member's email address or a service account's name."""
    known = {member.user.email: member for member in Membership.of_people()}
    known |= {account.name: account.member for account in ServiceAccount.objects.select_related("member")}
    if name not in known:
        hint = suggest(name, list(known)) or " Give a member's address or a service account's name."
        raise Invalid({"run_as": f"Nobody here is {name!r}.{hint}"})
    return known[name]


def rebind(row: Starter) -> bool:
    """If the row's principal has left, binds the row to whoever now has that name.

    Returns whether it did. Call it only at a person's request.
    """
    if present_actor(row.principal_id) is not None:
        return False
    try:
        row.principal_id = find(row.run_as).user_id
    except Invalid:
        return False
    return True


def pause_all_of(user: User, author: audit.Author) -> None:
    """Pauses the schedules and triggers that run as an account that was taken over."""
    with unscoped():
        schedules = list(Schedule.objects.filter(principal_id=user.id, enabled=True))
        triggers = list(Trigger.objects.filter(principal_id=user.id, enabled=True))
    for row in (*schedules, *triggers):
        with in_workspace(row.workspace_id):
            paused = {"enabled": False, **({"next_at": None} if isinstance(row, Schedule) else {})}
            type(row).objects.filter(id=row.id).update(**paused)
            audit.record(author, f"{row._meta.model_name}.updated", row, {"changes": {"enabled": False}})


def actor_for(row: Starter) -> Actor:
    """Returns the row's principal as an actor. Raises unless they may still run its subject."""
    return require_to_start(row, present_actor(row.principal_id), row.subject)


def require_to_start(row: Starter, actor: Actor | None, subject: Subject) -> Actor:
    """As `actor_for`, for a caller that has already read the row's principal and subject."""
    if actor is None:
        raise SoitError(Code.FORBIDDEN, f"{row.run_as} is no longer a member of this workspace.")
    if actor.workspace.is_archived:
        raise archived(actor.workspace)
    if not rights.may(actor, subject, Level.RUN):
        raise SoitError(Code.FORBIDDEN, f"{row.run_as} may not run the {subject.kind} {subject}.")
    return actor


def obstacle_to(row: Starter) -> str:
    try:
        actor_for(row)
    except SoitError as error:
        return error.message
    return ""


def may_act_for(actor: Actor, row: Starter) -> bool:
    try:
        require_to_act_for(actor, row)
    except SoitError:
        return False
    return True


def require_to_act_for(actor: Actor, row: Starter) -> None:
    """Raises unless the actor may act for the row's principal.

    Deciding what a schedule or trigger starts, or when, borrows that principal's rights.
    """
    actor.require_scope(Action.BUILD)
    if (key := actor.api_key) and (key.allowed_models is not None or key.allowed_tools is not None):
        message = "Its runs would not be held to this key's allowed models and tools. Use a key without them."
        raise SoitError(Code.FORBIDDEN, message)
    if row.principal_id == actor.user_id:
        return
    principal = present_actor(row.principal_id)
    is_owner = principal is not None and principal.role == Role.OWNER
    if not actor.can(Action.MANAGE_MEMBERS) or (is_owner and actor.role != Role.OWNER):
        who = "an owner" if is_owner else "an owner or admin"
        message = f"It runs as {row.run_as}, so only they or {who} may do this. Set run_as to yourself."
        raise SoitError(Code.FORBIDDEN, message, {"field": "run_as"})
