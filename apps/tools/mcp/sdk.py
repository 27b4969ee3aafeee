"""Lazy access to the MCP SDK's header and discovery helpers, which take over a second to import."""

import asyncio
from importlib import import_module
from typing import Any

_NAMES = ("mcp.shared.inbound", "mcp.client.auth.utils")
_loaded: list[Any] = []


async def load() -> None:
    if not _loaded:
        _loaded[:] = await asyncio.to_thread(lambda: list(map(import_module, _NAMES)))


def headers() -> Any:
    return import_module(_NAMES[0])


def discovery() -> Any:
    return import_module(_NAMES[1])
