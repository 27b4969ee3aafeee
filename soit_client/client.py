import os
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, Literal, Self, TypeVar, cast

import httpx

from soit_client import tasks
from soit_client.connection import DEFAULT_URL, Connection
from soit_client.functions import GovernedFunction
from soit_client.tasks import Task

Function = TypeVar("Function", bound=Callable[..., Any])


class Client:
    """One instance of SOIT, for blocking and asynchronous code alike.

    What is not given comes from `SOIT_URL`, `SOIT_API_KEY` and `SOIT_WORKSPACE`.
    """

    def __init__(self, url: str = "", api_key: str = "", *, workspace: str = "") -> None:
        self._connection = Connection(
            url or os.environ.get("SOIT_URL") or DEFAULT_URL,
            api_key or os.environ.get("SOIT_API_KEY", ""),
            workspace or os.environ.get("SOIT_WORKSPACE", ""),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def url(self) -> str:
        """The base URL for Anthropic's SDK."""
        return self._connection.url

    @property
    def openai_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def api_key(self) -> str:
        return self._connection.token

    @contextmanager
    def task(self, name: str = "", *, budget: str | Decimal | None = None) -> Iterator[Task]:
        """Puts the block's model calls and tool calls in one conversation, with at most `budget` dollars.

        A model's SDK must have been given `event_hooks`, or else the task's `headers`.
        """
        task = Task(name or str(uuid.uuid4()), None if budget is None else f"{Decimal(str(budget)):f}")
        token = tasks.current.set(task)
        try:
            yield task
        finally:
            tasks.current.reset(token)

    def tool(
        self,
        *,
        effect: Literal["read", "idempotent", "write"] = "write",
        name: str = "",
        ignore: Collection[str] = (),
        approval_seconds: float = 300,
        report_within_seconds: float = 600,
    ) -> Callable[[Function], Function]:
        """Puts a function under rules and approvals, as `tool:client:NAME`, and records its outcome.

        A call that is not permitted raises, and the function does not run. `ignore` names the parameters that
        are not sent, such as a framework's context.
        """

        def govern(function: Function) -> Function:
            governed = GovernedFunction(
                self._connection,
                function,
                name=name or function.__name__,
                effect=effect,
                ignored=ignore,
                approval_seconds=approval_seconds,
                report_within_seconds=report_within_seconds,
            )
            return cast(Function, governed.wrapper())

        return govern

    @property
    def event_hooks(self) -> dict[str, list[Callable[[Any], Any]]]:
        """For the HTTP client of a model's SDK. Each request then joins the task that it is made in."""
        return {"request": [self._join_task]}

    @property
    def async_event_hooks(self) -> dict[str, list[Callable[[Any], Any]]]:
        async def join_task(request: Any) -> None:
            self._join_task(request)

        return {"request": [join_task]}

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Calls a route under /api/v1, and returns its JSON. `options` are httpx's, such as `params`."""
        connection = self._connection
        return connection.run(connection.call(connection.build(method, path, body, **options)))

    async def request_async(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        connection = self._connection
        return await connection.run_async(connection.call(connection.build(method, path, body, **options)))

    def _join_task(self, request: Any) -> None:
        """Takes httpx's request or httpx2's, since SDKs use both."""
        if str(request.url).startswith(str(httpx.URL(f"{self.url}/"))):
            request.headers.update(tasks.current_headers())
