"""The workspace's owner, who decides approvals, answers for calls in doubt, retries, and raises a budget."""

import random
import time
from collections import Counter
from datetime import datetime
from decimal import Decimal

from tests.chaos.client import Client
from tests.chaos.workspace import ALLOWANCE, BASE, PRICE


class Owner:
    def __init__(self, fleet, world, keys, seed):
        self._fleet, self._world, self._seed = fleet, world, seed
        self.client, self._thrifty_key_id = Client(fleet, keys[0].token), keys[1].key_id
        self._retried = set()
        self._allowance = ALLOWANCE
        self.is_asked_for_money = False
        #: The retries whose start was acknowledged.
        self.started = []
        #: The orders that the owner said yes to.
        self.approved = set()
        #: Each time that more was found spent than the allowance then was.
        self.overspent = []
        self.deeds = Counter()

    def tidy_up(self):
        """Does what waits for the owner. Returns whether there was any."""
        for approval in (approvals := self.client.all("/approvals?status=pending")):
            self.decide(approval["id"], approval["arguments"]["order"])
        doubts = [one for one in self.client.all("/tool-calls?status=in_doubt") if not self._is_ignored(one)]
        for call in doubts:
            self._answer(call)
        if self.is_asked_for_money:
            self._raise_allowance()
        stopped = self._fleet.query(
            "SELECT id FROM ledger_run WHERE status IN ('failed', 'canceled', 'expired')"
            " AND parent_id IS NULL AND mode IN ('agent', 'workflow')"
        )
        retries = sum(self._retry(run) for (run,) in stopped if run not in self._retried)
        return bool(self._retry_documents() + retries or approvals or doubts)

    def decide(self, approval_id, order):
        """Asked about the same order again, the owner decides the same."""
        decision = "approve" if random.Random(f"{self._seed} decide {order}").random() < 0.8 else "reject"
        if decision == "approve":
            self.approved.add(order)
        self.deeds[decision] += "id" in self.client.ask("POST", f"/approvals/{approval_id}/{decision}")

    def spent_of_allowance(self):
        [(spent,)] = self._fleet.query(
            "SELECT sum(amount) FROM ledger_costentry JOIN ledger_run ON ledger_run.id = run_id"
            f" WHERE api_key_id = '{self._thrifty_key_id}'"
        )
        return round(Decimal(spent or 0), 9)

    def check_allowance(self):
        """Holds it against the ledger, and also against what the shop has seen."""
        seen = PRICE * sum(order.startswith("thrifty") for order, _ in list(self._world.effects))
        if (spent := max(seen, self.spent_of_allowance())) > self._allowance:
            self.overspent.append(f"{spent} of {self._allowance}")

    def _raise_allowance(self):
        self.check_allowance()
        self._allowance += ALLOWANCE
        self.client.ask("PATCH", "/budgets/allowance", {"amount": str(self._allowance)})
        self.is_asked_for_money = False
        self.deeds["raise the allowance"] += 1

    def _is_ignored(self, call):
        return random.Random(f"{self._seed} ignore {call['arguments']}").random() < 0.1

    def _answer(self, call):
        # A careful owner gives a request that may be stalled time to arrive before looking for it.
        if (
            time.time() - datetime.fromisoformat(call["outbound_started_at"]).timestamp()
            < 4 * self._fleet.lease
        ):
            return
        plan = random.Random(f"{self._seed} answer {call['arguments']}")
        happened = self._world.has_seen(call["arguments"]["order"])
        otherwise = ["fail"] if call["tool"].startswith("tool:client:") else ["resend", "resend", "fail"]
        outcome = "happened" if happened else plan.choice(otherwise)
        body = {"outcome": outcome, "attempt": call["attempt_count"]}
        self.deeds[f"answer {outcome}"] += "id" in self.client.ask(
            "POST", f"/tool-calls/{call['id']}/resolve", body
        )

    def _retry(self, run):
        answer = self.client.ask("POST", f"/runs/{run}/retry", key=f"retry {run}")
        if answer.get("code") == "TOOL_CALL_IN_DOUBT":
            return False
        self.started.append(answer["id"])
        self._retried.add(run)
        self.deeds["retry"] += 1
        return True

    def _retry_documents(self):
        failed = self._fleet.query(
            "SELECT document_id FROM knowledge_edition JOIN ledger_run ON ledger_run.id = run_id"
            " WHERE status = 'failed' AND document_id IS NOT NULL"
        )
        for (document,) in failed:
            self.deeds["retry a document"] += "id" in self.client.ask(
                "POST", f"{BASE}/documents/{document}/retry"
            )
        return len(failed)
