"""How a definition refers to tools."""

import re
from collections.abc import Iterable
from typing import Any

from rest_framework import serializers

from apps.tenancy.definitions import Reference
from apps.tools.models import MCP_PREFIX, McpServer, Tool, name_in

_EVERY_TOOL_OF = re.compile(rf"{MCP_PREFIX}([\w.-]+):\*")


class ToolRef(Reference):
    """A tool's ref, name or id, read as its ref. `mcp_tool:SERVER:*` stands for all of a server's."""

    def __init__(self) -> None:
        super().__init__(Tool, max_length=210)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if isinstance(data, str) and (named := _EVERY_TOOL_OF.fullmatch(data.strip())):
            return f"{MCP_PREFIX}{Reference(McpServer).run_validation(named[1]).name}:*"
        return super().run_validation(data).ref

    def missing(self, name: str, known: list[str]) -> str:
        server = McpServer.lookup(name.split(":")[1]) if name.startswith(MCP_PREFIX) else None
        if server is not None and server.pinned_at is None:
            return f"The server {server} has no pinned tools yet. {server.last_error}".strip()
        return super().missing(name, [tool.ref for tool in Tool.present()] if ":" in name else known)


def expanded(ref: str) -> list[str]:
    if (named := _EVERY_TOOL_OF.fullmatch(ref)) is None:
        return [ref]
    return sorted(tool.ref for tool in Tool.objects.filter(server__name=named[1]))


def pins_of(allowlist: Iterable[str]) -> dict[str, str]:
    pinned = Tool.objects.filter(name__in=[name_in(ref) for ref in allowlist if ref.startswith(MCP_PREFIX)])
    return {tool.ref: tool.pin_digest for tool in pinned}
