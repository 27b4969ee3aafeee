"""The helpdesk's MCP server, with one tool that searches its help articles."""

import re
from typing import Any

_ARTICLES = {
    "Damaged parcels": "Send a replacement at once. The customer may keep the damaged item.",
    "Correcting an invoice": "Cancel the invoice, and issue a new one with the right address.",
    "Resetting a password": "Send a reset link. It works for 30 minutes.",
}
_TOOL = {
    "name": "search_articles",
    "description": "Search the help articles.",
    "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    "annotations": {"readOnlyHint": True},
}


def answer(request: Any) -> dict[str, Any]:
    result: dict[str, Any]
    match request:
        case {"method": "server/discover"}:
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case {"method": "tools/list"}:
            result = {"tools": [_TOOL]}
        case {
            "method": "tools/call",
            "params": {"name": "search_articles", "arguments": {"query": str(query)}},
        }:
            stems = [word[:6] for word in re.findall(r"\w{5,}", query.lower())]
            found = [
                f"{title}: {text}"
                for title, text in _ARTICLES.items()
                if any(stem in title.lower() for stem in stems)
            ]
            result = {"content": [{"type": "text", "text": "\n".join(found) or "No article matches."}]}
        case _:
            error = {"code": -32601, "message": "There is no such method or tool."}
            return {
                "jsonrpc": "2.0",
                "id": request.get("id") if isinstance(request, dict) else None,
                "error": error,
            }
    return {"jsonrpc": "2.0", "id": request.get("id"), "result": {"resultType": "complete", **result}}
