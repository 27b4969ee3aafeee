"""Stand-ins for arguments' names that a provider refuses, such as `$filter`. Only the provider sees them."""

import hashlib
import json
import re
from typing import Any

from apps.core.data.documents import read_json
from apps.core.errors import Invalid

# Anthropic's rule, narrowed to what Gemini takes as well.
_LEGAL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.-]{0,63}")

#: For each tool that needs it, from a real name to its stand-in.
StandIns = dict[str, dict[str, str]]


def replace_in(request: dict[str, Any]) -> StandIns:
    """Renames refused arguments in the request's tools and earlier calls, in place. Returns the renames."""
    stand_ins: StandIns = {}
    for function in (tool["function"] for tool in request.get("tools", [])):
        schema = function["parameters"]
        if names := {name: _stand_in(name) for name in schema["properties"] if not _LEGAL.fullmatch(name)}:
            stand_ins[function["name"]] = names
            schema["properties"] = {
                names.get(name, name): rule for name, rule in schema["properties"].items()
            }
            schema["required"] = [names.get(name, name) for name in schema.get("required", [])]
    for call in (
        call["function"] for message in request["messages"] for call in message.get("tool_calls", [])
    ):
        call["arguments"] = _renamed(call["arguments"], stand_ins.get(call["name"], {}))
    return stand_ins


def restore_in(result: dict[str, Any], stand_ins: StandIns) -> None:
    for call in result["tool_calls"]:
        real = {stand_in: name for name, stand_in in stand_ins.get(call["name"], {}).items()}
        call["arguments"] = _renamed(call["arguments"], real)


def _stand_in(name: str) -> str:
    stem = re.sub("^(?=[0-9])|[^a-zA-Z0-9_]", "_", name)[:56]
    return f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _renamed(text: str, names: dict[str, str]) -> str:
    try:
        arguments = read_json(text) if names else None
    except Invalid:
        return text
    if not isinstance(arguments, dict):
        return text
    return json.dumps({names.get(name, name): value for name, value in arguments.items()})
