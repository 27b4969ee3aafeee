"""Holds what the upstream counted against what the ledger says."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

from tests.chaos.people import CHUNKS_OF_A_DOCUMENT
from tests.chaos.workspace import BASE, EACH_SPREE
from tests.support.columns import idempotency_key_in
from tests.support.network import eventually


@dataclass
class Reckoning:
    lease_seconds: float
    runs: dict = field(default_factory=dict)
    writes: int = 0
    left_in_doubt: int = 0
    recoveries: int = 0
    #: From a holder's last renewal to another taking the run, less any time in which nobody could.
    slowest_recovery_seconds: float = 0
    #: Each with its seconds from that run's last renewal.
    faults_near_the_slowest_recovery: list = field(default_factory=list)
    #: The longest that a run stayed queued, counted likewise. A flush loses the message that would start it.
    slowest_start_seconds: float = 0
    duplicate_writes: list = field(default_factory=list)
    unknown_writes: list = field(default_factory=list)
    invented_writes: list = field(default_factory=list)
    stuck_runs: list = field(default_factory=list)
    broken_runs: list = field(default_factory=list)
    #: Writes that needed an approval and had none.
    unapproved_writes: list = field(default_factory=list)
    #: Runs whose caller was told of a success that the ledger lacks.
    lost_answers: list = field(default_factory=list)
    #: Uploads that are not ready, or that a search does not find whole and once.
    lost_documents: list = field(default_factory=list)
    failed_stops: list = field(default_factory=list)
    overspent_budgets: list = field(default_factory=list)
    #: Budgets that show another spend than the ledger's sum, or still have something reserved.
    miscounted_budgets: list = field(default_factory=list)
    #: In USD: how far what budgets go by is from the ledger's sum, with whatever is still reserved.
    miscounted_spend: float = 0
    #: What `soit verify --ledger` names, and how far the tallies are from the number of ended runs.
    seal_problems: list = field(default_factory=list)
    miscounted_runs: int = 0

    @property
    def problems(self):
        names = (
            "duplicate_writes",
            "unknown_writes",
            "invented_writes",
            "stuck_runs",
            "broken_runs",
            "unapproved_writes",
            "lost_answers",
            "lost_documents",
            "failed_stops",
            "overspent_budgets",
            "miscounted_budgets",
            "miscounted_spend",
            "seal_problems",
            "miscounted_runs",
        )
        found = {name: getattr(self, name) for name in names if getattr(self, name)}
        times = {name: getattr(self, name) for name in ("slowest_recovery_seconds", "slowest_start_seconds")}
        return found | {name: seconds for name, seconds in times.items() if seconds > 2 * self.lease_seconds}


def reckon(fleet, world, people):
    owner, effects = people.owner, world.effects
    started = people.started + owner.started
    # Searches are runs too, so they come before the runs are counted.
    lost_documents = [word for word in people.documents if not _is_found(people, word)]
    owner.check_allowance()
    runs = fleet.query("SELECT id, status, error_code FROM ledger_run")
    calls = fleet.query("SELECT idempotency_key, status FROM ledger_toolcall WHERE attempt_count > 0")
    calls = [(idempotency_key_in(token), status) for token, status in calls]
    # A call that the ledger holds for failed or unsent is not one that it knows may have happened.
    known = {key for key, status in calls if status in ("succeeded", "in_doubt")}
    arrived = {key for _, key in effects}
    [(counted, charged)] = fleet.query(
        "SELECT (SELECT sum(amount + abs(reserved)) FROM ledger_spend), (SELECT sum(amount) FROM "
        "ledger_costentry)"
    )
    seconds = recoveries(fleet)
    eventually(lambda: not fleet.query("SELECT id FROM observe_unsealed LIMIT 1"))
    verdict = json.loads(fleet.instance.command("verify", "--ledger", "--json", expect=None).stdout)
    tallies = fleet.query(
        "SELECT counts FROM observe_tally WHERE grain = 86400 AND is_detailed AND target = ''"
    )
    [(ended,)] = fleet.query("SELECT count(ended_at) FROM ledger_run")
    return Reckoning(
        unapproved_writes=[order for order in world.large if order not in owner.approved],
        lost_answers=[*set(people.succeeded) - {run for run, status, _ in runs if status == "succeeded"}],
        lost_documents=lost_documents,
        failed_stops=fleet.failed_stops,
        overspent_budgets=[*owner.overspent, *_overspent_sprees(fleet)],
        miscounted_budgets=[
            name
            for name, spent in {"everything": charged, "allowance": owner.spent_of_allowance()}.items()
            if not _shows(owner.client.ask("GET", f"/budgets/{name}"), spent)
        ],
        seal_problems=verdict["problems"],
        miscounted_runs=sum(json.loads(counts).get("runs", 0) for (counts,) in tallies) - ended,
        lease_seconds=fleet.lease,
        runs=dict(Counter(status for _, status, _ in runs)),
        writes=len(effects),
        left_in_doubt=sum(status == "in_doubt" for _, status in calls),
        recoveries=len(seconds),
        faults_near_the_slowest_recovery=_faults_near_the_slowest_recovery(fleet),
        slowest_recovery_seconds=round(max(seconds, default=0), 1),
        slowest_start_seconds=round(max(_starts(fleet), default=0), 1),
        miscounted_spend=round(abs(float(counted) - float(charged)), 9),
        duplicate_writes=[
            order for order, count in Counter(order for order, _ in effects).items() if count > 1
        ],
        unknown_writes=[order for order, key in effects if key not in known],
        invented_writes=[key for key, status in calls if status == "succeeded" and key not in arrived],
        stuck_runs=[*unrested(fleet), *(set(started) - {run for run, *_ in runs})],
        broken_runs=[
            run for run, _, code in runs if code in ("INTERNAL_ERROR", "JOURNAL_MISMATCH", "WORKER_LOST")
        ],
    )


def _is_found(people, word):
    client = people.owner.client
    document = client.ask("GET", f"{BASE}/documents/{people.documents[word]}", also=[404])
    if document.get("status") != "ready":
        return False
    results = client.ask("POST", f"{BASE}/query", {"query": word, "top_k": 20})["results"]
    return sum(f" {word} " in result["text"] for result in results) == CHUNKS_OF_A_DOCUMENT


def _overspent_sprees(fleet):
    sums = fleet.query(
        "SELECT run_id, sum(amount) FROM ledger_costentry JOIN ledger_run ON ledger_run.id = run_id"
        " WHERE name = 'spree' GROUP BY run_id"
    )
    return [run for run, spent in sums if round(Decimal(spent), 9) > EACH_SPREE]


def _shows(budget, spent):
    return (Decimal(budget["spent"]), Decimal(budget["reserved"])) == (round(Decimal(spent), 9), 0)


def unrested(fleet):
    """The runs that have neither an end nor a question for a person."""
    rows = fleet.query("""
        SELECT id FROM ledger_run AS run WHERE ended_at IS NULL AND NOT (status = 'paused' AND EXISTS (
            SELECT 1 FROM ledger_toolcall AS call JOIN ledger_run AS its ON its.id = call.run_id
            WHERE call.status = 'in_doubt' AND its.status = 'paused' AND run.id IN (its.id, its.root_id)
        ))
    """)
    return [run for (run,) in rows]


def recoveries(fleet):
    return [_available(fleet, *silence) for silence in _silences(fleet)]


def _silences(fleet):
    """For each takeover, when the lease was last renewed and when the run was taken."""
    for data, at in fleet.query("SELECT data, created_at FROM ledger_runevent WHERE type = 'run.running'"):
        if seconds := (json.loads(data) if isinstance(data, str) else data).get("recovered_after_seconds"):
            yield _time(at) - seconds, _time(at)


def _faults_near_the_slowest_recovery(fleet):
    start, end = max(_silences(fleet), key=lambda silence: _available(fleet, *silence), default=(0, 0))
    return [f"{at - start:+.1f} {name}" for at, name in fleet.timeline if start - 3 * fleet.lease < at < end]


def _starts(fleet):
    """Leaves out ingestions, which stay queued while their workspace has three others under way."""
    rows = fleet.query("""
        SELECT queued.created_at, next.created_at FROM ledger_runevent AS queued JOIN ledger_runevent AS next
        ON next.run_id = queued.run_id AND next.number = queued.number + 1 WHERE queued.type = 'run.queued'
        AND queued.run_id NOT IN (SELECT id FROM ledger_run WHERE mode = 'ingestion')
    """)
    return [_available(fleet, _time(start), _time(end)) for start, end in rows]


def _available(fleet, start, end):
    return end - start - sum(max(0, min(end, back) - max(start, down)) for down, back in fleet.outages)


def _time(value):
    """SQLite gives text."""
    return (
        datetime.fromisoformat(value).replace(tzinfo=UTC) if isinstance(value, str) else value
    ).timestamp()
