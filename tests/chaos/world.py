"""The upstreams: a model that makes up each job's writes, and a shop that counts them."""

import random
import threading
import time

from tests.chaos.workspace import LARGE
from tests.support.knowledge import embeds
from tests.support.openai import calls, says, whole
from tests.support.upstream import DROP, Answer

TOOL_TIMEOUT_SECONDS = 3


class World:
    #: The share of local writes whose outcome is reported.
    REPORTED = 0.8

    def __init__(self, seed, on_write):
        self._seed, self._on_write = seed, on_write
        self._luck = random.Random(f"{seed} world")
        self._failed_once = set()
        #: The order and the idempotency key of each write that took effect.
        self.effects = []
        #: The orders among them that needed approval.
        self.large = []

    def think(self, request):
        """Asked the same thing again, it answers the same, as it must for a repeat to show as one."""
        time.sleep(self._luck.uniform(0, 0.15))
        if request.path.endswith("/embeddings"):
            return self._embed(request)
        if "tools" not in request.json:
            return says("Done.") if request.json.get("stream") else whole("Done.")
        messages = request.json["messages"]
        job = next(message["content"] for message in messages if message["role"] == "user")
        turn = sum(message["role"] == "assistant" for message in messages)
        plan = random.Random(f"{self._seed} {job} {turn}")
        if turn and plan.random() < 0.05 and (job, turn) not in self._failed_once:
            self._failed_once.add((job, turn))
            return Answer({"error": {"message": "Not this time."}}, 400)
        if turn == 2 or (turn == 1 and plan.random() < 0.6):
            return says("Done.")
        made = [("refund", {"order": f"{job}-{turn}-{number}"}) for number in range(plan.choice([1, 3, 5]))]
        if plan.random() < 0.1:
            made[0][1]["amount"] = LARGE
        if "." not in job and plan.random() < 0.15:
            made.append(("support", {"input": f"{job}.{turn}"}))
        return calls(*made)

    def _embed(self, request):
        """It refuses some documents once, so that they are retried."""
        first, *others = request.json["input"]
        if (
            others
            and random.Random(f"{self._seed} {first}").random() < 0.2
            and first not in self._failed_once
        ):
            self._failed_once.add(first)
            return Answer({"error": {"message": "Not this time."}}, 400)
        return embeds(request)

    def take_effect(self, request):
        amount = request.body and request.json.get("amount")
        self.note_write(
            {"order": request.path.split("/")[2], "amount": amount}, request.headers["Idempotency-Key"]
        )

    def note_write(self, arguments, key):
        self.effects.append((arguments["order"], key))
        if arguments.get("amount") == LARGE:
            self.large.append(arguments["order"])

    def refund(self, request):
        key, luck = request.headers["Idempotency-Key"], self._luck.random()
        if luck < 0.02:
            return Answer(status=503) if luck < 0.01 else DROP
        self.take_effect(request)
        # In a thread, so that the answer reaches a stalled process while it is stalled.
        threading.Thread(target=self._on_write, args=[key]).start()
        time.sleep(TOOL_TIMEOUT_SECONDS + 0.5 if luck > 0.995 else self._luck.uniform(0.02, 0.2))
        return DROP if 0.98 < luck < 0.99 else Answer({"refunded": True})

    def has_seen(self, order):
        return any(order == seen for seen, _ in list(self.effects))
