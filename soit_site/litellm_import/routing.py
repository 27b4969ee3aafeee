"""Carries aliases and fallbacks."""

from apps.llm.names import is_pattern
from soit_site.litellm_import import names
from soit_site.litellm_import.models import Model, Models
from soit_site.litellm_import.tree import Setting, first_of
from soit_site.litellm_import.values import Values

MAX_FALLBACKS = 5

_UNKNOWN = "It names no model that is carried."


def add_aliases(values: Values, models: Models, aliases: Setting) -> None:
    for alias, setting in aliases.as_mapping().items():
        target = setting["model"] if setting.fields else setting
        if not names.is_valid_alias(alias) or values.may_hold_credential(alias):
            setting.refuse("An alias is ASCII, with no space and one * at most.")
        elif (group := values.text(target)) is None or (model := models.find(group)) is None:
            target.refuse(_UNKNOWN)
        elif alias == group or alias in model.aliases:
            continue
        elif any(alias in (one.name, *one.aliases) for one in models.by_group.values()):
            setting.refuse("Another model has this name. Remove that one from model_list, to use the alias.")
        elif model.passes_names_through and not is_pattern(alias):
            setting.refuse("Its model passes names through, so the alias needs a * too.")
        else:
            model.aliases.append(alias)


def add_fallbacks(values: Values, models: Models, *, router: Setting, general: Setting) -> None:
    chains: dict[str, Setting] = {}
    default = first_of(router["default_fallbacks"], general["default_fallbacks"])
    for entry in first_of(router["fallbacks"], general["fallbacks"]).as_list():
        for group, chain in entry.as_mapping().items():
            if group == "*":
                default = first_of(chain, default)
            elif values.may_hold_credential(group) or (model := models.find(group)) is None:
                chain.refuse(_UNKNOWN)
            else:
                chains[model.name] = first_of(chains.get(model.name, chain), chain)
    default.excuse = "Every model has fallbacks of its own."
    done: set[str] = set()
    # Finding a fallback may add a model, which needs its own.
    while waiting := [one for one in models.by_group.values() if one.name not in done]:
        for model in waiting:
            done.add(model.name)
            own = first_of(
                *(one.parameters["fallbacks"] for one in model.members), chains.get(model.name, Setting())
            )
            _add_chain(values, models, model=model, chain=own or default)


def _add_chain(values: Values, models: Models, *, model: Model, chain: Setting) -> None:
    for item in chain.as_list():
        # A default chain serves many models, so an item is reported only if none of them can use it.
        was_carried = item.is_carried
        if (group := values.text(item)) is None:
            continue
        other = models.find(group)
        if problem := _problem(model, other):
            item.is_carried, item.excuse = was_carried, problem
        elif other and other.name not in model.fallbacks:
            model.fallbacks.append(other.name)


def _problem(model: Model, other: Model | None) -> str | None:
    if other is None:
        return _UNKNOWN
    if other is model:
        return "A model cannot be its own fallback."
    if other.passes_names_through:
        return "A fallback must be one model, and not a name with a *."
    if model.kind == "image":
        return "An image is asked for once, so its model has no fallbacks."
    if other.kind != model.kind:
        return "A fallback must be the same kind of model."
    return f"A model has up to {MAX_FALLBACKS} fallbacks." if len(model.fallbacks) >= MAX_FALLBACKS else None
