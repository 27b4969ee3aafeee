"""Who makes a call, as rules and the classifier are told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.ledger.models import KINDS, Run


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
