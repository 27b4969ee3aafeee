"""Who makes a call, as rules, templates and the classifier are told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
