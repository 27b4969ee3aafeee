"""What an HTTP tool's templates read of `run` and `principal`, so that no model has to say who is asking."""

import re
from collections.abc import Iterator
from typing import Any

from apps.core.data import expressions
from apps.core.data.expressions import Path
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.models import Run
from apps.ledger.subjects.callees import with_callees
from apps.policy.callers import TEMPLATE_FIELDS, template_values
from apps.tools.models import Tool, name_in

END_USER = ("run", "end_user")

_TEMPLATED = ("url", "headers", "cookies", "query", "body")
_OPTIONAL_END_USER = re.compile(r"""\brun\s*(?:\.\s*\?\s*end_user\b|\[\s*\?\s*['"]end_user['"]\s*\])""")


def check(template: Any) -> None:
    """Raises `Invalid` for a field of `run` or `principal` that does not exist."""
    for place, source in expressions.expressions_in(template):
        for root, *rest in _paths_in(source):
            if rest[0] not in TEMPLATE_FIELDS[root] if rest else root == "run":
                known = ", ".join(f"{root}.{name}" for name in TEMPLATE_FIELDS[root])
                raise Invalid({place: f"Of {root}, a tool can read only {known}."})


def needs_end_user(tool: Tool) -> bool:
    return any(END_USER in _paths_in(_OPTIONAL_END_USER.sub("", source)) for source in _sources_of(tool))


def require_end_user(tool: Tool, values: dict[str, Any]) -> None:
    if "end_user" not in values["run"] and needs_end_user(tool):
        message = (
            f"{tool.ref} acts for the run's end user, and this run has none, so nothing was sent. "
            "Whoever starts the run must give end_user. No argument can stand in for it."
        )
        raise SoitError(Code.VALIDATION_ERROR, message, {"field": "end_user"})


def require_same_in_retry(source: Run, retry: Run) -> None:
    """Refuses a retry that would finish one person's work in another's name, under the same keys."""
    then, now = template_values(source), template_values(retry)
    changed = {"run"} if "end_user" in then["run"] and then["run"] != now["run"] else set()
    changed |= {"principal"} if source.principal_id != retry.principal_id else set()
    if not changed:
        return
    own = retry.version.allowlist if retry.version else [retry.name]
    refs, _ = with_callees(own, lambda callee: callee.published.allowlist if callee.published else [])
    for tool in Tool.present().filter(name__in=list(map(name_in, refs))):
        read = {path[0] for expression in _sources_of(tool) for path in _paths_in(expression)} & changed
        if read and tool.ref in refs:
            who, cure = (
                ("whoever started the run", "Only they can retry it.")
                if "principal" in read
                else ("the run's end user", "Retry it with the same end_user, or start a new run.")
            )
            raise SoitError(Code.CONFLICT, f"{tool.ref} acts for {who}. {cure}")


def _sources_of(tool: Tool) -> Iterator[str]:
    templates = [(tool.http or {}).get(part) for part in _TEMPLATED]
    return (source for _, source in expressions.expressions_in(templates))


def _paths_in(source: str) -> tuple[Path, ...]:
    # In `args.runs.map(run, run.id)`, the name is the macro's own.
    roots = tuple(
        root for root in TEMPLATE_FIELDS if root in source and not re.search(rf"\(\s*{root}\s*,", source)
    )
    return expressions.paths_in(source, roots) if roots else ()
