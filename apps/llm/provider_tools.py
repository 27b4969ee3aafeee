"""Tools that a provider runs itself. No gate sees their calls, so a model must list and price each."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from apps.core.errors import Code, SoitError
from apps.ledger.charges import Charge
from apps.llm.request_fields import Object, objects_in, untranslatable
from apps.llm.response_fields import object_of, objects_of, text_of

if TYPE_CHECKING:
    from apps.llm.models import Model

#: What one use may add to the prompt, for a call's worst case.
TOKENS_PER_USE = 20_000
#: The fields below which a request may declare tools.
_NESTING_FIELDS = ("tools", "input", "messages", "content", "soit", "earlier")
_RESOURCE_FIELDS = ("container", "environment", "input_image_mask")


@dataclass(frozen=True)
class Offer:
    """A provider-run tool that a request offers to the model."""

    place: str
    kind: str
    #: None if it is a field at the top of the request, such as `web_search_options`.
    tool: Object | None = None

    @property
    def label(self) -> str:
        return self.place if self.tool is None else self.kind


def declared_in(holder: Object, turns: str = "", place: str = "") -> Iterator[tuple[str, Object]]:
    """Yields each declared tool with its path, including nested tools and those added mid-conversation."""
    for where, tool in objects_in(holder, "tools", place) if "tools" in holder else ():
        yield where, tool
        if _may_declare(tool, ""):
            yield from declared_in(tool, "", where)
    for index, turn in enumerate(objects_of(holder.get(turns))):
        # `mcp_list_tools` declares nothing: it is an earlier answer's listing of a server's tools.
        if _may_declare(turn, "content") and turn.get("type") != "mcp_list_tools":
            yield from declared_in(turn, "content", f"{place or turns}[{index}]")
    if "tool" in holder and (definition := _defined_in(holder)):
        yield f"{place}.tool.definition", definition


def _may_declare(holder: Object, turns: str) -> bool:
    return "tools" in holder or "tool" in holder or isinstance(holder.get(turns), list)


def _defined_in(block: Object) -> Object:
    """The tool that one of Anthropic's `tool_addition` blocks defines."""
    return object_of(object_of(block.get("tool")).get("definition"))


def stored_resource_places(request: Object) -> Iterator[str]:
    """The places of tools that name a container or a file at the provider."""
    for place, tool in declared_in(request, "input"):
        if tool.keys().isdisjoint(_RESOURCE_FIELDS):
            continue
        parts = [object_of(tool.get(name)) for name in _RESOURCE_FIELDS]
        is_named = any(part.get(name) for part in parts for name in ("container_id", "file_id", "file_ids"))
        if is_named or text_of(tool.get("container")):
            yield place


def find(model: "Model", kind: str) -> Object | None:
    return next((one for one in model.provider_tools if f"{kind}_".startswith(f"{one['type']}_")), None)


def listed_among(model: "Model", offers: Iterable[Offer]) -> list[Object]:
    return [found for offer in offers if (found := find(model, offer.kind))]


def refusal_of(model: "Model", offer: Offer) -> SoitError:
    """The error for a tool that `tool_choice` demands but that cannot be sent."""
    if find(model, offer.kind):
        return untranslatable(offer.place, offer.kind)
    message = (
        f"tool_choice demands {offer.kind[:64]!r}, which the provider would run itself, and the model "
        f"{model.name} does not list it. An owner can add it to the model's provider_tools, with its price."
    )
    return SoitError(Code.NOT_IN_ALLOWLIST, message, {"field": offer.place})


def demanded_among(offers: Collection[Offer], request: Object) -> Offer | None:
    """One of `offers`, if the request's `tool_choice` cannot be met without them. Otherwise None."""
    choice = object_of(request.get("tool_choice"))
    allowed = object_of(choice.get("allowed_tools")) or choice
    if {"required", "any"} & {
        text_of(one) for one in (request.get("tool_choice"), choice.get("type"), allowed.get("mode"))
    }:
        choices = objects_of(allowed.get("tools")) or _all_tools(request)
        named = [next((offer for offer in offers if _names(one, offer)), None) for one in choices]
        return named[0] if named and all(named) else None
    return next((offer for offer in offers if _names(choice, offer)), None)


def _all_tools(request: Object) -> list[Object]:
    declared = declared_in(request, "input" if "input" in request else "messages")
    return [tool for _, tool in declared if "tools" not in tool]


def _names(choice: Object, offer: Offer) -> bool:
    kind = text_of(choice.get("type"))
    if kind == "tool":
        return choice.get("name") == object_of(offer.tool).get("name")
    # One may be a dated or a preview version of the other.
    return bool(kind) and (f"{kind}_".startswith(f"{offer.kind}_") or f"{offer.kind}_".startswith(f"{kind}_"))


def without(offers: Collection[Offer], request: Object) -> Object:
    """A copy of the request without the tools in `offers`."""
    switches = {offer.place for offer in offers if offer.tool is None}
    kept = _without({id(offer.tool) for offer in offers if offer.tool}, request)
    kept = {name: value for name, value in kept.items() if name not in switches}
    if any(offer.kind.startswith("tool_search") for offer in offers):
        # With tool search removed, nothing would load deferred tools.
        for _, tool in declared_in(kept):
            tool.pop("defer_loading", None)
    choice = kept["tool_choice"] = copy.deepcopy(kept.get("tool_choice"))
    allowed = object_of(object_of(choice).get("allowed_tools")) or object_of(choice)
    if "tools" in allowed:
        allowed["tools"] = [
            one for one in objects_of(allowed["tools"]) if not any(_names(one, offer) for offer in offers)
        ]
        kept["tool_choice"] = choice if allowed["tools"] else "none"
    if not kept.get("tools"):
        kept.pop("tools", None)
    for name in (
        ("tool_choice", "parallel_tool_calls") if _all_tools(request) and not _all_tools(kept) else ()
    ):
        kept.pop(name, None)
    return {name: value for name, value in kept.items() if name != "tool_choice" or value is not None}


def _without(tool_ids: set[int], value: Any) -> Any:
    if isinstance(value, list):
        kept = (one for one in value if not {id(one), id(_defined_in(object_of(one)))} & tool_ids)
        pairs = ((one, _without(tool_ids, one)) for one in kept)
        return [after for before, after in pairs if not _was_emptied(object_of(before), object_of(after))]
    if not isinstance(value, dict):
        return value
    return {name: _without(tool_ids, one) if name in _NESTING_FIELDS else one for name, one in value.items()}


def _was_emptied(before: Object, after: Object) -> bool:
    """Whether removing tools emptied this message or group.

    A tool search's result never counts, since it must stay to answer its call.
    """
    return "call_id" not in before and any(
        before.get(name) and not after[name] for name in ("content", "tools")
    )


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
