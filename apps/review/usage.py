"""What the ledger says was used in a review's days."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Sum
from django.utils import timezone

from apps.accounts.models import User
from apps.ledger.models import HANDED_OVER_PREFIX, Spend, Step
from apps.observe.index import indexer, uses
from apps.observe.models import LastUse, RunIndex
from apps.review.findings import DAYS


@dataclass
class Usage:
    since: datetime = field(default_factory=lambda: timezone.now() - timedelta(days=DAYS))
    #: By ref, the calls of each principal, by their address.
    calls: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    #: The entries of the egress list that a call has gone to or named, while they were on it.
    egress_entries: set[str] = field(default_factory=set)
    secret_ids: set[str] = field(default_factory=set)
    grant_ids: set[str] = field(default_factory=set)


def read() -> Usage:
    usage = Usage()
    spends = Spend.objects.filter(day__gte=usage.since.date(), calls__gt=0)
    rows = list(spends.values_list("target", "principal_id").annotate(Sum("calls")))
    addresses = dict(User.objects.filter(id__in={row[1] for row in rows}).values_list("id", "email"))
    for target, principal_id, calls in rows:
        usage.calls[target.removeprefix(HANDED_OVER_PREFIX)][addresses.get(principal_id, principal_id)] += (
            calls
        )
    by_kind = {
        LastUse.Kind.HOST.value: usage.egress_entries,
        LastUse.Kind.SECRET.value: usage.secret_ids,
        LastUse.Kind.GRANT.value: usage.grant_ids,
    }
    for kind, name in _used_since(usage.since):
        by_kind[kind].add(name)
    return usage


def _used_since(since: datetime) -> list[tuple[str, str]]:
    """What the index of runs has noted, and what is in the steps of the runs that it still lacks."""
    steps = Step.objects.filter(created_at__gte=since)
    if (index := RunIndex.objects.first()) and (missing := indexer.missing_from(index)) is not None:
        steps = steps.filter(run_id__in=missing)
    return [*uses.in_steps(steps), *LastUse.objects.filter(used_at__gte=since).values_list("kind", "name")]
