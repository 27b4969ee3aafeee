"""What a member may do with a subject, a model or a tool, and why. The gates and the lists all ask here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from django.db.models import QuerySet

from apps.core.errors import Code, SoitError, not_found
from apps.core.loop import is_in_a_transaction
from apps.ledger.access import targets
from apps.ledger.models import (
    CLIENT_TOOL_PREFIX,
    CallGrant,
    GroupGrant,
    Level,
    MemberGrant,
    Run,
    Subject,
    emails_of,
    level_of,
)
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action, Role
from apps.tenancy.snapshots import per_revision

S = TypeVar("S", bound=Subject)

_ORDER = [None, *Level]
_SCOPE_NEEDED = {
    Level.VIEW: Action.READ,
    Level.RUN: Action.RUN,
    Level.EDIT: Action.BUILD,
    Level.DEBUG: Action.AUDIT,
}
SEE_EVERYTHING = (Role.OWNER, Role.ADMIN, Role.AUDITOR)
#: These call a model or a tool directly only by a grant.
CALL_BY_GRANT = (Role.USER, Role.VIEWER, Role.AUDITOR)


@dataclass(frozen=True)
class Right:
    level: Level | None
    why: str
    #: Empty if the role alone gives it.
    grant_id: str = ""

    def covers(self, level: Level | None) -> bool:
        return _ORDER.index(self.level) >= _ORDER.index(level)


def judge(role: str, is_restricted: bool, granted: Iterable[Right]) -> Right:
    if role == Role.AUDITOR:
        return Right(Level.VIEW, "An auditor sees everything, and no grant lets one run or edit.")
    if role in SEE_EVERYTHING:
        return Right(Level.EDIT, f"The {role} role reaches everything.")
    if is_restricted:
        best = Right(None, "It is restricted, and they have no grant.")
    elif role == Role.USER:
        best = Right(None, "A user has only what they are given, and they have no grant.")
    else:
        level = Level.EDIT if role == Role.DEV else Level.VIEW
        best = Right(level, f"The {role} role, since it is not restricted.")
    for right in granted:
        best = best if best.covers(right.level) else right
    return replace(best, level=Level.RUN) if role == Role.USER and best.covers(Level.RUN) else best


@dataclass(frozen=True)
class Rights:
    """The restrictions and grants of a whole workspace."""

    #: Ids of restricted subjects. Deleted ones are included, so that their runs stay hidden.
    restricted: frozenset[str]
    #: Keyed by the member's email address and the subject's id.
    granted: Mapping[tuple[str, str], Sequence[Right]]
    #: By email address, the grants on models and tools.
    calls: Mapping[str, Sequence[CallGrant]] = field(default_factory=dict)
    #: By email address, the ids of the subjects that they have a grant to debug.
    debugged: Mapping[str, set[str]] = field(default_factory=dict)

    def of(self, email: str, role: str, subject_id: str) -> Right:
        return judge(role, subject_id in self.restricted, self.granted.get((email, subject_id), ()))


def load(workspace: Workspace) -> Rights:
    granted = defaultdict(list)
    for own in MemberGrant.objects.select_related("permission", "user").order_by("id"):
        granted[own.user.email, own.content_object_id].append(
            Right(level_of(own), "A grant of their own.", own.id)
        )
    for shared in GroupGrant.objects.select_related("permission", "group__wrapper").order_by("id"):
        right = Right(level_of(shared), f"A grant to the group {shared.group.wrapper}.", shared.id)
        for email in shared.group.wrapper.principals:
            granted[email, shared.content_object_id].append(right)
    calls, debugged = defaultdict(list), defaultdict(set)
    for grant in targets.present_grants().order_by("id"):
        for email in emails_of(grant):
            calls[email].append(grant)
    for (email, subject_id), held in granted.items():
        if any(right.covers(Level.DEBUG) for right in held):
            debugged[email].add(subject_id)
    restricted = frozenset(Subject.objects.filter(restricted=True).values_list("id", flat=True))
    return Rights(restricted, dict(granted), calls=dict(calls), debugged=dict(debugged))


_snapshot = per_revision(load)


def _rights(actor: Actor) -> Rights:
    if actor.role in SEE_EVERYTHING:
        return Rights(frozenset(), {})
    return _all_rights(actor)


def _all_rights(actor: Actor) -> Rights:
    return (load if is_in_a_transaction() else _snapshot)(actor.workspace)


def right_to(actor: Actor, subject: Subject) -> Right:
    if actor.role == Role.DEV and not subject.restricted:
        return judge(actor.role, False, ())
    return judge(actor.role, subject.restricted, _rights(actor).granted.get((actor.email, subject.id), ()))


def is_hidden(actor: Actor, subject: Subject) -> bool:
    """A user is told that an unrestricted subject exists, so that they can ask for it."""
    return subject.restricted and right_to(actor, subject).level is None


def may(actor: Actor, subject: Subject, level: Level) -> bool:
    return actor.in_scope(_SCOPE_NEEDED[level]) and right_to(actor, subject).covers(level)


def may_read_definition(actor: Actor, subject: Subject) -> bool:
    return actor.role != Role.USER and may(actor, subject, Level.VIEW)


def require(actor: Actor, subject: Subject, level: Level) -> None:
    actor.require(Action.READ_OWN)
    if is_hidden(actor, subject):
        raise not_found(subject.kind, subject.name)
    # A user runs what they are given, and does not read its definition.
    if not right_to(actor, subject).covers(level) or (actor.role == Role.USER and level != Level.RUN):
        raise _refusal(actor, f"the {subject.kind} {subject.name}", level)
    actor.require_scope(_SCOPE_NEEDED[level])


def restricted_ids(actor: Actor) -> frozenset[str]:
    """The ids of the restricted subjects of the actor's workspace."""
    return _rights(actor).restricted


def hidden_from(actor: Actor) -> list[str]:
    """The ids of the subjects that the actor may not see."""
    rights = _rights(actor)
    return [one for one in rights.restricted if rights.of(actor.email, actor.role, one).level is None]


def visible(actor: Actor, subjects: QuerySet[S]) -> QuerySet[S]:
    return subjects.exclude(id__in=hidden_from(actor))


def debugged_by(actor: Actor) -> tuple[set[str], frozenset[str]]:
    """The ids of the subjects whose runs a grant lets the actor read, and of the other restricted ones."""
    if actor.role == Role.USER or not actor.in_scope(_SCOPE_NEEDED[Level.DEBUG]):
        return set(), frozenset()
    rights = _rights(actor)
    debugged = rights.debugged.get(actor.email, set())
    return debugged, rights.restricted - debugged if debugged else frozenset()


def may_call(actor: Actor, ref: str) -> bool:
    """Whether the actor may call a model or a tool directly. A key may narrow that further."""
    return may_call_any(actor) and _grants_to_call(actor, ref) is not None


def may_call_any(actor: Actor) -> bool:
    """Whether the actor makes direct calls at all. A viewer or an auditor does once they have a grant to."""
    if actor.can(Action.RUN):
        return True
    return actor.in_scope(Action.RUN) and bool(_all_rights(actor).calls.get(actor.email))


def require_to_call_any(actor: Actor) -> None:
    if not may_call_any(actor):
        actor.require(Action.RUN)


def _grants_to_call(actor: Actor, ref: str) -> list[str] | None:
    """The id of the grant that a direct call relies on, if it needs one. None if that is lacking."""
    if actor.role not in CALL_BY_GRANT or ref.startswith(CLIENT_TOOL_PREFIX):
        return []
    kind, name = targets.kind_of(ref), targets.name_in(ref)
    return next(
        ([one.id] for one in _all_rights(actor).calls.get(actor.email, ()) if one.covers(kind, name)), None
    )


def may_run_any(actor: Actor) -> bool:
    return _may_with_any(actor, Level.RUN)


def may_edit_any(actor: Actor) -> bool:
    return _may_with_any(actor, Level.EDIT)


def _may_with_any(actor: Actor, level: Level) -> bool:
    if actor.role != Role.VIEWER:
        return actor.can(_SCOPE_NEEDED[level])
    own_rights = (rights for (email, _), rights in _rights(actor).granted.items() if email == actor.email)
    return any(right.covers(level) for rights in own_rights for right in rights)


def permit(actor: Actor, run: Run) -> list[str]:
    """Raises unless the actor may execute the run. Returns the ids of the grants that allow it.

    The right to run the top-level subject covers the subjects that it calls, except restricted ones, and its
    models and tools. Likewise the right to call a model covers its fallbacks.
    """
    if not run.lineage:
        require_to_call_any(actor)
        if (relied_on := _grants_to_call(actor, run.name)) is None:
            raise _not_given(f"the {targets.kind_of(run.name)} {targets.name_in(run.name)}")
        return relied_on
    actor.require_scope(Action.RUN)
    rights, (top, *below) = _rights(actor), run.lineage.split()
    grant_ids = []
    for subject_id in (top, *(one for one in below if one in rights.restricted)):
        if not (right := rights.of(actor.email, actor.role, subject_id)).covers(Level.RUN):
            name = (
                f"the {run.subject_kind} {run.name}"
                if subject_id == run.subject_id
                else "what called this run"
            )
            raise _refusal(actor, name, Level.RUN)
        grant_ids += [right.grant_id] if right.grant_id else []
    return grant_ids


def _not_given(name: str) -> SoitError:
    message = f"You have not been given {name}. An owner or admin can give it to you under Admin > Grants."
    return SoitError(Code.FORBIDDEN, message)


def _refusal(actor: Actor, name: str, level: Level) -> SoitError:
    if actor.role == Role.USER:
        message = f"With the user role you may not {level} {name}. An owner or admin can change your role."
        return _not_given(name) if level == Level.RUN else SoitError(Code.FORBIDDEN, message)
    remedy = (
        "change your role under Admin > Members"
        if actor.role == Role.AUDITOR
        else "grant that under Admin > Grants"
    )
    return SoitError(
        Code.FORBIDDEN, f"With the {actor.role} role you may not {level} {name}. An owner can {remedy}."
    )
