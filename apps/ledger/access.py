"""Which runs an actor may see, and whose content."""

from django.db.models import QuerySet

from apps.core.errors import Code, SoitError, not_found
from apps.ledger.models import Run
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


def visible_runs(actor: Actor) -> QuerySet[Run]:
    actor.require(Action.READ_OWN)
    runs = Run.objects.select_related("version", "thread")
    return runs if actor.can(Action.READ) else runs.filter(key_line=actor.key_line)


def find_run(actor: Actor, run_id: str) -> Run:
    if (run := visible_runs(actor).filter(id=run_id).first()) is None:
        raise not_found("run", run_id)
    return run


def may_read_content(actor: Actor, run: Run) -> bool:
    return run.principal_id == actor.user_id or actor.can(Action.AUDIT)


def require_content(actor: Actor, run: Run) -> None:
    if not may_read_content(actor, run):
        raise SoitError(Code.FORBIDDEN, "Only its principal, an auditor, an admin or an owner may read this.")


def action_to_steer(actor: Actor, run: Run) -> Action:
    return Action.RUN if run.principal_id == actor.user_id else Action.INTERVENE
