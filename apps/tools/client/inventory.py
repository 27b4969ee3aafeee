"""The list of the tools that clients have offered, and who uses each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache

from django.db.models import Max, Sum
from django.utils import timezone

from apps.accounts.models import User
from apps.core.db import outages
from apps.core.loop import in_database
from apps.core.scope import current_workspace_id
from apps.ledger.models import Spend, metered_as_handed_over
from apps.tools.client.names import usable
from apps.tools.models import ClientTool

#: Further tools are governed like any other, and only not listed.
MAX_LISTED = 5000
USAGE_DAYS = 30


@dataclass
class Usage:
    """A tool's permitted calls in the last `USAGE_DAYS`."""

    by_principal: Counter[str] = field(default_factory=Counter)
    last_day: date | None = None


@lru_cache(maxsize=1000)
def _listed_in(workspace_id: str) -> set[str]:
    """The names that this process need not store again."""
    return set()


def unlisted(names: Iterable[str]) -> set[str]:
    if len(listed := _listed_in(current_workspace_id())) >= MAX_LISTED:
        return set()
    return set(map(usable, filter(None, names))) - listed


async def note(names: Iterable[str]) -> None:
    if news := unlisted(names):
        # A call must not fail for the sake of a list.
        with suppress(*outages.ERRORS):
            await in_database(add, news)


def add(names: set[str]) -> None:
    wanted = sorted(names)[:MAX_LISTED]
    stored = ClientTool.objects.filter(name__in=wanted)
    missing = sorted(set(wanted) - set(stored.values_list("name", flat=True)))
    room = max(0, MAX_LISTED - ClientTool.objects.count()) if missing else 0
    ClientTool.objects.bulk_create(
        [ClientTool(name=name, is_offered=True) for name in missing[:room]], ignore_conflicts=True
    )
    stored.filter(is_offered=False).update(is_offered=True)
    _listed_in(current_workspace_id()).update(wanted)


def usage_of(tools: Sequence[ClientTool]) -> dict[str, Usage]:
    """By the tool's name. Principals are given by their addresses."""
    names = {target: tool.name for tool in tools for target in (tool.ref, metered_as_handed_over(tool.ref))}
    since = timezone.now().date() - timedelta(days=USAGE_DAYS)
    spends = Spend.objects.filter(day__gt=since, target__in=list(names), calls__gt=0)
    rows = list(spends.values_list("target", "principal_id").annotate(Sum("calls"), Max("day")))
    addresses = dict(User.objects.filter(id__in={row[1] for row in rows}).values_list("id", "email"))
    found: dict[str, Usage] = defaultdict(Usage)
    for target, principal_id, calls, day in rows:
        usage = found[names[target]]
        usage.by_principal[addresses.get(principal_id, principal_id)] += calls
        usage.last_day = max(day, usage.last_day or day)
    return found
