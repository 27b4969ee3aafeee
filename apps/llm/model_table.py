"""Each model's capabilities and prices, read from LiteLLM's data file without importing LiteLLM."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache, lru_cache
from importlib.metadata import distribution
from typing import Any

Row = Mapping[str, Any]

#: From the least reasoning to the most.
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_FILE = "litellm/model_prices_and_context_window_backup.json"
_BETAS_FILE = "litellm/anthropic_beta_headers_config.json"
#: A model has these levels only if its row says so. It has the other levels unless its row denies them.
_RARE_EFFORTS = ("xhigh", "max")
_MODEL_KINDS = {"responses": "chat"}


@dataclass(frozen=True, eq=False)
class Listing:
    """One model's entry in the table. An unlisted model has only the facts that its name's family implies."""

    #: The model's own row, with the prices. Empty if the model is not listed.
    row: Row
    #: The row, completed from the table's rules for families of names.
    facts: Row
    #: The names of the family rules that match the model.
    families: frozenset[str]

    @property
    def maker(self) -> str | None:
        return self.row.get("litellm_provider")

    @property
    def max_output_tokens(self) -> int | None:
        return self.facts.get("max_output_tokens")

    @property
    def context_tokens(self) -> int | None:
        return self.row.get("max_input_tokens")

    @property
    def shutdown_date(self) -> date | None:
        return date.fromisoformat(self.row["deprecation_date"]) if "deprecation_date" in self.row else None

    @property
    def successor(self) -> str | None:
        return self.row.get("successor_model", "").rpartition("/")[2] or None

    @property
    def has_chat_route(self) -> bool:
        if self.row.get("mode") != "responses":
            return True
        return "/v1/chat/completions" in self.row.get("supported_endpoints", ())

    def supports(self, feature: str) -> bool | None:
        """Whether the model supports the feature, or None if the table does not say."""
        return self.facts.get(f"supports_{feature}")

    def lacks(self, feature: str) -> bool:
        """Whether the model is listed, but without this feature.

        Use it only for a feature that the table states for every model that has it.
        """
        return bool(self.row) and not self.supports(feature)

    def reasons_at(self, effort: str | None) -> bool:
        """Whether the model is known to reason at this effort. None means its default effort."""
        effort = effort or self.facts.get("default_reasoning_effort")
        return bool(self.supports("reasoning")) and effort != "none"

    def nearest_effort(self, effort: str) -> str | None:
        """The model's closest supported reasoning effort, or None if it does not reason."""
        if self.lacks("reasoning"):
            return None
        if not self.row or effort not in EFFORTS:
            return effort
        levels = self.facts.get("reasoning_effort_levels") or [
            level for level in EFFORTS if self._has_effort(level)
        ]
        place = EFFORTS.index(effort)
        # Of two that are equally near, the higher one: asking for a little reasoning should not give none.
        return str(min(levels, key=lambda level: (abs(EFFORTS.index(level) - place), -EFFORTS.index(level))))

    def _has_effort(self, level: str) -> bool:
        stated = self.supports(f"{level}_reasoning_effort")
        return level not in _RARE_EFFORTS if stated is None else stated


@dataclass(frozen=True)
class _Table:
    rows: Mapping[str, Row]
    aliases: Mapping[str, str]
    rules: list[Row]


@lru_cache(maxsize=4096)
def find(
    name: str, kind: str, *, keys: tuple[str, ...], sellers: frozenset[str], makers: frozenset[str]
) -> Listing:
    """Looks a model up in the table, under the first of `keys` that one of `sellers` lists.

    Both `sellers` and `makers` are the table's names for providers. Only the rows of `makers` are read.
    """
    table, row = _table(makers), {}
    for key in keys:
        found = table.rows.get(table.aliases.get(key, key), {})
        mode = found.get("mode", "")
        if _MODEL_KINDS.get(mode, mode) == kind and found["litellm_provider"] in sellers:
            row = dict(found)
            break
    rules = [
        rule
        for rule in table.rules
        if re.search(rule["pattern"], name, re.IGNORECASE)
        and (not row or row["litellm_provider"] in rule.get("fill_missing_for_providers", ()))
    ]
    implied = {fact: value for rule in rules for fact, value in rule["model_info"].items()}
    # A reseller's row often leaves its capabilities to the maker's own.
    original = table.rows.get(name.rpartition("/")[2].partition("@")[0], {}) if row else {}
    return Listing(row, {**implied, **original, **row}, frozenset(rule["name"] for rule in rules))


def betas_at(host: str) -> Mapping[str, str | None]:
    """For each of Anthropic's betas, the name under which a host such as `bedrock` has it."""
    return _betas()[host]


@cache
def _betas() -> Mapping[str, Mapping[str, str | None]]:
    return dict(json.loads(distribution("litellm").locate_file(_BETAS_FILE).read_text()))


@cache
def source() -> str:
    return f"litellm {distribution('litellm').version}"


@cache
def _table(makers: frozenset[str]) -> _Table:
    entries = json.loads(distribution("litellm").locate_file(_FILE).read_text(), parse_float=Decimal)
    return _Table(
        rows={name: row for name, row in entries.items() if row.get("litellm_provider") in makers},
        aliases={name: row["alias_of"] for name, row in entries.items() if "alias_of" in row},
        rules=entries["fallback_generalizations"]["rules"],
    )
