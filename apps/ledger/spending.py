"""Keeps `Spend` equal to the ledger: admission reserves the worst case, and settling replaces that."""

import os
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import F
from django.db.models.functions import Round
from django.utils import timezone

from apps.core import money
from apps.core.canonical import digest
from apps.ledger.charges import Charge
from apps.ledger.models import Run, Spend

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


def row_for(run: Run, target: str) -> Spend:
    """Not saved yet, and perhaps already there."""
    parts = {name: getattr(run, name) for name in ("workspace_id", "principal_id", "key_line", "lineage")}
    day = timezone.now().date()
    return Spend(key=digest([parts, target, str(day), _PROCESS]), day=day, target=target, **parts)


def reserve(row: Spend, worst_case: Charge, calls: int = 1) -> None:
    changes = _adding(
        calls=calls, reserved=worst_case.amount or Decimal(0), reserved_tokens=worst_case.tokens
    )
    if not Spend.objects.filter(key=row.key).update(**changes):
        Spend.objects.bulk_create([row], ignore_conflicts=True)
        Spend.objects.filter(key=row.key).update(**changes)


def settle(reservation: Reservation, charge: Charge) -> None:
    held = reservation.worst_case
    changes = _adding(
        amount=charge.amount or Decimal(0),
        tokens=charge.tokens,
        reserved=-(held.amount or Decimal(0)),
        reserved_tokens=-held.tokens,
    )
    Spend.objects.filter(key=reservation.spend_key).update(**changes)


def _adding(**amounts: int | Decimal) -> dict[str, Any]:
    # SQLite adds decimals as floats, whose errors would pile up.
    return {
        name: Round(F(name) + amount, money.PLACES) if isinstance(amount, Decimal) else F(name) + amount
        for name, amount in amounts.items()
    }
