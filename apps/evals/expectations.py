"""Validates and evaluates a case's expectations, which are CEL expressions. No I/O."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from apps.core.data.expressions import environment, why_invalid
from apps.core.data.text import map_text, storable

_TYPES = {"output": "DYN", "tools_called": "DYN", "calls": "DYN", "cost": "DYN", "steps": "INT"}
_BARE_NAME = re.compile(r"""['"]([^'":]+)['"]\s+in\s+tools_called\b|\.tool\s*[=!]=\s*['"]([^'":]+)['"]""")
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d]")


def problem_with(source: str) -> str | None:
    try:
        kind = str(_compiled(source).return_type())
    except RuntimeError as error:
        hint = "Use straight quotes." if _CURLY_QUOTE.search(source) else f"It can use {', '.join(_TYPES)}."
        return f"This is not valid CEL: {why_invalid(error)}. {hint}"
    if kind not in ("BOOL", "DYN"):
        return "It must be true or false, such as output.contains('30 days')."
    # A bare name never equals a ref, so a negated test would pass whatever the agent did.
    if bare := _BARE_NAME.search(source):
        name = (bare[1] or bare[2])[:64]
        return f"Tools are named by their refs, such as 'tool:http:{name}', and never {name!r}."
    return None


def holds(source: str, facts: Mapping[str, Any]) -> bool | None:
    """Returns whether the expectation is true of the facts, or None if it cannot be evaluated."""
    # CEL silently ends a string at a NUL. Pass only the variables used, so an odd value in another is
    # harmless.
    data = {name: map_text(value, storable) for name, value in facts.items() if name in source}
    try:
        result = _compiled(source).eval(data=data)
        return bool(result.value()) if str(result.type()) == "BOOL" else None
    except (TypeError, ValueError, RuntimeError, SystemError):
        return None


@lru_cache(maxsize=4096)
def _compiled(source: str) -> Any:
    return _environment().compile(source)


@cache
def _environment() -> Any:
    return environment(_TYPES)
