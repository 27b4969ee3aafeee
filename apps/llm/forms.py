from typing import Any

from django import forms

from apps.llm.definitions import MODELS, PROVIDERS
from apps.llm.models import Provider
from apps.secrets.models import Secret
from apps.tenancy.forms import SectionForm

_PRICES = {part: f"price_{part}" for part in ("input", "output", "cache_read", "cache_write")}


class ProviderForm(SectionForm):
    section = PROVIDERS

    kind = forms.ChoiceField(choices=Provider.Kind)
    base_url = forms.CharField(
        label="Base URL",
        required=False,
        help_text="Such as https://llm.example.com/v1. Leave it empty for the kind's own address.",
    )
    credential = forms.ChoiceField(required=False, help_text="A secret that is bound to the provider's host.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("credential", Secret.objects.all(), blank="None")

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "credential": self.row.credential}

    def definition(self) -> dict[str, Any]:
        return {**super().definition(), "credential": self.given(secret_id="credential") or None}


class ModelForm(SectionForm):
    section = MODELS
    groups = [
        ("", ["name", "provider", "model"]),
        ("Price, in USD a million tokens", list(_PRICES.values())),
        ("Limits", ["max_output_tokens", "timeout_seconds", "max_attempts"]),
    ]
    places = {f"price.{part}": field for part, field in _PRICES.items()}

    provider = forms.ChoiceField()
    model = forms.CharField(help_text="The provider's name for it, such as gpt-5-mini.")
    price_input = forms.CharField(
        label="Input", required=False, help_text="With no price, costs show as unknown."
    )
    price_output = forms.CharField(label="Output", required=False)
    price_cache_read = forms.CharField(
        label="Cache read", required=False, help_text="By default, the input price."
    )
    price_cache_write = forms.CharField(label="Cache write", required=False)
    max_output_tokens = forms.IntegerField(required=False)
    timeout_seconds = forms.FloatField(initial=120, required=False, help_text="For one attempt.")
    max_attempts = forms.IntegerField(initial=3, required=False)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("provider", Provider.objects.all())

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            **{_PRICES[part]: amount for part, amount in (self.row.price or {}).items()},
        }

    def definition(self) -> dict[str, Any]:
        plain = [name for name in self.fields if name not in _PRICES.values()]
        return {**self.given(*plain), "price": self.given(**_PRICES) or None}
