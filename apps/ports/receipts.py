"""What a direct call has come to so far, which its caller is told in headers."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from decimal import Decimal

from apps.core.data import money
from apps.ledger.charges import Charge

COST, BUDGET_LEFT = "X-Soit-Cost", "X-Soit-Budget-Remaining"


@dataclass
class Receipt:
    #: The response's, which are kept up to date until they are sent.
    headers: MutableMapping[str, str]
    #: Of all its steps, so with those of its fallbacks.
    ended_attempts: int = 0
    #: In USD. None if any attempt's price is unknown.
    _cost: Decimal | None = Decimal(0)
    _budget_left: Decimal | None = None

    def note_admission(self, budget_left: Decimal | None) -> None:
        """Takes what the tightest budget had left for the attempt, or None if none covers it."""
        self._budget_left = budget_left
        # A stream's headers leave now, before its cost is known.
        self._show(cost=None)

    def note_end(self, charge: Charge) -> None:
        self.ended_attempts += 1
        self._cost = None if self._cost is None or charge.amount is None else self._cost + charge.amount
        if self._budget_left is not None:
            self._budget_left = max(self._budget_left - (charge.amount or 0), Decimal(0))
        self._show(self._cost)

    def _show(self, cost: Decimal | None) -> None:
        for name, amount in ((COST, cost), (BUDGET_LEFT, self._budget_left)):
            if amount is None:
                self.headers.pop(name, None)
            else:
                self.headers[name] = money.as_text(money.rounded(amount))
