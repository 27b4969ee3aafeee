"""What an HTTP tool's templates read of `run` and `principal`, so that no model has to say who is asking."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from apps.core.data import expressions
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.models import Run
from apps.ledger.subjects.callees import reach_of
from apps.policy import callers
from apps.policy.callers import TEMPLATE_FIELDS
from apps.tools.models import Tool, name_in

END_USER = ("run", "end_user")

_TEMPLATED = ("url", "headers", "cookies", "query", "body")
_OPTIONAL_END_USER = re.compile(r"""\brun\s*(?:\.\s*\?\s*end_user\b|\[\s*\?\s*['"]end_user['"]\s*\])""")


def check(template: Any) -> None:
    """Raises `Invalid` for a field of `run` or `principal` that does not exist."""
    for place, source in expressions.expressions_in(template):
        for root, *rest in callers.paths_read(source):
            if rest[0] not in TEMPLATE_FIELDS[root] if rest else root == "run":
                known = ", ".join(f"{root}.{name}" for name in TEMPLATE_FIELDS[root])
                raise Invalid({place: f"Of {root}, a tool can read only {known}."})


def needs_end_user(tool: Tool) -> bool:
    return any(
        END_USER in callers.paths_read(_OPTIONAL_END_USER.sub("", source)) for source in _sources_of(tool)
    )


def require_end_user(tool: Tool, values: dict[str, Any]) -> None:
    if "end_user" not in values["run"] and needs_end_user(tool):
        message = (
            f"{tool.ref} acts for the run's end user, and this run has none, so nothing was sent. "
            "Whoever starts the run must give end_user. No argument can stand in for it."
        )
        raise SoitError(Code.VALIDATION_ERROR, message, {"field": "end_user"})


def require_same_in_retry(source: Run, retry: Run) -> None:
    """Refuses a retry that would finish one person's work in another's name, under the same keys."""
    if not (changed := callers.changed_by(retry, source)):
        return
    refs, _ = reach_of(retry)
    for tool in Tool.present().filter(name__in=list(map(name_in, refs))):
        if tool.ref in refs:
            callers.require_unread(changed, tool.ref, _sources_of(tool))


def names_in_query(spec: dict[str, Any]) -> set[str]:
    """The query's parameters that say who is asking."""
    query = spec.get("query")
    # The values are not decoded, since encoded braces are no template.
    pairs = (pair.partition("=") for pair in urlsplit(spec["url"]).query.split("&"))
    templates = [(unquote_plus(name), value) for name, _, value in pairs]
    templates += query.items() if isinstance(query, dict) else ()
    return {
        name
        for name, template in templates
        if any(callers.paths_read(source) for _, source in expressions.expressions_in(template))
    }


def _sources_of(tool: Tool) -> Iterator[str]:
    templates = [(tool.http or {}).get(part) for part in _TEMPLATED]
    return (source for _, source in expressions.expressions_in(templates))
