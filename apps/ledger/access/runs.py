"""Which runs an actor may see and act on, and whose content."""

from collections.abc import Callable, Collection

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import StrIndex

from apps.core.errors import Code, SoitError, not_found
from apps.ledger.access import rights
from apps.ledger.models import Level, Run, Subject
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

CLOSED = "This run has passages of a document that you may not read, so its content is not shown to you."

#: Higher apps register functions here. Each gives a condition on runs that hold something which the actor may
#: not read. Neither a grant to debug nor an approval opens such a run.
closers: list[Callable[[Actor], Exists]] = []


def visible_runs(actor: Actor) -> QuerySet[Run]:
    actor.require(Action.READ_OWN)
    runs = Run.objects.select_related("subject", "version", "thread")
    if (is_hidden := hidden_run(actor)) is not None:
        runs = runs.exclude(is_hidden)
    return runs.filter(within_reach(actor))


def within_reach(actor: Actor, through: str = "") -> Q:
    """A filter for rows with a principal and a key, such as runs.

    A user and an app's token reach only their own, and a key that may not read only those that it made.
    """
    return Q(**{through + column: value for column, value in reach_of(actor).items()})


def reach_of(actor: Actor) -> dict[str, str]:
    """The value that each of these columns has in the rows that `within_reach` matches."""
    if actor.audience:
        return {"key_line": "", "principal_id": actor.user_id}
    if not actor.in_scope(Action.READ):
        return {"key_line": actor.key_line}
    return {} if actor.can(Action.READ) else {"principal_id": actor.user_id}


def hidden_run(actor: Actor, through: str = "") -> Exists | None:
    """A condition that matches runs of subjects hidden from the actor, and their descendants.

    None if nothing is hidden.
    """
    if not (hidden := rights.hidden_from(actor)):
        return None
    return _descends_from(hidden, through)


def _descends_from(subject_ids: Collection[str], through: str = "") -> Exists:
    subjects = Subject.objects.filter(id__in=subject_ids)
    return Exists(subjects.alias(at=StrIndex(OuterRef(f"{through}lineage"), F("id"))).filter(at__gt=0))


def find_run(actor: Actor, run_id: str) -> Run:
    if (run := visible_runs(actor).filter(id=run_id).first()) is None:
        raise not_found("run", run_id)
    return run


def is_own_content(actor: Actor, run: Run) -> bool:
    return run.principal_id == actor.user_id and not run.is_withheld


def may_read_content(actor: Actor, run: Run) -> bool:
    """It only decides. To show the content, use `readings.opened`, which also audits.

    A grant to debug a subject opens its runs and what they call, but none in or under another restricted one.
    """
    if is_own_content(actor, run) or actor.can(Action.AUDIT):
        return True
    debugged, closed = rights.debugged_by(actor)
    lineage = set(run.lineage.split())
    return bool(lineage & debugged) and not (lineage & closed or run.is_withheld or is_closed_to(actor, run))


def is_closed_to(actor: Actor, run: Run) -> bool:
    """Whether the run holds something that only its principal, and not the actor, was allowed to read."""
    if run.principal_id == actor.user_id or actor.can(Action.AUDIT):
        return False
    return Run.objects.filter(_closed_to(actor), id=run.id).exists()


def _closed_to(actor: Actor) -> Q:
    return Q(*(closer(actor) for closer in closers), _connector=Q.OR)


def hides_prompts(actor: Actor, run: Run) -> bool:
    """Whether the run's requests to its model have instructions that the actor may not read.

    Reading the run is not enough, since they are part of an agent's or a workflow's definition.
    """
    if run.mode not in ("agent", "workflow"):
        return False
    return not (run.subject and rights.may_read_definition(actor, run.subject))


def readable_runs(actor: Actor) -> QuerySet[Run]:
    """The visible runs whose content the actor may read."""
    runs = visible_runs(actor)
    if actor.can(Action.AUDIT):
        return runs
    is_open = Q(principal_id=actor.user_id)
    debugged, closed = rights.debugged_by(actor)
    if debugged:
        is_open |= Q(_descends_from(debugged)) & ~Q(_descends_from(closed)) & ~_closed_to(actor)
    return runs.filter(is_open, is_withheld=False)


def unreadable_below(actor: Actor, root_ids: Collection[str]) -> QuerySet[Run]:
    """The descendants of these runs that are hidden from the actor, or whose content is."""
    below = Run.objects.filter(root_id__in=root_ids)
    return below.exclude(id__in=readable_runs(actor).filter(root_id__in=root_ids).values("id"))


def require_content(actor: Actor, run: Run) -> None:
    if run.is_withheld and not may_read_content(actor, run):
        message = (
            "This run was given what its starter may not read. Only an auditor, admin or owner may read it."
        )
        raise SoitError(Code.FORBIDDEN, message)
    if is_closed_to(actor, run):
        raise SoitError(Code.FORBIDDEN, CLOSED)
    if not may_read_content(actor, run):
        builders = f", or someone with a grant to debug {run.name}" if run.subject_id else ""
        message = f"Only its principal, an auditor, an admin or an owner may read this{builders}."
        raise SoitError(Code.FORBIDDEN, message)


def require_to_control(actor: Actor, run: Run) -> None:
    if run.principal_id == actor.user_id:
        rights.permit(actor, run)
    else:
        actor.require(Action.INTERVENE)


def require_to_rerun(actor: Actor, run: Run) -> None:
    if run.subject is None:
        rights.permit(actor, run)
    else:
        rights.require(actor, run.subject, Level.RUN)
    require_content(actor, run)
    if is_own_content(actor, run) or actor.can(Action.AUDIT):
        return
    # A replay copies the children's content too, into runs that are the actor's own.
    if unreadable_below(actor, [run.root_id or run.id]).filter(lineage__startswith=run.lineage).exists():
        message = "This run called something restricted. To replay it, you need a grant to debug that too."
        raise SoitError(Code.FORBIDDEN, message)


def passes(check: Callable[[Actor, Run], None], actor: Actor, run: Run) -> bool:
    try:
        check(actor, run)
    except SoitError:
        return False
    return True
