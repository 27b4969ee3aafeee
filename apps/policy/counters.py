"""Keeps a counter for each budget and daily limit, so that admission has few rows left to add up.

This is the only writer of `Counter` and of `Spend`'s `counted_` columns, and it changes both in one
transaction. Calls never write either. So if it is late or stops, totals take longer and are still exact.

A workspace's turn also serves its tenant's budgets, whose counters are in the management workspace.
"""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from itertools import islice
from typing import Any

from django.db import transaction
from django.db.models import Count, F, Min
from django.utils import timezone

from apps.core.db import outages
from apps.core.db.locks import lock_names
from apps.core.db.transactions import repeatable_read
from apps.core.scope import current_workspace_id, in_workspace, unscoped
from apps.core.telemetry import metrics
from apps.ledger import digest_keys
from apps.ledger.models import SUMS, Spend
from apps.policy import limits
from apps.policy.budgets import of_tenant
from apps.policy.meters import COUNTED, HEAD, Meter, Sums, share_of
from apps.policy.models import Budget, Counter
from apps.policy.snapshot import present_policy
from apps.tenancy.models import Workspace

logger = logging.getLogger(__name__)

#: Adding up this many rows costs a call next to nothing, so they are left pending until the day ends.
FEW_ROWS = 32
#: Calls may wait for one transaction, so it has at most this many rows, and this many rows times meters.
BATCH_ROWS, BATCH_COMPARISONS = 1000, 20_000
#: A workspace's turn at completing new counters ends once it has taken this long.
TURN_SECONDS = 0.2
#: Between two transactions, so that other writers get a turn at SQLite's one lock.
PAUSE_SECONDS = 0.02

#: By workspace: the revision and the time at which it was last seen to have all its counters.
_checked: dict[str, tuple[int, object]] = {}


def advance_due() -> bool:
    """Gives a turn to each workspace that needs one. Returns whether there is more to do."""
    now, has_more = timezone.now(), False
    with unscoped():
        budgets = Budget.objects.exclude(period__in=Budget.WITHOUT_A_TOTAL)
        idle = list(budgets.values_list("workspace_id", "workspace__revision").distinct())
        pending = Spend.objects.filter(is_pending=True).values_list("workspace_id", "workspace__revision")
        active = list(pending.annotate(Count("day"), Min("day")))
    # An active one is checked each minute, in case a clock with an older policy deleted its counters.
    states: dict[str, tuple[int, object]] = {one: (revision, now.date()) for one, revision in idle}
    states |= {one: (revision, now.timestamp() // 60) for one, revision, _, _ in active}
    with_pending = {one for one, *_ in active}
    due = {one for one, _, rows, oldest in active if rows > FEW_ROWS or oldest < now.date()}
    for workspace_id, state in states.items():
        if workspace_id in due or _checked.get(workspace_id) != state:
            _checked[workspace_id] = state
            try:
                with in_workspace(workspace_id):
                    meters = wanted_meters(now.date())
                    # A tenant's budget reads every workspace's pending rows, so idle ones must keep none.
                    is_shared = workspace_id in with_pending and any(one.tenant_id for one in meters)
                    is_done = advance(meters, adds_pending=workspace_id in due or is_shared)
            except outages.ERRORS:
                del _checked[workspace_id]
                raise
            except Exception:
                metrics.JOB_FAILURES.labels(advance_due.__name__).inc()
                logger.exception("The counters of %s failed, and will be tried again", workspace_id)
                continue
            if not is_done:
                has_more = True
                del _checked[workspace_id]
    return has_more


def wanted_meters(today: date) -> set[Meter]:
    workspace = Workspace.objects.get(id=current_workspace_id())
    policy = present_policy(workspace)
    # The tenant's are read afresh, so that no workspace's turn deletes what another's has just made.
    budgets = [*(one for one in policy.budgets if not one.tenant_id), *of_tenant(workspace)]
    return {
        *(meter for one in budgets for meter in one.meters(today)),
        *(limits.meter_of(limit, today) for limit in policy.limits if limit.is_daily),
    }


def advance(meters: Collection[Meter], *, adds_pending: bool = True) -> bool:
    """Moves towards having complete counters for just these meters. Returns whether nothing is left to do.

    They must include the tenant's, since counters that miss a counted row would be wrong.
    """
    homes = {home: {one.key for one in meters if one.home == home} for home in _homes()}
    if not adds_pending and all(_heads(home) == dict.fromkeys(keys, True) for home, keys in homes.items()):
        return True
    is_done, complete = True, set[str]()
    with transaction.atomic():
        _lock(homes)
        for home, keys in homes.items():
            heads = _heads(home)
            complete |= {key for key in keys if heads.get(key)}
            with in_workspace(home):
                Counter.objects.bulk_create([Counter(meter=key, share=HEAD) for key in keys - heads.keys()])
                is_done &= _delete_some(heads.keys() - keys)
        if adds_pending:
            is_done &= _add_pending(meters)
    deadline = time.monotonic() + TURN_SECONDS
    for meter in (meter for meter in meters if meter.key not in complete):
        if time.monotonic() > deadline:
            return False
        with in_workspace(meter.home):
            is_done &= _complete(meter)
    return is_done


def forget_end_user(end_user: str) -> None:
    """Gives an erased end user's rows a digest that stands for nobody. The sums stay."""
    theirs, nobody = digest_keys.of_end_user(end_user), secrets.token_hex(16)
    # A row with a reservation is that of a call made since the erasure, which settles by the row's key.
    rows = Spend.objects.filter(end_user_digest=theirs, reserved=0, reserved_tokens=0)
    if not (ids := list(rows.values_list("id", flat=True))):
        return
    unaffected = [one.key for one in wanted_meters(timezone.now().date()) if not one.reads("end_user_digest")]
    with transaction.atomic():
        # The clock notices the new revision, and then makes up what the counters lack.
        Workspace.objects.get(id=current_workspace_id()).raise_revision()
        _lock(homes := _homes())
        for start in range(0, len(ids), BATCH_ROWS):
            rows.filter(id__in=ids[start : start + BATCH_ROWS]).update(end_user_digest=nobody, key=F("id"))
        for home in homes:
            with in_workspace(home):
                counters = Counter.objects.exclude(meter__in=unaffected)
                counters.filter(share=HEAD).update(is_complete=False, version=F("version") + 1)
                counters.filter(share__contains=theirs).delete()


def _homes() -> set[str]:
    """The workspaces whose counters may count the rows of the one in scope."""
    workspace = Workspace.objects.only("tenant_id").get(id=current_workspace_id())
    return {workspace.id, workspace.management_id}


def _lock(homes: Iterable[str]) -> None:
    lock_names(f"counters {home}" for home in homes)


def _heads(home: str) -> dict[str, bool]:
    """Whether each meter's counters are complete, by its key."""
    with in_workspace(home):
        return dict(Counter.objects.filter(share=HEAD).values_list("meter", "is_complete"))


def _delete_some(keys: Collection[str]) -> bool:
    """Takes these meters' counters out of use, and deletes a batch. Returns whether those were the last."""
    if not keys:
        return True
    counters = Counter.objects.filter(meter__in=keys)
    counters.filter(share=HEAD).update(is_complete=False, version=F("version") + 1)
    ids = list(counters.exclude(share=HEAD).values_list("id", flat=True)[:BATCH_ROWS])
    is_last = len(ids) < BATCH_ROWS
    (counters if is_last else Counter.objects.filter(id__in=ids)).delete()
    return is_last


def _add_pending(meters: Collection[Meter]) -> bool:
    """Adds a batch of pending rows to the counters. Returns whether those were the last."""
    size = max(FEW_ROWS, min(BATCH_ROWS, BATCH_COMPARISONS // (len(meters) or 1)))
    # A row that a call has locked waits for the next turn, so this never waits while it holds others.
    pending = Spend.objects.filter(is_pending=True).select_for_update(skip_locked=True, no_key=True)
    rows: list[Any] = list(pending.order_by("day").values()[:size])
    by_home: dict[str, dict[tuple[str, str], Sums]] = defaultdict(lambda: defaultdict(Sums))
    for row in rows:
        news = Sums(*(row[name] for name in SUMS)).minus([row[name] for name in COUNTED])
        for meter in meters:
            if meter.covers(row):
                place = meter.key, share_of(row[column] for column in meter.per)
                additions = by_home[meter.home]
                additions[place] = additions[place].plus(news)
    for home, additions in by_home.items():
        with in_workspace(home):
            _add(additions)
    counted = {counted: F(name) for name, counted in zip(SUMS, COUNTED, strict=True)}
    Spend.objects.filter(id__in=[row["id"] for row in rows]).update(**counted)
    return len(rows) < size


def _complete(meter: Meter) -> bool:
    """Adds what was counted before the meter's counters were started. False if another clock got in the way.

    That sum is slow, so it holds no lock. Rows that are counted meanwhile go into the counters as well, so
    what the counters lack stays the same.
    """
    with repeatable_read():
        if (head := meter.counters().filter(share=HEAD).first()) is None or head.is_complete:
            return head is not None
        lacking = _lacking(meter)
    additions, version, is_last = iter(lacking.items()), head.version, False
    while not is_last:
        batch = {(meter.key, share): sums for share, sums in islice(additions, BATCH_ROWS)}
        is_last = len(batch) < BATCH_ROWS
        with transaction.atomic():
            _lock([meter.home])
            unchanged = Counter.objects.filter(id=head.id, version=version)
            if not unchanged.update(version=version + 1, is_complete=is_last):
                return False
            _add(batch)
        version += 1
        time.sleep(0 if is_last else PAUSE_SECONDS)
    return True


def _lacking(meter: Meter) -> dict[str, Sums]:
    """What has been counted and is not in the meter's counters, by share."""
    found = meter.sums_of_rows(COUNTED)
    for share, *sums in meter.counters().values_list("share", *SUMS):
        found[share] = found[share].minus(sums)
    return {share: sums.rounded() for share, sums in found.items()}


def _add(additions: Mapping[tuple[str, str], Sums]) -> None:
    """Adds to counters, by meter and share."""
    totals = {place: sums for place, sums in additions.items() if any(sums)}
    present = Counter.objects.filter(
        meter__in={meter for meter, _ in totals}, share__in={share for _, share in totals}
    )
    for meter, share, *sums in present.values_list("meter", "share", *SUMS):
        if (meter, share) in totals:
            totals[meter, share] = totals[meter, share].plus(sums)
    rows: list[Any] = [
        Counter(meter=meter, share=share, **sums._asdict()) for (meter, share), sums in totals.items()
    ]
    Counter.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["workspace", "meter", "share"], update_fields=SUMS
    )
