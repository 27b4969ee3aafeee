"""Those who use the product meanwhile: callers who start, stop and retry work, and an owner who answers."""

import random
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

import httpx

from tests.support.api import Api


class People:
    def __init__(self, fleet, world, token, seed):
        self._fleet, self._world, self._seed = fleet, world, seed
        self._doors = [(web, Api(web.url, token)) for web in fleet.of("serve")]
        self._retried = set()
        #: The runs whose start was acknowledged.
        self.started = []
        self.deeds = Counter()

    def do_job(self, number):
        plan, job = random.Random(f"{self._seed} job {number}"), f"job{number}"
        key = {"Idempotency-Key": job}
        if plan.random() < 0.15:
            answer = self._insist("POST", "/tools/refund/invoke", {"arguments": {"order": job}}, headers=key)
            self.started.append(answer.get("run_id") or answer["details"]["run_id"])
            return
        body = {"input": job, "deadline_seconds": plan.uniform(0.2, 1) if plan.random() < 0.03 else None}
        path = "/agents/boss/runs"
        if plan.random() < 0.3:
            path, body = "/workflows/flow/runs", {**body, "input": {"job": job}}
            self.deeds["start a workflow"] += 1
        self.started.append(run := self._insist("POST", path, body, headers=key)["id"])
        if actions := plan.choices([[], ["cancel"], ["pause", "resume"]], [82, 12, 6])[0]:
            for action in actions:
                time.sleep(plan.uniform(0, 1.5))
                self.deeds[action] += "id" in self._insist("POST", f"/runs/{run}/{action}")
        self._insist("GET", f"/runs/{run}?wait={self._fleet.lease}")

    def tidy_up(self):
        """Answers for calls in doubt, and retries what stopped. Returns whether any of that is left to do."""
        doubts = [call for call in self._all("/tool-calls?status=in_doubt") if not self._is_ignored(call)]
        for call in doubts:
            self._answer(call)
        stopped = self._fleet.query(
            "SELECT id FROM ledger_run WHERE status IN ('failed', 'canceled', 'expired')"
            " AND parent_id IS NULL AND mode IN ('agent', 'workflow')"
        )
        return sum(self._retry(run) for (run,) in stopped if run not in self._retried) + len(doubts)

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
        outcome = "happened" if happened else plan.choice(["resend", "resend", "fail"])
        body = {"outcome": outcome, "attempt": call["attempt_count"]}
        self.deeds[f"answer {outcome}"] += "id" in self._insist(
            "POST", f"/tool-calls/{call['id']}/resolve", body
        )

    def _retry(self, run):
        answer = self._insist("POST", f"/runs/{run}/retry", headers={"Idempotency-Key": f"retry {run}"})
        if answer.get("code") == "TOOL_CALL_IN_DOUBT":
            return False
        self.started.append(answer["id"])
        self._retried.add(run)
        self.deeds["retry"] += 1
        return True

    def _all(self, path):
        found, before = [], ""
        while page := self._insist("GET", f"{path}&limit=200{before}")["results"]:
            found += page
            before = f"&before={page[-1]['id']}"
        return found

    def _insist(self, method, path, body=None, **options):
        """Repeats a request that got no answer or a 503, as a client with an idempotency key may."""
        for _ in range(600):
            web, api = random.choice(self._doors)
            with suppress(httpx.TransportError):
                if (
                    not web.is_stalled
                    and (response := api.send(method, path, body, **options)).status_code != 503
                ):
                    assert response.status_code in (200, 202, 409), response.text
                    return response.json()
            time.sleep(0.2)
        raise AssertionError(f"{method} {path} was never answered.")
