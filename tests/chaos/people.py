"""The callers, who start, stop and wait for work of every kind."""

import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

from tests.chaos.client import Client
from tests.chaos.owner import Owner
from tests.chaos.workspace import BASE, LARGE
from tests.support.knowledge import sections

CHUNKS_OF_A_DOCUMENT = 3


class People:
    def __init__(self, fleet, world, keys, seed):
        """`keys` is what `furnish_for_jobs` returned."""
        self._fleet, self._world, self._seed = fleet, world, seed
        self.owner = Owner(fleet, world, keys, seed)
        self._client, self._thrifty = (Client(fleet, key.token) for key in keys)
        #: The runs whose start was acknowledged, and those whose caller was told that they had succeeded.
        self.started, self.succeeded = [], []
        #: By a word that only it has, the id of each document whose upload was acknowledged.
        self.documents = {}
        self.deeds = Counter()
        self._deck = [
            *[self._start_an_agent] * 11,
            *[self._start_a_workflow] * 9,
            *[self._write_directly, self._write_over_mcp, self._ask_a_model] * 2,
            *[
                self._write_with_approval,
                self._spend_the_allowance,
                self._start_a_spree,
                self._add_a_document,
                self._write_locally,
                self._run_an_outside_agent,
            ],
        ]

    def do_job(self, number):
        """Jobs are dealt from a shuffled deck, so that even a short storm has every kind."""
        deal, place = divmod(number, len(self._deck))
        kind = random.Random(f"{self._seed} deal {deal}").sample(self._deck, len(self._deck))[place]
        kind(f"job{number}", random.Random(f"{self._seed} job {number}"))
        self.deeds[kind.__name__.replace("_", " ").strip()] += 1

    def _start_an_agent(self, job, plan):
        self._run("/agents/boss/runs", job, job, plan)

    def _start_a_workflow(self, job, plan):
        self._run("/workflows/flow/runs", {"job": job}, job, plan)

    def _start_a_spree(self, job, plan):
        self._run("/workflows/spree/runs", {"job": job}, job, plan)

    def _run(self, path, run_input, job, plan):
        body = {
            "input": run_input,
            "deadline_seconds": plan.uniform(0.2, 1) if plan.random() < 0.03 else None,
        }
        self.started.append(run := self._client.ask("POST", path, body, key=job)["id"])
        for action in plan.choices([[], ["cancel"], ["pause", "resume"]], [82, 12, 6])[0]:
            time.sleep(plan.uniform(0, 1.5))
            self.deeds[action] += "id" in self._client.ask("POST", f"/runs/{run}/{action}")
        self._client.ask("GET", f"/runs/{run}?wait={3 * self._fleet.lease}")

    def _write_directly(self, job, plan):
        self._invoke(self._client, {"order": job})

    def _write_with_approval(self, job, plan):
        """It is sent only when it is repeated after the decision."""
        for _ in range(600):
            answer = self._invoke(self._client, {"order": job, "amount": LARGE}, 403)
            if answer.get("status") == "waiting_approval":
                self.owner.decide(answer["approval_id"], job)
            elif answer.get("code") != "CONFLICT":
                return
            time.sleep(0.2)
        raise AssertionError(f"{job} never got past its approval: {answer}")

    def _spend_the_allowance(self, job, plan):
        """Six writes and two model calls race for what is left of it."""
        with ThreadPoolExecutor(8) as pool:
            asked = [pool.submit(self._chat, self._thrifty, f"{job}-ask-{one}") for one in range(2)]
            orders = ({"order": f"thrifty-{job}-{one}"} for one in range(6))
            answers = list(pool.map(lambda order: self._invoke(self._thrifty, order, 402, 429), orders))
        refused = [one.result() for one in asked].count(402)
        refused += [answer.get("code") for answer in answers].count("BUDGET_EXCEEDED")
        self.deeds["be refused by the allowance"] += refused
        self.owner.is_asked_for_money |= bool(refused)

    def _invoke(self, client, arguments, *refusals):
        body = {"arguments": arguments}
        answer = client.ask("POST", "/tools/refund/invoke", body, key=arguments["order"], also=refusals)
        self._note(answer.get("run_id") or answer["details"]["run_id"], answer.get("status") == "succeeded")
        return answer

    def _write_over_mcp(self, job, plan):
        call = {"name": "refund", "arguments": {"order": job}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        response = self._client.send("POST", "/mcp", message, key=job)
        assert response.status_code in (200, 503), response.text
        if (result := response.json().get("result")) and not result.get("isError"):
            self._note(result["_meta"]["soit/run_id"], has_succeeded=True)

    def _write_locally(self, job, plan):
        """It has the write authorised, makes it, and usually reports it."""
        order = {"order": job, **({"amount": LARGE} if plan.random() < 0.3 else {})}

        def authorise():
            body = {"tool": "refund", "arguments": order, "report_within_seconds": 3600}
            return self._client.ask("POST", "/tool-calls/authorize?wait=3", body, key=job, also=[403])

        while (answer := authorise()).get("status") == "waiting_approval" or answer.get("code") == "CONFLICT":
            if "approval_id" in answer:
                self.owner.decide(answer["approval_id"], job)
            time.sleep(0.2)
        if answer.get("status") == "authorized":
            key = self._client.ask("GET", f"/tool-calls/{answer['tool_call_id']}")["idempotency_key"]
            self._world.note_write(order, key)
            if plan.random() < self._world.REPORTED:
                self._client.ask(
                    "POST", f"/tool-calls/{answer['tool_call_id']}/report", {"status": "succeeded"}
                )
                self.deeds["report a write"] += 1
            # A program that crashed here would ask again.
            if authorise().get("status") == "authorized":
                self._world.note_write(order, key)

    def _run_an_outside_agent(self, job, plan):
        """It sends no idempotency key, and runs whatever calls it is given."""
        messages = [{"role": "user", "content": f"{job}.outside"}]
        body = {
            "model": "fast",
            "messages": messages,
            "tools": [{"type": "function", "function": {"name": "refund"}}],
        }
        while True:
            response = self._chat_through_approvals(body, job)
            if response.status_code in (400, 409, 429, 503):
                time.sleep(0.2)
                continue
            messages.append(message := response.raise_for_status().json()["choices"][0]["message"])
            if not message.get("tool_calls"):
                return
            for call in message["tool_calls"]:
                listed = self._client.ask("GET", f"/tool-calls?thread_id={job}&call_id={call['id']}")[
                    "results"
                ]
                self._world.note_write(
                    json.loads(call["function"]["arguments"]), listed[0]["idempotency_key"]
                )
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Refunded."})
                self.deeds["run a model's call"] += 1

    def _chat_through_approvals(self, body, job):
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(self._client.send, "POST", "/v1/chat/completions", body, thread=job)
            while not wait([answer], timeout=1).done:
                for approval in self._client.all("/approvals?status=pending"):
                    if (order := approval["arguments"]["order"]).startswith(f"{job}."):
                        self.owner.decide(approval["id"], order)
        return answer.result()

    def _ask_a_model(self, job, plan):
        self._chat(self._client, job, stream=plan.random() < 0.5)

    def _chat(self, client, job, *, stream=False):
        # It has more bytes than the model will report tokens, as a real request has.
        messages = [{"role": "user", "content": f"{job} " + "Hello. " * 20}]
        body = {"model": "fast", "messages": messages, "max_tokens": 50, "stream": stream}
        response = client.send("POST", "/v1/chat/completions", body, key=job)
        assert response.status_code in (200, 402, 409, 429, 503), response.text
        if response.status_code == 200:
            is_whole = "Done." in response.text and ("[DONE]" in response.text or not stream)
            self._note(response.headers["X-Soit-Run-Id"], is_whole)
        return response.status_code

    def _add_a_document(self, job, plan):
        file = f"{job}.md", sections(CHUNKS_OF_A_DOCUMENT, word=job)
        self.documents[job] = self._client.ask("POST", f"{BASE}/documents", files={"file": file})["id"]

    def _note(self, run, has_succeeded):
        self.started.append(run)
        if has_succeeded:
            self.succeeded.append(run)
