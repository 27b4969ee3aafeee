"""The one way that a run's rows are written: gathered in memory, then applied in a single transaction."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, IntegrityError, transaction
from django.db.models import Value
from django.db.models.functions import Coalesce, Now
from django.utils import timezone
from django.utils.functional import cached_property

from apps.core.crypto.fields import check_unique, needs_unique_check
from apps.core.data.text import clip
from apps.core.db import outages, statements
from apps.core.db.leases import LeaseLost
from apps.core.db.statements import Rows, Statement
from apps.core.errors import SoitError
from apps.core.models import Row
from apps.ledger import implied_events
from apps.ledger.commit import live, sql, telemetry
from apps.ledger.commit.checks import Check, PartsGone, checking
from apps.ledger.commit.spend import shares_of
from apps.ledger.commit.wakeups import wake
from apps.ledger.decisions import Decisions
from apps.ledger.models import Part, Report, Run, RunEvent, Spend, Step, StepType, Thread, Work
from apps.ledger.statuses import ENDED, WAITING_FOR_A_PERSON, Halted, Status, check_move, halt_of
from apps.ledger.storage import content, run_files
from apps.ledger.turns import Turn
from apps.ledger.waiting import WaitingOn
from apps.outbox import services as outbox

_SKEW = timedelta(seconds=1)
_BY_KEY = attrgetter("key")


class Commit:
    """Collects changes to a run's rows, and writes them in one transaction.

    The objects in memory change at once, and are restored if `apply` raises. `apply` raises `Halted` if the
    run has been told to go to a status in `abort_on`.
    """

    def __init__(self, run: Run, abort_on: Collection[str] = ()) -> None:
        self.run = run
        self.patience = outages.SHORT_WAIT
        self._abort_on = abort_on
        self._is_new = run._state.adding
        self._epoch = run.lease_epoch
        self._was_tried = False
        self._new: list[Row] = []
        self._changes: dict[Row, dict[str, Any]] = defaultdict(dict)
        self._before: dict[Row, dict[str, Any]] = defaultdict(dict)
        #: Called in the transaction, after the run's own writes.
        self.in_transaction_hooks: list[Callable[[], object]] = []
        if self._is_new and needs_unique_check(run):
            self.in_transaction_hooks.append(partial(check_unique, run))
        self.spend: Spend | None = None
        #: Takes the day of `spend`, and returns checks. They run last, so they see what this commit adds.
        self.checks: Callable[[date], Iterable[Check]] = lambda day: ()
        self._notices: list[tuple[str, dict[str, Any]]] = []
        self._last_event, self._is_due = 0, False
        self._old_status: dict[Row, str] = {run: run.status}
        self._events: list[implied_events.Event] = []
        #: The run's `implied_events`, if this commit raises that instead of storing its events.
        self._implied = 0
        self._also: list[Commit] = []
        #: The conversation whose stored parts the new run refers to.
        self._joined: Thread | None = None
        #: The outcomes of earlier tool calls that the new run's request brings.
        self._reports: Sequence[Report] = ()
        #: It has so much to write that a batch, or the event loop, should not wait for it.
        self.is_large = False

    def add(self, *rows: Row) -> None:
        self._new += rows

    def added(self, model: type[Row]) -> list[Row]:
        return [row for row in self._new if isinstance(row, model)]

    def include(self, other: "Commit") -> None:
        """Creates another run, a child, in the same transaction."""
        self._also.append(other)

    def set(self, row: Row, **fields: Any) -> None:
        before = self._before[row]
        for name, value in fields.items():
            if name not in before:
                before[name] = getattr(row, name)
            setattr(row, name, value)
        if not row._state.adding:
            self._changes[row] |= fields

    def set_decisions(self, step: Step, decisions: Decisions) -> None:
        """Sets `Step.decisions`. Use this and not `set`, whose values mypy cannot check."""
        self.set(step, decisions=decisions)

    def move(self, row: Work, status: Status, error: SoitError | None = None, **data: Any) -> None:
        """Changes the status of the run or of one of its steps, and adds the event that says so."""
        check_move(row.status, status)
        self._old_status.setdefault(row, row.status)
        self.set(
            row,
            status=status,
            error_code=error.code if error else "",
            error_message=clip(error.message, 2000) if error else "",
            ended_at=timezone.now() if status in ENDED else None,
        )
        self.event(row, **data)
        if row is self.run and status in ENDED:
            self.notify(f"run.{status}", error=row.error)
        elif status in ENDED and self.run.lapses:
            # A step has ended, so reset the count of workers that died on this run.
            self.set(self.run, lapses=0)

    def taint(self, step: Step) -> None:
        """Marks the run if the step brings it text from an untrusted source."""
        if step.decisions.get("untrusted") and (
            step.attempts or step.decisions.get("recorded") or step.type in (StepType.CHILD, StepType.NODE)
        ):
            self.set(self.run, untrusted=True)

    def notify(self, event_type: str, **data: Any) -> None:
        self._notices.append((event_type, {**facts_of(self.run), **data}))

    def event(self, row: Work, **data: Any) -> None:
        step = row if isinstance(row, Step) else None
        if row.error:
            data["error"] = row.error
        self._events.append(implied_events.Event(f"{'step' if step else 'run'}.{row.status}", data, step))

    def keep(self, value: Any, side: str, *rows: Work) -> None:
        """Stores `value` once, as the `input` or `output` of each of `rows`."""
        name = f"{getattr(rows[0], 'key', 'run')}-{side}"
        self._attach(content.keep(self.run, value, name, is_the_runs_own=rows[-1] is self.run), side, rows)

    def keep_files(self, files: Sequence[run_files.File], value: Any) -> None:
        """Stores those of the files that `value` refers to."""
        self.add(*run_files.keep(self.run, files, value))
        self.is_large |= bool(files)

    def keep_turn(self, turn: Turn, step: Step) -> None:
        """Stores a turn's request as the input of a step and, if this commit creates it, of the run."""
        if not self._is_new:
            return self.set(step, input_digest=self.run.input_digest)
        if turn.conversation._state.adding:
            self.add(turn.conversation)
        else:
            self._joined = turn.conversation
        self._reports = turn.reports
        for report in turn.reports:
            report.request_run_id = self.run.id
        self.is_large = turn.new_bytes > content.MAX_ROW_BYTES
        return self._attach(content.keep_turn(self.run, turn, f"{step.key}-input"), "input", [step, self.run])

    def _attach(self, kept: content.Kept, side: str, rows: Sequence[Work]) -> None:
        self.add(*kept.rows)
        # A turn's summary is kept once, with its run.
        summarised = rows[-1:] if self.run.chain is not None else rows
        for row in rows:
            self.set(row, **{f"{side}_digest": kept.digest})
        for row in summarised:
            self.set(row, **{f"{side}_summary": kept.summary})

    def imply_ordinary_events(self) -> None:
        """Call it last. If the events are an ordinary turn's, they are counted and not stored."""
        if implied := implied_events.count_with(self.run, self._events):
            self._implied = implied
            self.set(self.run, implied_events=implied)

    def release_lease(self) -> None:
        self.set(self.run, lease_expires_at=None)

    def park(self, status: Status, waiting_on: WaitingOn | None, until: datetime | None = None) -> None:
        """Releases the lease and leaves the run waiting.

        With no `waiting_on`, the run is due at once, for another worker.
        """
        run, is_news = self.run, waiting_on is None or self.run.waiting_on != waiting_on
        self.release_lease()
        self.set(run, waiting_on=waiting_on)
        if waiting_on is None:
            self.set(run, due_at=Now())
        elif until is not None:
            # Keep a `due_at` that someone else set meanwhile.
            self.set(run, due_at=until if self._is_new else Coalesce("due_at", Value(until)))
        if status != run.status:
            self.move(run, status, waiting_on=waiting_on)
        elif is_news:
            self.event(run, waiting_on=waiting_on)

    @property
    def is_batchable(self) -> bool:
        """Whether the commit may share a transaction: it touches no other run and calls no other code."""
        asks_consumers = any(outbox.may_ask_for_addressees(event_type) for event_type, _ in self._notices)
        stands_alone = self.in_transaction_hooks or self._also or self.is_large
        return not (stands_alone or self._wakes_its_parent or asks_consumers)

    def apply(self) -> None:
        """Writes the commit, retrying during a database outage.

        If a try was committed but its acknowledgement was lost, the commit is not written twice.
        """
        try:
            outages.retry_during_outage(self._apply_once, self.patience)
        except Exception:
            for row, fields in self._before.items():
                for name, value in fields.items():
                    setattr(row, name, value)
            self._mark_rows(is_adding=True)
            raise
        self._report_telemetry()

    def batch_statements(self, db: Any) -> Iterator[Statement]:
        """Returns a batchable commit's statements.

        Call `was_made` if their transaction commits, and `apply` if it fails.
        """
        self._was_tried = True
        return self._writes(db)

    def was_made(self) -> None:
        self._mark_rows(is_adding=False)
        self._announce()
        self._report_telemetry()

    def _apply_once(self) -> None:
        again, self._was_tried = self._was_tried, True
        try:
            self._apply_unless_made(again=again)
        except IntegrityError:
            # A new run has no row to lock, so the earlier try may have committed after we looked for it.
            if not (again and self._is_new and self._has_its_events()):
                raise
            self._mark_rows(is_adding=False)

    def _apply_unless_made(self, *, again: bool) -> None:
        with transaction.atomic(savepoint=False):
            if again and self._was_applied():
                return self._mark_rows(is_adding=False)
            db = statements.database()
            if self._wakes_its_parent:
                self._wake_parent(db)
            waiting = [one for commit in (self, *self._also) for one in commit._writes(db)]
            if self.in_transaction_hooks:
                statements.run(waiting)
                self._mark_rows(is_adding=False)
                waiting = []
            for hook in self.in_transaction_hooks:
                hook()
            if waiting := waiting + closing(db, [self]):
                statements.run(waiting)
            for commit in (self, *self._also):
                commit._mark_rows(is_adding=False)
                db.on_commit(commit._announce)
        return None

    def _was_applied(self) -> bool:
        # The lock waits for the earlier try, in case the server is still committing it.
        for run_id in filter(None, (self.run.parent_id, self.run.id)):
            list(Run.objects.select_for_update(no_key=True).filter(id=run_id).values_list("id"))
        return self._has_its_events()

    def _has_its_events(self) -> bool:
        if self._implied:
            return Run.objects.filter(id=self.run.id, implied_events__gte=self._implied).exists()
        return bool(self._events) and RunEvent.objects.filter(id=self._event_rows[0].id).exists()

    @cached_property
    def _event_rows(self) -> list[RunEvent]:
        """Made once, so that each try writes the same ids."""
        return [RunEvent(run=self.run, step=one.step, type=one.type, data=one.data) for one in self._events]

    @property
    def _wakes_its_parent(self) -> bool:
        run = self.run
        return (
            bool(run.parent_id) and not self._is_new and (run.has_ended or run.status in WAITING_FOR_A_PERSON)
        )

    def _wake_parent(self, db: Any) -> None:
        """Marks the parent as due. A parent's row is locked before its child's, here and everywhere."""
        Run.objects.filter(id=self.run.parent_id, ended_at=None).update(due_at=Now())
        db.on_commit(wake)

    def _writes(self, db: Any) -> Iterator[Statement]:
        run, count = self.run, len(self._events)
        while self._notices:
            self.add(*outbox.deliveries(*self._notices[0]))
            del self._notices[0]
        if self._joined is not None:
            yield sql.hold_parts(db, self._joined, _require_parts)
        if self._is_new:
            self._last_event = run.event_count = count
            self._is_due = run.status == Status.QUEUED
            yield sql.insert(db, run)
        else:
            ours = {"lease_epoch": self._epoch, "status": self._old_status[run]}
            yield sql.fence(db, run, ours, count, self._changes.get(run, {}), _require_a_row)
            yield sql.read_run_state(run, self._check_run_state)
        for row in self._new:
            yield sql.insert_part(db, row) if isinstance(row, Part) else sql.insert(db, row)
        for report in self._reports:
            yield from sql.add_report(db, report)
        for number, event in enumerate(() if self._implied else self._event_rows, 1):
            yield (
                sql.insert(db, event, number=number)
                if self._is_new
                else sql.insert_event(db, event, count - number)
            )
        for row, fields in self._changes.items():
            if row is not run:
                condition = {"status": self._old_status[row]} if row in self._old_status else {}
                yield sql.update(db, row, fields, condition, _require_a_row)

    def _check_run_state(self, state: tuple[int, datetime | None, str, datetime | None]) -> None:
        self._last_event, due_at, asked, deadline = state
        if (halt := halt_of(asked, deadline)) in self._abort_on:
            raise Halted(halt)
        self._is_due = due_at is not None and due_at <= timezone.now() + _SKEW

    def _announce(self) -> None:
        run = self.run
        # Nobody can be watching a new run.
        if not self._is_new:
            live.announce_events(run.id, self._last_event)
        # If the run became due while it was leased, the worker woken then could not take it.
        if self._is_due and run.lease_expires_at is None and not run.has_ended:
            wake()

    def _mark_rows(self, *, is_adding: bool) -> None:
        for row in [*self._new, *([self.run] if self._is_new else [])]:
            row._state.adding, row._state.db = is_adding, DEFAULT_DB_ALIAS

    def _report_telemetry(self) -> None:
        ends_it = self.run.has_ended and self._old_status[self.run] not in ENDED
        telemetry.note_commit(self.run, self._new, ends_it=ends_it)


def closing(db: Any, commits: Sequence[Commit]) -> list[Statement]:
    """Returns the statements that end a transaction: the updates of spend, then the checks.

    Other runs contend for these locks, so they are taken last.
    """
    spends = [(one, one.spend) for one in commits if one.spend is not None]
    shares = [row for one, spend in spends for row in shares_of(one.run, spend)]
    alike = defaultdict(list)
    for _, spend in spends:
        alike[spend.key, spend.day is None].append(spend)
    return [
        *(sql.add_to_share(db, row) for row in sorted(shares, key=_BY_KEY)),
        *(sql.add_to_spend(db, *rows) for _, rows in sorted(alike.items())),
        *checking(db, [check for one, spend in spends for check in one.checks(spend.day)]),
    ]


def _require_a_row(rows: Rows) -> None:
    if not rows:
        raise LeaseLost


def _require_parts(rows: Rows) -> None:
    if not rows:
        raise PartsGone


def facts_of(run: Run) -> dict[str, Any]:
    """The fields that every outbox event includes about its run."""
    return {
        "run_id": run.id,
        "name": run.name,
        "mode": run.mode,
        "parent_run_id": run.parent_id,
        "principal": run.principal,
        "sandbox": run.sandbox,
    }
