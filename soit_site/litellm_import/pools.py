"""Decides which deployments of one `model_name` can form a pool, and each one's weight."""

import math
from decimal import Decimal

from soit_site.litellm_import.deployments import Deployment
from soit_site.litellm_import.values import Values

MAX_DEPLOYMENTS, MAX_WEIGHT = 50, 1_000_000


def members(candidates: list[Deployment]) -> list[Deployment]:
    first, *others = candidates
    kept = [first]
    for one in others:
        if problem := _problem(first, one, len(kept)):
            one.entry.refuse(f"It cannot share a pool with {first.entry.path}. {problem}")
        else:
            kept.append(one)
    return kept


def _problem(first: Deployment, other: Deployment, size: int) -> str | None:
    if other.kind != first.kind:
        return "They are different kinds of model. If they are not, give both a model_info.mode."
    if first.kind == "image":
        return "An image is asked for once, so its model has one deployment."
    if ("*" in other.model) != ("*" in first.model):
        return "Only one of them has a * in its model."
    if first.kind == "embedding" and (other.base_model or other.model) != (first.base_model or first.model):
        return "Their vectors must agree. If they do, give both the same model_info.base_model."
    return f"A pool has up to {MAX_DEPLOYMENTS} deployments." if size >= MAX_DEPLOYMENTS else None


def weighted(values: Values, pool: list[Deployment]) -> list[Deployment]:
    """The pool's distinct deployments. Those of the lowest `order` share the calls, and the rest stand by."""
    orders = [values.number(one.parameters.anywhere("order")) for one in pool]
    ranks = [Decimal("Infinity") if order is None else order for order in orders]
    active = [one for one, rank in zip(pool, ranks, strict=True) if rank == min(ranks)]
    for one in pool:
        one.weight = 0
        one.parameters.anywhere("weight").excuse = "Its order makes it a standby, which has no weight."
    for one, weight in zip(active, _whole_numbers(_shares(values, active)), strict=True):
        one.weight = weight
        if not weight:
            one.entry.note(
                "Others in its pool have a weight, rpm or tpm and it has none, so it only stands by."
            )
    if len(set(ranks)) > 2:
        pool[0].entry.note("Its pool has several levels of order. All but the lowest become standbys.")
    return _distinct([one for _, one in sorted(zip(ranks, pool, strict=True), key=lambda pair: pair[0])])


def _shares(values: Values, pool: list[Deployment]) -> list[Decimal]:
    """As in LiteLLM: by the first of these that any deployment has."""
    for name in ("weight", "rpm", "tpm"):
        shares = [values.number(one.parameters.anywhere(name)) or Decimal(0) for one in pool]
        if any(shares):
            return shares
    return [Decimal(1)] * len(pool)


def _whole_numbers(shares: list[Decimal]) -> list[int]:
    most = MAX_WEIGHT // MAX_DEPLOYMENTS
    if max(shares) <= most and all(share == int(share) for share in shares):
        return [int(share) for share in shares]
    scaled = [int(share * 10**24) for share in shares]
    divisor = max(math.gcd(*scaled), -(-max(scaled) // most))
    return [-(-share // divisor) for share in scaled]


def _distinct(pool: list[Deployment]) -> list[Deployment]:
    kept: list[Deployment] = []
    for one in pool:
        same = next(
            (other for other in kept if (other.provider, other.model) == (one.provider, one.model)), None
        )
        if same is None:
            kept.append(one)
        else:
            same.weight += one.weight
            one.entry.note(
                f"It calls the same as {same.entry.path}, whose price and base_model stand for both."
            )
    return kept
