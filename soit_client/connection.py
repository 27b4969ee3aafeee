"""Talks to the API.

Each operation is written once, as a generator of the requests to send and the seconds to pause. `run` carries
one out with a blocking client, and `run_async` with an asynchronous one.
"""

import asyncio
import json
import ssl
import time
from collections.abc import Generator, Mapping
from functools import cache
from typing import Any, TypeVar, cast

import httpx

from soit_client import tasks
from soit_client.errors import SoitError, Unreachable, error_in, not_soit

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:9200"

Operation = Generator[httpx.Request | float, httpx.Response | None, T]
Outcome = httpx.Response | SoitError | None

#: Longer than the API's longest `?wait=`.
_TIMEOUT = httpx.Timeout(150, connect=10)


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a call does."""
    return httpx.create_ssl_context()


class Connection:
    def __init__(self, url: str, token: str, workspace: str) -> None:
        self.url, self.token, self.workspace = url.strip().rstrip("/"), token.strip(), workspace
        try:
            base = httpx.URL(f"{self.url}/api/v1/")
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https"):
            raise SoitError("BAD_URL", f"{self.url!r} is not a URL such as {DEFAULT_URL}. Check SOIT_URL.")
        # A proxy from the environment is never used for this machine.
        self._options: dict[str, Any] = {
            "verify": base.scheme == "https" and _certificates(),
            "trust_env": base.host not in ("127.0.0.1", "localhost", "::1"),
        }
        self._http = httpx.Client(base_url=base, timeout=_TIMEOUT, **self._options)

    def close(self) -> None:
        self._http.close()

    def build(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> httpx.Request:
        given = {"Authorization": self.token and f"Bearer {self.token}", "X-Workspace": self.workspace}
        given |= {**tasks.current_headers(), **(headers or {})}
        if not all(value.isascii() and value.isprintable() for value in given.values()):
            message = "A key or a name has a character that does not belong. Enter it again."
            raise SoitError("BAD_HEADER", message)
        if body is not None:
            options["content"] = json.dumps(body).encode()
        sent = {name: value for name, value in given.items() if value}
        return self._http.build_request(method, path.lstrip("/"), headers=sent, **options)

    def send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        """Raises unless the reply is a success."""
        return self._checked(self.send_unchecked(request, stream=stream))

    def send_unchecked(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
            if not response.is_success:
                response.read()
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        return response

    def call(self, request: httpx.Request) -> Operation[Any]:
        """Sends one request, and returns the JSON of its reply."""
        response = yield request
        assert response is not None
        return self.json_of(response)

    def json_of(self, response: httpx.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise not_soit(response, self.url) from None

    def run(self, operation: Operation[T]) -> T:
        outcome: Outcome = None
        while not isinstance(step := _next(operation, outcome), StopIteration):
            outcome = None
            if not isinstance(step, httpx.Request):
                time.sleep(step)
                continue
            try:
                outcome = self.send(step)
            except SoitError as error:
                outcome = error
        return cast(T, step.value)

    async def run_async(self, operation: Operation[T]) -> T:
        outcome: Outcome = None
        # A client of its own, since one belongs to the event loop that first used it.
        async with httpx.AsyncClient(**self._options) as http:
            while not isinstance(step := _next(operation, outcome), StopIteration):
                outcome = None
                if not isinstance(step, httpx.Request):
                    await asyncio.sleep(step)
                    continue
                try:
                    outcome = self._checked(await http.send(step))
                except httpx.HTTPError as error:
                    outcome = self._unreachable(error)
                except SoitError as error:
                    outcome = error
        return cast(T, step.value)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if not response.is_success:
            raise error_in(response, self.url)
        return response

    def _unreachable(self, error: httpx.HTTPError) -> Unreachable:
        message = f"{self.url} did not answer ({error}). Start it with `soit serve`, or set SOIT_URL."
        return Unreachable("UNREACHABLE", message)


def _next(operation: Operation[Any], outcome: Outcome) -> httpx.Request | float | StopIteration:
    """Gives the operation the outcome of its last step, and returns its next step, or its end."""
    try:
        return operation.throw(outcome) if isinstance(outcome, SoitError) else operation.send(outcome)
    except StopIteration as end:
        return end
