"""The types that define a function tool. Packages import them from `soit_site.functions`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import httpx


@dataclass(frozen=True)
class Context:
    #: Reaches the host of the function's `url`, and nothing else. Only an async function can use it.
    client: httpx.AsyncClient
    #: The same for each attempt of one call.
    idempotency_key: str


class FunctionError(Exception):
    """The call did nothing, and trying it again would not help. The model reads the message."""


@dataclass(frozen=True)
class Function:
    description: str
    #: Takes the checked arguments and returns JSON. It may be async; if not, it runs in a thread.
    run: Callable[[dict[str, Any], Context], Any]
    input_schema: dict[str, Any] = field(default_factory=lambda: {"type": "object"})
    effect: Literal["read", "idempotent", "write"] = "write"
    #: For a function that makes requests: from the arguments, the URL that egress must clear first.
    url: Callable[[dict[str, Any]], str] | None = None
    #: Its results may hold a stranger's text. This is the default for the tools that use it.
    untrusted: bool = False
