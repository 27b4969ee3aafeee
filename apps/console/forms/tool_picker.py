"""A searchable list of the workspace's tools, as checkboxes."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.html import format_html_join

from apps.core.data.text import clip
from apps.ledger.models import Effect
from apps.tools.models import MCP_PREFIX, McpServer, Tool

LONGEST_DESCRIPTION = 300
_EFFECTS: dict[str, str] = {
    Effect.READ: "Only reads",
    Effect.IDEMPOTENT: "Changes, safe to repeat",
    Effect.WRITE: "Changes things",
}
_ROW = (
    '<label data-effect="{}"><input type="checkbox" name="{}" value="{}"{}{}>'
    '<b>{}</b> <span class="badge">{}</span> <small>{}</small></label>'
)


@dataclass(frozen=True)
class Pickable:
    ref: str
    name: str
    effect: str
    description: str


def pickable_tools() -> list[Pickable]:
    """Each MCP server as a whole, with the strictest effect among its tools, and then each tool."""
    tools = list(Tool.objects.only("name", "kind", "effect", "description", "server_id").order_by("name"))
    effects = {(tool.server_id, tool.effect) for tool in tools}
    servers = [
        Pickable(
            f"{MCP_PREFIX}{server.name}:*",
            f"All of {server.name}",
            Effect.strictest(
                *[one for one in Effect.values if (server.id, one) in effects] or [Effect.WRITE]
            ),
            "Every tool of this MCP server, as pinned when the agent is published.",
        )
        for server in McpServer.objects.only("name").order_by("name")
    ]
    return [*servers, *(Pickable(tool.ref, tool.name, tool.effect, tool.description) for tool in tools)]


class ToolPicker(forms.CheckboxSelectMultiple):
    template_name = "console/tool_picker.html"

    def __init__(self, tools: list[Pickable]) -> None:
        super().__init__()
        self.tools = tools

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        chosen, disabled = set(value or ()), " disabled" if (attrs or {}).get("disabled") else ""
        # A template would take several times as long for thousands of rows.
        rows = (
            (
                *(tool.effect, name, tool.ref, " checked" if tool.ref in chosen else "", disabled),
                *(tool.name, _EFFECTS[tool.effect], clip(tool.description, LONGEST_DESCRIPTION)),
            )
            for tool in sorted(self.tools, key=lambda tool: tool.ref not in chosen)
        )
        return {"rows": format_html_join("", _ROW, rows)}
