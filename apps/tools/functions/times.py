"""The built-in `time` function."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from apps.tools.functions.base import Context, Function, FunctionError


def _now(arguments: dict[str, Any], context: Context) -> dict[str, str]:
    name = arguments.get("timezone") or "UTC"
    try:
        now = datetime.now(ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        raise FunctionError("There is no such time zone. Give an IANA name, such as Europe/Berlin.") from None
    return {"time": now.isoformat(timespec="seconds"), "weekday": f"{now:%A}", "timezone": name}


TIME = Function(
    "Get the present date and time.",
    _now,
    {
        "type": "object",
        "properties": {
            "timezone": {"type": "string", "description": "Such as Europe/Berlin. The default is UTC."}
        },
    },
    effect="read",
)
