"""Builds a model from the deployments of each `model_name`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal

from apps.llm.names import can_be_passed_on, is_pattern, matched_by
from soit_site.litellm_import import names, pools
from soit_site.litellm_import.deployments import Deployment
from soit_site.litellm_import.tree import Setting, first_of
from soit_site.litellm_import.values import Values

#: The option, its name in `model_info`, and its largest value.
_SIZES = (
    ("context_tokens", "max_input_tokens", "100000000"),
    ("max_output_tokens", "max_output_tokens", "10000000"),
)


@dataclass
class Model:
    name: str
    #: Its entries in `model_list`, and the same without repeats.
    members: list[Deployment]
    deployments: list[Deployment]
    #: Such as `timeout_seconds`.
    options: dict[str, int | float]
    aliases: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.deployments[0].kind

    @property
    def passes_names_through(self) -> bool:
        return is_pattern(self.deployments[0].model)


class Models:
    """The models, by the `model_name` that each came from."""

    def __init__(self, values: Values, deployments: list[Deployment], router: Setting) -> None:
        groups: dict[str, list[Deployment]] = {}
        for one in deployments:
            groups.setdefault(one.group, []).append(one)
        self._taken = {*groups, *router["model_group_alias"].fields}
        self.by_group: dict[str, Model] = {}
        for group, candidates in groups.items():
            members = pools.members(candidates)
            if is_pattern(group) and not names.is_valid_alias(group):
                for one in members:
                    one.entry.refuse("A model_name with a * must be ASCII, with no space.")
                continue
            options = _options(values, members, router)
            self._add(
                group, Model(group, members, deployments=pools.weighted(values, members), options=options)
            )

    def find(self, group: str) -> Model | None:
        """The model that answers to a name. For a name that a wildcard passes through, it makes one."""
        if group in self.by_group:
            return self.by_group[group]
        if aliased := next((one for one in self.by_group.values() if group in one.aliases), None):
            return aliased
        for pattern in sorted(filter(is_pattern, self.by_group), key=len, reverse=True):
            model, matched = self.by_group[pattern], matched_by(pattern, group)
            if matched is not None and not model.passes_names_through:
                return model
            if matched is not None and can_be_passed_on(matched):
                deployments = [
                    replace(one, model=one.model.replace("*", matched)) for one in model.deployments
                ]
                return self._add(group, replace(model, deployments=deployments, aliases=[], fallbacks=[]))
        return None

    def _add(self, group: str, model: Model) -> Model:
        model.name = group if names.is_valid(group) else names.claim(group, self._taken)
        self._taken.add(model.name)
        if model.name != group and names.is_valid_alias(group):
            model.aliases.append(group)
        elif model.name != group:
            model.members[0].entry["model_name"].note(f"An alias is ASCII with no space. Send {model.name}.")
        if model.passes_names_through and is_pattern(group):
            model.members[0].entry.note(
                f"In SOIT, the names that it passes through are all {model.kind} models."
            )
        self.by_group[group] = model
        return model


def _options(values: Values, pool: list[Deployment], router: Setting) -> dict[str, int | float]:
    each = [one.parameters for one in pool]
    timeouts = [
        first_of(one["timeout"], one["request_timeout"], router["timeout"], one.general["request_timeout"])
        for one in each
    ]
    retries = [
        first_of(one["num_retries"], one["max_retries"], router["num_retries"], one.general["num_retries"])
        for one in each
    ]
    options: dict[str, int | float] = {}
    if (seconds := _shared(values, timeouts, pick=max, bounds=("0.1", "3600"))) is not None:
        options["timeout_seconds"] = int(seconds) if seconds == int(seconds) else float(seconds)
    if (repeats := _shared(values, retries, pick=max, bounds=("0", "9"))) is not None:
        options["max_attempts"] = int(repeats) + 1
    for option, name, most in _SIZES:
        if tokens := _shared(values, [one.info(name) for one in each], pick=min, bounds=("1", most)):
            options[option] = int(tokens)
    return options


def _shared(
    values: Values,
    settings: list[Setting],
    *,
    pick: Callable[[list[Decimal]], Decimal],
    bounds: tuple[str, str],
) -> Decimal | None:
    """One value for a whole pool, picked from those of its deployments and kept within SOIT's bounds."""
    given = [(setting, number) for setting in settings if (number := values.number(setting)) is not None]
    if not given:
        return None
    picked, (least, most) = pick([number for _, number in given]), map(Decimal, bounds)
    chosen = min(max(picked, least), most)
    for setting, number in given:
        if number != picked or len(given) < len(settings):
            setting.note(f"A pool has one value for all its deployments, so it has {chosen.normalize():f}.")
        elif number != chosen:
            setting.note(f"SOIT allows from {least} to {most}, so it has {chosen}.")
    return chosen
