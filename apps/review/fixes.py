"""The changes that a finding can propose. Each is made by the service that an owner would use."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import digest
from apps.egress.services import EGRESS
from apps.ledger.models import Step
from apps.policy import backtests
from apps.policy.definitions import RULES
from apps.policy.models import Rule
from apps.policy.snapshot import load
from apps.tenancy.actors import Actor


class Fix(ABC):
    #: What accepting it does, as a sentence.
    description: str

    @property
    def rule(self) -> dict[str, Any] | None:
        """The rule that it adds, if it does."""
        return None

    @abstractmethod
    def make(self, actor: Actor, *, only_observes: bool) -> None: ...

    @abstractmethod
    def backtest(self, actor: Actor) -> backtests.Report:
        """Looks back further than the finding did, to catch what is used once a quarter."""


@dataclass
class AddRule(Fix):
    description: str
    definition: dict[str, Any]

    @classmethod
    def of(cls, description: str, *, named_for: str, tools: Sequence[str], **fields: str) -> "AddRule":
        ending = digest([named_for, tools, fields])[:6]
        name = f"{re.sub('[^A-Za-z0-9._-]+', '-', named_for)[:56]}-{ending}"
        return cls(description, {"name": name, "tools": list(tools), "description": description, **fields})

    @property
    def rule(self) -> dict[str, Any]:
        return self.definition

    def make(self, actor: Actor, *, only_observes: bool) -> None:
        self._saved(actor, Rule.Mode.OBSERVE if only_observes else Rule.Mode.ENFORCE)

    def backtest(self, actor: Actor) -> backtests.Report:
        rule, draft = backtests.preview_policy_change(actor, lambda: self._saved(actor, Rule.Mode.ENFORCE))
        return backtests.run_backtest(actor, backtests.with_only(draft, [rule]), backtests.MAX_DAYS)

    def _saved(self, actor: Actor, mode: Rule.Mode) -> Rule:
        # It may have been accepted earlier, to observe.
        earlier = Rule.lookup(self.definition["name"])
        return RULES.save(actor, {**self.definition, "mode": mode.value}, earlier, partial=True)[0]


@dataclass
class RemoveHost(Fix):
    description: str
    entry: str

    def make(self, actor: Actor, *, only_observes: bool) -> None:
        lists = EGRESS.describe()
        kept = {
            name: [one for one in lists[name] if one != self.entry] for name in ("allow", "allow_private")
        }
        EGRESS.replace(actor, {**lists, **kept})

    def backtest(self, actor: Actor) -> backtests.Report:
        _, draft = backtests.preview_policy_change(actor, lambda: self.make(actor, only_observes=False))
        return backtests.run_backtest(actor, backtests.with_only(draft, []), backtests.MAX_DAYS)


@dataclass
class Remove(Fix):
    """Removes a secret, a key or a grant."""

    description: str
    row: Any
    remove: Callable[[Actor], object]
    was_used_by: Callable[[Step], bool]

    def make(self, actor: Actor, *, only_observes: bool) -> None:
        self.remove(actor)

    def backtest(self, actor: Actor) -> backtests.Report:
        def refusal(step: Step) -> str:
            return f"It relied on {self.row}." if self.was_used_by(step) else ""

        draft = backtests.with_only({actor.workspace: load(actor.workspace)}, [])
        return backtests.run_backtest(actor, draft, backtests.MAX_DAYS, refusal)
