"""Costs that are recorded as if at another time."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

from ulid import ULID

from apps.ledger.charges import Charge


def months_ago(count):
    """The first moment of that month."""
    start = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    for _ in range(count):
        start = (start - timedelta(days=1)).replace(day=1)
    return start


@contextmanager
def costs_dated(time):
    entry_for = Charge.entry_for

    def dated(charge, step):
        entry = entry_for(charge, step)
        entry.id, entry.created_at = f"cost_{str(ULID.from_datetime(time))[:10]}{entry.id[-16:]}", time
        return entry

    with mock.patch.object(Charge, "entry_for", dated):
        yield


def refund(api, **labels):
    """One call that costs $0.002."""
    return api.post("/tools/tool:http:refund/invoke", {"arguments": {"order": "7"}, **labels})


def grouped(api, by, path="/observe/costs", **filters):
    """How many entries each row has, by its values. With one dimension, by its value."""
    rows, names = api.get(path, params={"group_by": by, **filters})["results"], by.split(",")
    return {(tuple(map(row.get, names)) if names[1:] else row[by]): row["entries"] for row in rows}
