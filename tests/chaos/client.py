"""A client that keeps trying, at any of a fleet's web processes."""

import random
import time
from contextlib import suppress

import httpx

from tests.support.api import Api


class Client:
    def __init__(self, fleet, token):
        self._doors = [(web, Api(web.url, token)) for web in fleet.of("serve")]

    def send(self, method, path, body=None, *, key=None, thread=None, **options):
        """Repeats a request that got no answer or a 503, as a client with an idempotency key may.

        The path is under /api/v1, unless it is the gateway's. There, a 503 that names a run is its outcome.
        """
        is_gateway = path.startswith(("/v1/", "/mcp"))
        headers = {"Idempotency-Key": key} if key else {}
        headers |= {"X-Soit-Thread": thread} if thread else {}
        headers |= {} if body is None else {"Content-Type": "application/json"}
        for _ in range(600):
            web, api = random.choice(self._doors)
            with suppress(httpx.TransportError):
                if not web.is_stalled:
                    url = web.url + path if is_gateway else path
                    response = api.send(method, url, body, headers=headers, **options)
                    if response.status_code != 503 or (is_gateway and "X-Soit-Run-Id" in response.headers):
                        return response
            time.sleep(0.2)
        raise AssertionError(f"{method} {path} was never answered.")

    def ask(self, method, path, body=None, *, also=(), **options):
        """Returns the answer's JSON. `also` is the statuses to accept besides success and 409."""
        response = self.send(method, path, body, **options)
        assert response.status_code in (200, 202, 409, *also), response.text
        return response.json()

    def all(self, path):
        found, before = [], ""
        while page := self.ask("GET", f"{path}&limit=200{before}")["results"]:
            found += page
            before = f"&before={page[-1]['id']}"
        return found
