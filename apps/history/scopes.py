"""Which runs a call's past is made of."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from django.db.models import Q, QuerySet

from apps.core.errors import SoitError
from apps.ledger.models import Origin, Run, Step, Thread
from apps.ledger.statuses import ENDED, Status
from apps.policy.past import Unavailable

ERASED = "some of that has been erased. Start a new conversation"
_AT_ONCE = 200


@dataclass(frozen=True)
class Scope:
    """A conversation, a thread or one run, with the children and the retries of all its runs."""

    #: The id of a `Thread`, or else of a `Run`.
    id: str

    def trees(self, closed: Container[str]) -> tuple[list["TopRun"], dict[str, str]]:
        """Lists the top runs, but for the `closed`, and maps each run in their trees to its top.

        Raises `Unavailable` if any run has been erased or is gone.
        """
        tops = [run for run in self._top_runs() if run.id not in closed]
        trees = {run.id: run.id for run in tops}
        for parents in in_batches(run.id for run in tops if run.may_have_children):
            trees |= dict(Run.objects.filter(root__in=parents).values_list("id", "root_id"))
        return tops, trees

    def _top_runs(self) -> list["TopRun"]:
        if not self.id.startswith(Thread.id_prefix):
            found = _listed(Run.objects.filter(id=self.id))
        elif Thread.objects.filter(id=self.id, lacks_runs=True).exists():
            raise Unavailable(ERASED)
        else:
            found = _listed(Run.objects.filter(Q(conversation=self.id) | Q(thread=self.id)))
        level = found
        while failed := [run.id for run in level if run.may_have_a_retry]:
            # A retry is outside its source's thread if someone else asked for it.
            retries = Run.objects.filter(
                source__in=failed, origin=Origin.RETRY, thread=None, conversation=None
            )
            found = found + (level := _listed(retries))
        if any(run.erased_at for run in found):
            raise Unavailable(ERASED)
        return found


class TopRun(NamedTuple):
    """A run that no other started."""

    id: str
    status: str
    version_id: str | None
    erased_at: datetime | None

    @property
    def may_have_children(self) -> bool:
        return self.version_id is not None

    @property
    def may_have_a_retry(self) -> bool:
        return self.may_have_children and self.status in ENDED and self.status != Status.SUCCEEDED


def _listed(runs: QuerySet[Run]) -> list[TopRun]:
    return list(map(TopRun._make, runs.values_list(*TopRun._fields)))


class Span(NamedTuple):
    scope: Scope
    #: None for the present.
    until: datetime | None

    def has(self, time: datetime) -> bool:
        return self.until is None or time < self.until


def spans_of(run: Run, until: datetime | None) -> list[Span]:
    """The oldest first. A replay starts with what its source had seen where it begins."""
    top = run.root or run
    while top.origin == Origin.RETRY and top.source is not None and not top.spending_thread_id:
        top = top.source
    own = Span(Scope(top.spending_thread_id or top.id), until)
    if top.source is None or top.origin == Origin.RETRY or top.is_regenerated:
        return [own]
    first = top.source.steps.filter(key=top.from_step).first() if top.from_step else None
    return [*spans_of(top.source, (first or top.source).created_at), own]


def judged_at(step: Step) -> datetime | None:
    """When the gates first admitted the call, or else ended it. None if they have yet to."""
    return datetime.fromisoformat(step.attempts[0]["started_at"]) if step.attempts else step.ended_at


def unreadable(error: SoitError) -> Unavailable:
    is_erased = error.details.get("erased")
    return Unavailable(ERASED if is_erased else f"that cannot be read. {error.message.rstrip('.')}")


def in_batches(ids: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(ids)
    while batch := list(islice(rest, _AT_ONCE)):
        yield batch
