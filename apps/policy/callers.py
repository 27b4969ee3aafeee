"""Who makes a call, as rules, templates and the classifier are told."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data.expressions import Path, paths_in
from apps.core.errors import Code, SoitError
from apps.ledger.labels import is_erased_form
from apps.ledger.models import KINDS, Run

TEMPLATE_FIELDS = {"run": ("end_user",), "principal": ("id", "email", "groups")}


def template_values(run: Run) -> dict[str, Any]:
    """Who a run acts for. These are fixed when it is created, so what an approver saw is what is sent.

    A missing end user is left out, so that no template can read it as empty text.
    """
    is_known = run.end_user.strip() and not is_erased_form(run.end_user)
    return {
        "run": {"end_user": run.end_user} if is_known else {},
        "principal": {"id": run.principal_id, "email": run.principal, "groups": list(run.groups)},
    }


def paths_read(source: str) -> tuple[Path, ...]:
    """What an expression reads of `run` and `principal`."""
    # In `args.runs.map(run, run.id)`, the name is the macro's own.
    roots = tuple(
        root for root in TEMPLATE_FIELDS if root in source and not re.search(rf"\(\s*{root}\s*,", source)
    )
    return paths_in(source, roots) if roots else ()


def changed_by(retry: Run, source: Run) -> set[str]:
    """Which of `run` and `principal` would name someone else in the retry."""
    then, now = template_values(source)["run"], template_values(retry)["run"]
    changed = {"run"} if then and then != now else set()
    return changed | ({"principal"} if source.principal_id != retry.principal_id else set())


def require_unread(changed: set[str], ref: str, sources: Iterable[str]) -> None:
    """Refuses a retry in which `ref`, with these expressions, would finish one person's work as another."""
    paths = [path for source in sources for path in paths_read(source) if path[0] in changed]
    if any(path[0] == "principal" for path in paths):
        raise SoitError(Code.CONFLICT, f"{ref} acts for whoever started the run. Only they can retry it.")
    if any(path[1:2] in ((), ("end_user",)) for path in paths):
        message = f"{ref} acts for the run's end user. Retry it with the same end_user, or start a new run."
        raise SoitError(Code.CONFLICT, message)


@dataclass(frozen=True)
class Caller:
    run: Run
    role: str
    groups: Sequence[str]
    #: The key's name, which outlasts its rotation.
    api_key: str

    def describe(self, *, untrusted: bool) -> dict[str, Any]:
        run = self.run
        return {
            "principal": {
                "id": run.principal_id,
                "email": run.principal,
                "role": str(self.role),
                "groups": list(self.groups),
                "api_key": self.api_key,
            },
            "run": {
                "id": run.id,
                "mode": str(run.mode),
                **{kind: run.name if run.mode == kind else "" for kind in KINDS},
                "version": run.version.number if run.version else 0,
                "untrusted": untrusted,
                **{name: getattr(run, name) for name in ("sandbox", "depth", "end_user", "metadata")},
            },
        }
