"""The gates' names, their order, and the types of what they record."""

import re
from pathlib import Path
from typing import Any, get_args, get_type_hints, is_typeddict

from apps.ledger.decisions import LISTED_GATES, Decisions
from apps.ledger.waiting import WaitingOn
from apps.ports import gates


def test_the_gates_run_in_the_order_that_their_module_gives(api, monkeypatch):
    api.post("/budgets", {"name": "cap", "amount": "10"})
    api.post("/limits", {"name": "daily", "per_day": 10})
    assert api.invoke("refund", {"order": "7"}).is_success
    entered, enter = [], gates.gate.__enter__
    monkeypatch.setattr(gates.gate, "__enter__", lambda self: (entered.append(self._name), enter(self))[1])

    assert api.invoke("refund", {"order": "8"}).is_success

    assert entered == [
        # The first `secrets` only loads them, and the second `schema` checks what safety has redacted.
        *("identity", "identity", "hold", "allowlist", "schema", "secrets", "safety", "schema", "rules"),
        *("egress", "egress", "secrets", "safety", "budget", "admit"),
        *("secrets", "budget", "limit"),
    ]


def test_the_reference_lists_every_gate_in_order():
    page = (Path(__file__).parents[2] / "docs/reference/ledger.md").read_text()
    section = page.partition("## Gates")[2].partition("\n## ")[0]
    first_column = " ".join(re.findall(r"(?m)^\|([^|]*)\|", section))

    assert re.findall(r"`(\w+)`", first_column) == list(LISTED_GATES)


def test_no_any_stops_mypy_from_checking_decisions_and_waits():
    def has_any(hint):
        parts = get_type_hints(hint).values() if is_typeddict(hint) else get_args(hint)
        return hint is Any or any(map(has_any, parts))

    assert not has_any(Decisions)
    assert not has_any(WaitingOn)
