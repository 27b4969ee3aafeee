from typing import Any

from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.core.forms import Column, Rows
from apps.llm.definitions import EXAMPLE_MODEL, MODELS, PROVIDERS
from apps.llm.models import Model, Provider
from apps.llm.providers import KINDS, kinds
from apps.llm.providers.azure import DEFAULT_API_VERSION
from apps.portal.forms.credentials import new_secret_field, store_secret
from apps.secrets.models import Secret

_PRICES = {
    part: f"price_{part}" for part in ("input", "output", "cache_read", "cache_write", "reasoning", "call")
}
_FOR_CHAT = ("price_cache_read", "price_cache_write", "price_reasoning", "provider_tools", "context_tokens")
_REMOTE = [kind.name for kind in kinds() if not kind.runs_in_process]
_OPENAI_LIKE = [kind.name for kind in kinds() if kind.usually_has_responses_api is not None]


class ProviderForm(SectionForm):
    section = PROVIDERS
    field_order = ["name", "kind", "base_url", "credential", "new_key", "needs_no_credential"]
    shown_when = {
        "api_version": ("kind", [kind.name for kind in kinds() if kind.takes_api_version]),
        "responses_api": ("kind", _OPENAI_LIKE),
        **dict.fromkeys(["base_url", "credential", "new_key", "needs_no_credential"], ("kind", _REMOTE)),
    }

    kind = Derived(labels=lambda kind: KINDS[kind].label)
    base_url = Derived(
        label="Base URL",
        help_text="Such as https://llm.example.com/v1. Leave it empty for the kind's own address.",
    )
    api_version = Derived(label="API version", help_text=f"By default {DEFAULT_API_VERSION}.")
    responses_api = forms.NullBooleanField(
        label="Responses API",
        required=False,
        widget=forms.Select(
            choices=[("", "As is usual for its kind"), ("true", "It has one"), ("false", "It has none")]
        ),
        help_text="Where there is none, calls to /v1/responses are translated.",
    )
    credential = forms.ChoiceField(required=False, help_text="A secret that is bound to the provider's host.")
    new_key = new_secret_field("Or a new API key")
    needs_no_credential = Derived(
        label="It needs no credential",
        help_text="In production, a provider that has none is refused unless this is ticked.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("credential", Secret.objects.all(), blank="None")

    def describe(self) -> dict[str, Any]:
        # A default address is left blank, so that it follows a change of kind.
        base_url = "" if self.row.base_url == self.row.kind_class.default_url else self.row.base_url
        responses_api = {None: "", True: "true", False: "false"}[self.row.responses_api]
        shown = {"credential": self.row.credential, "base_url": base_url, "responses_api": responses_api}
        return {**super().describe(), **shown}

    def definition(self) -> dict[str, Any]:
        definition = {**super().definition(), "credential": self.given(secret_id="credential") or None}
        definition["needs_no_credential"] = definition.get("needs_no_credential") or None
        if key := definition.pop("new_key", None):
            url = definition.get("base_url") or KINDS[definition["kind"]].default_url
            stored = store_secret(self.actor, definition["name"], key, url, "base_url")
            definition["credential"] = {"secret_id": stored}
        return definition


class ModelForm(SectionForm):
    section = MODELS
    groups = [
        ("", ["name", "provider", "model", "base_model", "kind"]),
        ("Price, in USD a million tokens", [*_PRICES.values(), "prompt_caching"]),
        (
            "Limits and failures",
            ["max_output_tokens", "context_tokens", "timeout_seconds", "max_attempts", "fallbacks"],
        ),
        ("For programs that call /v1", ["aliases", "provider_tools"]),
    ]
    places = {f"price.{part}": field for part, field in _PRICES.items()}
    shown_when = {
        **dict.fromkeys(_FOR_CHAT, ("kind", ["chat"])),
        **dict.fromkeys(["price_output", "max_output_tokens"], ("kind", ["chat", "image"])),
        "price_call": ("kind", ["rerank", "image"]),
    }

    provider = Derived()
    model = Derived(help_text=f"The provider's name for it, such as {EXAMPLE_MODEL}.")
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
    aliases = Rows(Column("alias", "Alias"), help_text="Other names that clients send for it.")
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
        providers = list(Provider.objects.all())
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

    def describe(self) -> dict[str, Any]:
        prices = {_PRICES[part]: amount for part, amount in (self.row.price or {}).items()}
        lists = {
            "fallbacks": [{"model": name} for name in self.row.fallbacks],
            "aliases": [{"alias": alias} for alias in self.row.aliases],
        }
        return {**super().describe(), **prices, **lists}

    def definition(self) -> dict[str, Any]:
        plain = [name for name in self.fields if name not in _PRICES.values()]
        tools = self.given("provider_tools").get("provider_tools", [])
        return {
            **self.given(*plain),
            "price": self.given(**_PRICES) or None,
            "fallbacks": [row["model"] for row in self.cleaned_data["fallbacks"]],
            "aliases": [row["alias"] for row in self.cleaned_data["aliases"]],
            "provider_tools": [{name: cell for name, cell in row.items() if cell} for row in tools],
        }
