"""Serves the tool hooks of Claude Code and Codex, as `soit hook` or `python -m soit_client.hook`."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from soit_client import tasks, tool_calls
from soit_client.connection import DEFAULT_URL, Connection, Operation
from soit_client.errors import ApprovalPending

#: How long a call waits for approval. The hook's own `timeout` must be longer, or the call is let through.
APPROVAL_SECONDS = 300
#: The only exit status that stops a call.
_BLOCK = 2
_REPORTS = {"PostToolUse": ("succeeded", "tool_response"), "PostToolUseFailure": ("failed", "error")}


def serve(connect: Callable[[], Connection], approval_seconds: float = APPROVAL_SECONDS) -> int:
    """Reads one event from standard input, and returns the exit status. Any error stops the call."""
    try:
        event = json.load(sys.stdin.buffer)
        is_a_report = event["hook_event_name"] in _REPORTS
        if not (is_a_report or event["hook_event_name"] == "PreToolUse"):
            return 0
    except Exception:
        return _stop("SOIT could not read the hook's event, so the call was not made.")
    try:
        tasks.current.set(tasks.Task(event["session_id"]))
        connection = connect()
        connection.run(
            _report(connection, event) if is_a_report else _ask(connection, event, approval_seconds)
        )
    except ApprovalPending as error:
        return _stop(
            f"{error}\nOnce it is approved, make the same call again, with exactly the same arguments."
        )
    except Exception as error:
        if not is_a_report:
            return _stop(f"SOIT did not allow this call. {error}")
        print(f"SOIT was not told the call's outcome. {error}", file=sys.stderr)
    return 0


def _ask(connection: Connection, event: dict[str, Any], seconds: float) -> Operation[str]:
    given = event["tool_input"]
    body = {
        "tool": event["tool_name"],
        "arguments": given if isinstance(given, dict) else {"input": given},
        "call_id": event.get("tool_use_id") or "",
        # Its user may still decline the call, and no hook hears of that.
        "report_within_seconds": None,
    }
    return tool_calls.authorise(connection, body, key="", seconds=seconds)


def _report(connection: Connection, event: dict[str, Any]) -> Operation[None]:
    query = {"thread_id": event["session_id"], "call_id": event["tool_use_id"], "limit": 1}
    found = yield from connection.call(connection.build("GET", "tool-calls", params=query))
    status, field = _REPORTS[event["hook_event_name"]]
    for call in found["results"]:
        yield from tool_calls.report(connection, call["id"], status, event.get(field))


def _stop(reason: str) -> int:
    print(reason, file=sys.stderr)
    return _BLOCK


def _from_the_environment() -> Connection:
    url, key, workspace = (os.environ.get(f"SOIT_{name}", "") for name in ("URL", "API_KEY", "WORKSPACE"))
    return Connection(url or DEFAULT_URL, key, workspace)


if __name__ == "__main__":
    sys.exit(serve(_from_the_environment))
