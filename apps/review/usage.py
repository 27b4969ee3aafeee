"""What the ledger says was used in a review's days."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Sum
from django.utils import timezone

from apps.accounts.models import User
from apps.core.crypto.fields import is_token
from apps.ledger.models import HANDED_OVER_PREFIX, Spend, Step
from apps.review.findings import DAYS

_DECIDED = ("egress__host", "egress__argument_hosts", "secrets", "permission__grant_ids")


@dataclass
class Usage:
    since: datetime = field(default_factory=lambda: timezone.now() - timedelta(days=DAYS))
    #: By ref, the calls of each principal, by their address.
    calls: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    #: Each as `host:port`.
    hosts: set[str] = field(default_factory=set)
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
    steps = Step.objects.filter(created_at__gte=usage.since).order_by()
    column: Any = Step._meta.get_field("decisions")
    for host, named, secrets, grant_ids in steps.values_list(
        *(f"decisions__{path}" for path in _DECIDED)
    ).distinct():
        usage.hosts.update([host] if host else (), column.value_in(named) if is_token(named) else named or ())
        usage.secret_ids.update(secret["secret_id"] for secret in secrets or ())
        usage.grant_ids.update(grant_ids or ())
    return usage
