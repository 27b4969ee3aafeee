"""Tools that a provider runs itself. No gate sees their calls, so a model must list and price each. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from apps.core.errors import Code, SoitError
from apps.ledger.charges import Charge
from apps.llm.leniently import object_of, objects_of, text_of
from apps.llm.models import Model
from apps.llm.protocols.strictly import Object, objects_in

#: What one use may add to the prompt, for a call's worst case.
TOKENS_PER_USE = 20_000


def declared_in(holder: Object, turns: str = "", place: str = "") -> Iterator[tuple[str, Object]]:
    """Every tool with its place. Some are inside others, or are added in the course of the conversation."""
    for where, tool in objects_in(holder, "tools", place):
        yield where, tool
        yield from declared_in(tool, "", where)
    for index, turn in enumerate(objects_of(holder.get(turns))):
        # That is a list of what a server has, from an earlier answer.
        if turn.get("type") != "mcp_list_tools":
            yield from declared_in(turn, "content", f"{place or turns}[{index}]")


def naming_stored_things(request: Object) -> Iterator[str]:
    """The places of tools that name a container or a file at the provider."""
    for place, tool in declared_in(request, "input"):
        parts = [object_of(tool.get(name)) for name in ("container", "environment", "input_image_mask")]
        is_named = any(part.get(name) for part in parts for name in ("container_id", "file_id", "file_ids"))
        if is_named or text_of(tool.get("container")):
            yield place


def find(model: Model, kind: str) -> Object | None:
    return next((one for one in model.provider_tools if f"{kind}_".startswith(f"{one['type']}_")), None)


def listed_among(model: Model, asked: Iterable[tuple[str, str]]) -> list[Object]:
    """Raises if any is not listed."""
    listed = []
    for place, kind in asked:
        if (found := find(model, kind)) is None:
            message = (
                f"The provider would run {kind[:64]!r} itself, and the model {model.name} does not list it. "
                "Leave it out, or an owner can add it to the model's provider_tools, with its price."
            )
            raise SoitError(Code.NOT_IN_ALLOWLIST, message, {"field": place})
        listed.append(found)
    return listed


def most_uses(listed: Iterable[Object]) -> Counter[str]:
    uses: Counter[str] = Counter()
    for tool in listed:
        uses[tool["type"]] += tool["max_uses"]
    return uses


def with_uses(charge: Charge, listed: Iterable[Object], uses: Counter[str]) -> Charge:
    prices: dict[str, Any] = {tool["type"]: tool["price"] for tool in listed}
    # An answer may name a tool more or less exactly than the model's list does.
    counted: Counter[str] = Counter()
    for name, number in (+uses).items():
        kind = name if name in prices else next((one for one in prices if one in name or name in one), None)
        if kind is not None:
            counted[kind] += number
    if not counted or charge.amount is None:
        return charge
    return replace(
        charge,
        amount=charge.amount + sum(Decimal(prices[kind]) * number for kind, number in counted.items()),
        quantities={**charge.quantities, "calls": counted.total()},
        price={**(charge.price or {}), **{f"{kind}_each": prices[kind] for kind in counted}},
    )
