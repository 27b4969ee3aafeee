"""What the gates decide about a call that passes them, and the errors that say it no longer holds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from apps.approvals.requests import ApprovalRequest
from apps.core.errors import SoitError
from apps.egress import guard
from apps.ledger.actions.questions import Answered
from apps.ledger.commit.checks import CheckFailed
from apps.ledger.journal.verdicts import Admission
from apps.policy import budgets, rules, safety
from apps.policy.models import Limit
from apps.policy.past import Past
from apps.policy.snapshot import Policy
from apps.ports.targets import Target, Token, TokenContext
from apps.secrets.resolver import ResolvedSecrets
from apps.tenancy.models import Workspace


class Outdated(CheckFailed):
    """Something that the gates relied on changed while they ran, so they must run again."""


class HistoryChanged(Outdated):
    """The conversation has admitted another call since the rules read its `history`."""


@dataclass(frozen=True)
class HistoryCheck:
    """Keeps the verdict on a call whose rules read `history` true until the call is admitted."""

    policy: Policy
    facts: rules.Facts
    verdict: rules.Verdict

    def require_current(self) -> None:
        """Call it in the admission's transaction."""
        if not self.facts.past.lock_if_current(self.policy.reads_history_for):
            raise HistoryChanged

    def judged_again(self, past: Past) -> "HistoryCheck":
        """Raises `Outdated` if the verdict changes, since the later gates depend on it."""
        facts = replace(self.facts, past=past)
        with suppress(SoitError):
            if rules.judge(self.policy.rules, facts) == self.verdict:
                return replace(self, facts=facts)
        raise Outdated


@dataclass(frozen=True)
class Clearance:
    """What the gates decided about a call that passed them, and all that is needed to send it."""

    target: Target
    #: As they are to be sent.
    arguments: Any
    findings: Sequence[dict[str, Any]]
    inspector: safety.Inspector
    #: None for a call that makes no request.
    route: guard.Route | None
    secrets: ResolvedSecrets
    #: None if no rule wants an approval.
    ask: ApprovalRequest | None
    limits: Sequence[Limit]
    budgets: Sequence[budgets.Claim]
    admission: Admission
    #: The workspace as it was read for these gates.
    workspace: Workspace
    token_context: TokenContext
    #: The part of the worst case that the call could do without, sized by what the budgets had left.
    surplus: Decimal = Decimal(0)
    #: The call has a later fallback that its caller may use, and that is not held.
    has_fallback: bool = False
    #: None unless its rules read `history`.
    history: HistoryCheck | None = None
    token: Token | None = None
    answered: Answered | None = None

    @property
    def revision(self) -> int:
        return self.workspace.policy_revision
