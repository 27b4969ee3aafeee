from typing import Any

from django import forms
from django.db.models import Q

from apps.console.forms.derived import Derived
from apps.core.forms import Column, Rows
from apps.llm.definitions import EXAMPLE_MODEL, MODELS
from apps.llm.models import Model, Offer, Provider
from apps.portal.forms.offers import OfferableForm

_PRICES = {
    part: f"price_{part}" for part in ("input", "output", "cache_read", "cache_write", "reasoning", "call")
}
_FOR_CHAT = ("price_cache_read", "price_cache_write", "price_reasoning", "provider_tools", "context_tokens")
_DEPLOYMENT_CELLS = ("provider", "model", "weight", "base_model")
#: The parts of a deployment's price that have a column of their own.
_IN_A_ROW = ("input", "output")


class ModelForm(OfferableForm):
    section = MODELS
    groups = [
        ("", ["name", "served_by", "provider", "model", "deployments", "base_model", "kind", "offered_to"]),
        ("Price, in USD a million tokens", [*_PRICES.values(), "prompt_caching"]),
        (
            "Limits and failures",
            ["max_output_tokens", "context_tokens", "timeout_seconds", "max_attempts", "fallbacks"],
        ),
        ("For programs that call /v1", ["aliases", "provider_tools"]),
    ]
    folded = (
        *("base_model", "price_cache_read", "price_cache_write", "price_reasoning", "prompt_caching"),
        *groups[2][1],
        *groups[3][1],
    )
    about_folded = "Cache prices, limits, fallbacks, aliases"
    places = {f"price.{part}": field for part, field in _PRICES.items()}
    shown_when = {
        **dict.fromkeys(_FOR_CHAT, ("kind", ["chat"])),
        **dict.fromkeys(["price_output", "max_output_tokens"], ("kind", ["chat", "image"])),
        "price_call": ("kind", ["rerank", "image"]),
    }

    served_by = forms.ChoiceField(
        choices=[("one", "One provider"), ("pool", "A pool of deployments")], initial="one", required=False
    )
    provider = Derived()
    model = Derived(
        help_text=f"The provider's name for it, such as {EXAMPLE_MODEL}. With a *, as in claude-*, clients "
        "of /v1 may send any name that fits."
    )
    deployments = Rows()
    base_model = Derived(
        help_text="Only for a deployment with a name of its own, as on Azure: the model that it serves."
    )
    kind = Derived(labels=Model.Kind)
    price_input = Derived(
        label="Input", help_text="Leave them all empty for the default price, where one is known."
    )
    price_output = Derived(label="Output")
    price_cache_read = Derived(label="Cache read", help_text="By default, the input price.")
    price_cache_write = Derived(label="Cache write")
    price_reasoning = Derived(label="Reasoning", help_text="By default, the output price.")
    price_call = Derived(label="Search or image", help_text="In USD for each, if it is priced so.")
    prompt_caching = Derived(
        label="Cache agents' prompts",
        help_text="Claude caches a prompt only when asked. Reading it back costs a tenth or less.",
    )
    max_output_tokens = Derived(
        help_text="Reasoning counts too. Leave it empty for as much as the model or a budget allows."
    )
    context_tokens = Derived(help_text="Only for a model whose size is not known.")
    timeout_seconds = Derived(
        help_text="How long the provider may be silent. An answer that keeps coming may take an hour."
    )
    max_attempts = Derived()
    fallbacks = Rows(Column("model", "Model"))
    aliases = Rows(
        Column("alias", "Alias"), help_text="Other names that clients send for it. A * stands for any text."
    )
    provider_tools = Rows(
        Column("type", "Type"),
        Column("price", "USD for each use"),
        Column("max_uses", "Uses in one call"),
        help_text="Those that the provider runs itself, such as web_search. Any other is left out.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # Always show a field that has a value, since a manifest may set one that this kind would hide.
        self.shown_when = {
            name: rule
            for name, rule in self.shown_when.items()
            if self.initial.get(name) in (None, []) or self.initial["kind"] in rule[1]
        }
        self.shown_when |= {
            **dict.fromkeys(["provider", "model"], ("served_by", ["one"])),
            "deployments": ("served_by", ["pool"]),
        }
        in_use = [one.provider_id for one in self.row.deployed] if self.row else []
        providers = list(Provider.objects.filter(Q(offer__in=["", Offer.OPEN]) | Q(id__in=in_use)))
        self.fields["deployments"] = _deployment_rows(sorted(map(str, providers)))
        self.offer("provider", providers)
        if not providers:
            self.fields["provider"].help_text = "There are none yet. Add one under Providers first."
        if self.row is None:
            self.fields[
                "name"
            ].help_text = "What agents call it, such as fast. Letters, digits, dots and dashes."
        others = sorted(model.name for model in Model.objects.all() if model != self.row)
        self.fields["fallbacks"] = Rows(
            Column("model", "Model", [("", "None"), *((name, name) for name in others)]),
            help_text=(
                "Tried in order when the provider fails. An agent gains them when it is next published."
            ),
        )

    def is_shown(self, name: str) -> bool:
        if name in ("provider", "model"):
            return bool(self["served_by"].value() != "pool")
        return super().is_shown(name)

    def describe(self) -> dict[str, Any]:
        prices = {_PRICES[part]: amount for part, amount in (self.row.price or {}).items()}
        lists = {
            "fallbacks": [{"model": name} for name in self.row.fallbacks],
            "aliases": [{"alias": alias} for alias in self.row.aliases],
            "deployments": list(map(_as_row, self.row.deployments)),
            "served_by": "pool" if self.row.deployments else "one",
        }
        return {**super().describe(), **prices, **lists}

    def definition(self) -> dict[str, Any]:
        plain = [name for name in self.fields if name not in (*_PRICES.values(), "served_by")]
        tools = self.given("provider_tools").get("provider_tools", [])
        return {
            **self.given(*plain),
            "deployments": list(map(_deployment_in, self.given("deployments").get("deployments", []))),
            "price": self.given(**_PRICES) or None,
            "fallbacks": [row["model"] for row in self.cleaned_data["fallbacks"]],
            "aliases": [row["alias"] for row in self.cleaned_data["aliases"]],
            "provider_tools": [{name: cell for name, cell in row.items() if cell} for row in tools],
        }


def _deployment_in(row: dict[str, str]) -> dict[str, Any]:
    others = (pair.partition("=") for pair in row["others"].replace(",", " ").split())
    price = {
        **{part: amount for part, _, amount in others},
        **{part: row[part] for part in _IN_A_ROW if row[part].strip()},
    }
    return {**{name: row[name] for name in _DEPLOYMENT_CELLS if row[name].strip()}, "price": price or None}


def _as_row(deployment: dict[str, Any]) -> dict[str, str]:
    cells = {name: "" if deployment[name] is None else str(deployment[name]) for name in _DEPLOYMENT_CELLS}
    price = deployment["price"] or {}
    others = " ".join(f"{part}={amount}" for part, amount in price.items() if part not in _IN_A_ROW)
    return {**cells, **{part: price.get(part, "") for part in _IN_A_ROW}, "others": others}


def _deployment_rows(providers: list[str]) -> Rows:
    return Rows(
        Column("provider", "Provider", [("", "None"), *((name, name) for name in providers)]),
        Column("model", "Model"),
        Column("weight", "Weight"),
        Column("base_model", "Base model"),
        Column("input", "Input price"),
        Column("output", "Output price"),
        Column("others", "Other prices"),
        keyed=False,
        help_text="Conversations are shared out by weight, by default 1. The later columns are optional. "
        "Write other prices like cache_read=0.3 cache_write=3.75.",
    )
