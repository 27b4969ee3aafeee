"""Carries rate limits and budgets."""

from typing import Any

from soit_site.litellm_import import names, prices
from soit_site.litellm_import.files import Configuration
from soit_site.litellm_import.models import Model
from soit_site.litellm_import.tree import Setting, first_of
from soit_site.litellm_import.values import Values

#: By LiteLLM's name: SOIT's, and its largest value.
_SIZES = {
    "rpm": ("per_minute", 1_000_000),
    "tpm": ("tokens_per_minute", 10**12),
    "max_parallel_requests": ("at_once", 1_000_000),
}
_PERIODS = {
    **dict.fromkeys(["1d", "24h", "daily"], "day"),
    **dict.fromkeys(["7d", "1w", "weekly"], "week"),
    **dict.fromkeys(["30d", "1mo", "monthly"], "month"),
}


def limits(values: Values, configuration: Configuration, models: list[Model]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    taken: set[str] = set()
    router, general = configuration.section("router_settings"), configuration.section("general_settings")
    for model in models:
        # The models that were made from a wildcard count with it.
        sharing = [one.name for one in models if one.members is model.members]
        if sharing[0] == model.name and (sizes := _sizes(values, model, router)):
            found.append({"name": names.claim(model.name, taken), "models": sharing, **sizes})
    for name, per in (("global_max_parallel_requests", "workspace"), ("max_parallel_requests", "key")):
        if size := values.count(general[name]):
            limit = {"models": ["*"], "per": per, "at_once": min(size, 1_000_000)}
            found.append({"name": names.claim(f"{per}-at-once", taken), **limit})
    return found


def _sizes(values: Values, model: Model, router: Setting) -> dict[str, int]:
    sizes = {}
    for name, (field, most) in _SIZES.items():
        settings = [
            first_of(one.parameters.anywhere(name), router[f"default_{name}"]) for one in model.members
        ]
        counts = [count for setting in settings if (count := values.count(setting))]
        if len(counts) == len(settings) and sum(counts) <= most:
            sizes[field] = sum(counts)
            continue
        reason = (
            "it is larger than SOIT allows" if len(counts) == len(settings) else "not all of its pool has one"
        )
        for setting in filter(None, settings):
            setting.refuse(f"It sets no limit, since {reason}.")
    return sizes


def budgets(values: Values, general: Setting) -> list[dict[str, str]]:
    found = []
    for name, amount, duration, scope in (
        ("workspace", "max_budget", "budget_duration", {}),
        ("each-member", "max_internal_user_budget", "internal_user_budget_duration", {"per": "member"}),
    ):
        if budget := _budget(values, general[amount], general[duration]):
            found.append({"name": name, **budget, **scope})
    return found


def _budget(values: Values, amount: Setting, duration: Setting) -> dict[str, str] | None:
    duration.excuse = "It has no budget that is carried."
    if (dollars := prices.amount(values, amount)) is None:
        return None
    if dollars == "0":
        amount.refuse("In SOIT a budget of 0 would stop every call. Add one if you mean that.")
        return None
    period = _PERIODS.get(values.text(duration) or "") if duration else "total"
    if period is None:
        for setting in (amount, duration):
            setting.refuse("A budget is for a day, a week, a month or all time. Add one with the nearest.")
        return None
    if duration:
        duration.note(f"The budget starts again with each calendar {period}, in UTC.")
    amount.note("The budget starts at nothing spent, whatever LiteLLM has counted.")
    return {"amount": dollars, "period": period}
