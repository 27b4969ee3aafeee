from typing import Any

from django import forms

from apps.core.forms import Column, Rows
from apps.llm.definitions import DEFAULT_URLS, MODELS, PROVIDERS
from apps.llm.dialects.azure import DEFAULT_API_VERSION
from apps.llm.models import Model, Provider
from apps.secrets.models import Secret
from apps.tenancy.forms import SectionForm

_PRICES = {
    part: f"price_{part}" for part in ("input", "output", "cache_read", "cache_write", "reasoning", "call")
}
_FOR_CHAT = ("price_output", "price_cache_read", "price_cache_write", "price_reasoning", "max_output_tokens")


class ProviderForm(SectionForm):
    section = PROVIDERS
    shown_when = {"api_version": ("kind", ["azure"])}

    kind = forms.ChoiceField(choices=Provider.Kind)
    base_url = forms.CharField(
        label="Base URL",
        required=False,
        help_text="Such as https://llm.example.com/v1. Leave it empty for the kind's own address.",
    )
    api_version = forms.CharField(
        label="API version", required=False, help_text=f"By default {DEFAULT_API_VERSION}."
    )
    credential = forms.ChoiceField(required=False, help_text="A secret that is bound to the provider's host.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("credential", Secret.objects.all(), blank="None")

    def describe(self) -> dict[str, Any]:
        # A default address is left blank, so that it follows a change of kind.
        base_url = "" if self.row.base_url == DEFAULT_URLS.get(self.row.kind) else self.row.base_url
        return {**super().describe(), "credential": self.row.credential, "base_url": base_url}

    def definition(self) -> dict[str, Any]:
        return {**super().definition(), "credential": self.given(secret_id="credential") or None}


class ModelForm(SectionForm):
    section = MODELS
    groups = [
        ("", ["name", "provider", "model", "kind"]),
        ("Price, in USD a million tokens", list(_PRICES.values())),
        ("Limits and failures", ["max_output_tokens", "timeout_seconds", "max_attempts", "fallbacks"]),
    ]
    places = {f"price.{part}": field for part, field in _PRICES.items()}
    shown_when = {
        **dict.fromkeys(_FOR_CHAT, ("kind", ["chat"])),
        "price_call": ("kind", ["rerank"]),
    }

    provider = forms.ChoiceField()
    model = forms.CharField(help_text="The provider's name for it, such as gpt-5-mini.")
    kind = forms.ChoiceField(choices=Model.Kind)
    price_input = forms.CharField(
        label="Input",
        required=False,
        help_text="Leave them all empty for the default price, where one is known.",
    )
    price_output = forms.CharField(label="Output", required=False)
    price_cache_read = forms.CharField(
        label="Cache read", required=False, help_text="By default, the input price."
    )
    price_cache_write = forms.CharField(label="Cache write", required=False)
    price_reasoning = forms.CharField(
        label="Reasoning", required=False, help_text="By default, the output price."
    )
    price_call = forms.CharField(
        label="Search", required=False, help_text="In USD for each search, if it is priced so."
    )
    max_output_tokens = forms.IntegerField(required=False)
    timeout_seconds = forms.FloatField(initial=120, required=False, help_text="For one attempt.")
    max_attempts = forms.IntegerField(initial=3, required=False)
    fallbacks = Rows(Column("model", "Model"))

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # A manifest may have filled in what this kind would hide.
        self.shown_when = {
            name: rule
            for name, rule in self.shown_when.items()
            if self.initial.get(name) is None or self.initial["kind"] in rule[1]
        }
        self.offer("provider", Provider.objects.all())
        others = sorted(model.name for model in Model.objects.all() if model != self.row)
        self.fields["fallbacks"] = Rows(
            Column("model", "Model", [("", "None"), *((name, name) for name in others)]),
            help_text=(
                "Tried in order when the provider fails. An agent gains them when it is next published."
            ),
        )

    def describe(self) -> dict[str, Any]:
        prices = {_PRICES[part]: amount for part, amount in (self.row.price or {}).items()}
        return {**super().describe(), **prices, "fallbacks": [{"model": name} for name in self.row.fallbacks]}

    def definition(self) -> dict[str, Any]:
        plain = [name for name in self.fields if name not in _PRICES.values()]
        fallbacks = [row["model"] for row in self.cleaned_data["fallbacks"]]
        return {**self.given(*plain), "price": self.given(**_PRICES) or None, "fallbacks": fallbacks}
