"""Keeps `Spend` equal to the ledger: admission reserves the worst case, and settling replaces that."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.utils import timezone

from apps.core.data.canonical import digest
from apps.ledger.charges import Charge
from apps.ledger.models import ConversationSpend, Run, Spend, TreeSpend
from apps.ledger.spend_dimensions import dimensions_of

_PROCESS = os.urandom(8).hex()


@dataclass(frozen=True)
class Reservation:
    worst_case: Charge
    spend_key: str

    def as_json(self) -> dict[str, Any]:
        return {"worst_case": self.worst_case.as_json(), "spend_key": self.spend_key}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Reservation":
        return cls(Charge.from_json(data["worst_case"]), data["spend_key"])


def reserving(run: Run, target: str, worst_case: Charge, *, calls: int) -> Spend:
    """Returns an unsaved `Spend` that reserves the worst case.

    It is inserted, or added to the existing row with its key.
    """
    parts, day = dimensions_of(run, target), timezone.now().date()
    reserved = {"reserved": worst_case.amount or Decimal(0), "reserved_tokens": worst_case.tokens}
    return Spend(key=digest([parts, str(day), _PROCESS]), day=day, calls=calls, **reserved, **parts)


def settling(reservation: Reservation, charge: Charge) -> Spend:
    """Returns the amounts to add to the reservation's `Spend` row, to replace it with the real charge."""
    reserved = reservation.worst_case
    return Spend(
        key=reservation.spend_key,
        amount=charge.amount or Decimal(0),
        tokens=charge.tokens,
        reserved=-(reserved.amount or Decimal(0)),
        reserved_tokens=-reserved.tokens,
    )


def shares_of(run: Run, spend: Spend) -> Iterator[TreeSpend | ConversationSpend]:
    """Yields the same amounts, to add to the rows of the run's tree and of its conversation."""
    if not (spend.amount or spend.reserved):
        return
    if not run.is_direct:
        root_id = run.root_id or run.id
        yield TreeSpend(
            key=digest([root_id, run.lineage]),
            workspace_id=run.workspace_id,
            root_id=root_id,
            lineage=run.lineage,
            amount=spend.amount,
            reserved=spend.reserved,
        )
    if run.spending_thread_id not in ("", run.id_of_own_conversation):
        yield ConversationSpend.of(run, spend.amount, spend.reserved)
