"""Serializers for providers and models, shared by manifests and the API."""

from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Amount, Definition, Distinct, Number
from apps.egress.urls import UrlField
from apps.ledger.models import KNOWLEDGE_BASE
from apps.llm.local_models import HUB_NAME
from apps.llm.models import DEFAULT_TIMEOUT_SECONDS, Model, Provider
from apps.llm.providers import KINDS, kinds
from apps.secrets.references import SecretReference
from apps.tenancy.definitions import NamedDefinition, Reference, Section, Sibling, users_of
from apps.tenancy.roles import Action

MAX_FALLBACKS = 5
#: For help texts. A test checks it against the model table.
EXAMPLE_MODEL = "gpt-6.1-terra"


class ProviderSerializer(NamedDefinition):
    kind = serializers.ChoiceField([kind.name for kind in kinds()])
    base_url = UrlField(
        required=False, allow_blank=True, help_text="Only openai_compatible and azure have no default."
    )
    credential = SecretReference(default=None, allow_null=True)
    needs_no_credential = serializers.BooleanField(
        default=None, allow_null=True, help_text="In production, a provider with no credential must say so."
    )
    api_version = serializers.RegexField(
        r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(-preview)?$",
        error_messages={"invalid": "Give one such as 2024-10-21."},
        default=None,
        allow_null=True,
        help_text="For azure.",
    )
    responses_api = serializers.BooleanField(
        default=None,
        allow_null=True,
        help_text="Whether it has OpenAI's Responses API. By default, openai and azure do.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        kind, present = KINDS[attrs["kind"]], Provider.lookup(attrs["name"])
        if (
            present
            and present.kind_class.runs_in_process != kind.runs_in_process
            and Model.objects.filter(provider=present)
        ):
            raise serializers.ValidationError({"kind": "Its models would not work. Add another provider."})
        if kind.runs_in_process:
            if given := [name for name in attrs.keys() - {"name", "kind"} if attrs[name]]:
                raise serializers.ValidationError(
                    dict.fromkeys(given, f"A provider of kind {kind.name} takes none.")
                )
            return {**attrs, "base_url": ""}
        if not (url := attrs.get("base_url") or kind.default_url):
            raise serializers.ValidationError(
                {"base_url": f"A provider of kind {kind.name} has no default. Give its URL."}
            )
        if Provider(**attrs).lacks_credential:
            message = "In production a provider needs one: {secret_id: NAME}. Or set needs_no_credential."
            raise serializers.ValidationError({"credential": message})
        if attrs["api_version"] and not kind.takes_api_version:
            raise serializers.ValidationError({"api_version": f"A provider of kind {kind.name} takes none."})
        if attrs["responses_api"] and kind.usually_has_responses_api is None:
            raise serializers.ValidationError({"responses_api": f"A provider of kind {kind.name} has none."})
        return {**attrs, "base_url": url.rstrip("/")}


class ModelPriceSerializer(Definition):
    """USD a million tokens."""

    input = Amount(required=False)
    output = Amount(required=False)
    cache_read = Amount(required=False, help_text="By default, the input price.")
    cache_write = Amount(required=False, help_text="By default, the input price.")
    reasoning = Amount(required=False, help_text="By default, the output price.")
    call = Amount(required=False, help_text="USD for each search of a reranking model, or for each image.")


class ProviderToolSerializer(Definition):
    type = serializers.RegexField(
        r"^[a-z][a-z0-9_]{0,63}$",
        error_messages={"invalid": "Give the provider's name for it, such as web_search."},
        help_text="Such as web_search, which also covers its dated versions.",
    )
    price = Amount(help_text="USD for each use.")
    max_uses = serializers.IntegerField(min_value=1, max_value=100, default=5, help_text="In one call.")


class ModelSerializer(NamedDefinition):
    provider = Reference(Provider)
    model = serializers.CharField(
        max_length=200, help_text=f"The provider's name for it, such as {EXAMPLE_MODEL}."
    )
    base_model = serializers.CharField(
        max_length=200,
        default=None,
        allow_null=True,
        help_text="For a deployment with a name of its own, the model that it serves.",
    )
    kind = serializers.ChoiceField(Model.Kind.values, default=Model.Kind.CHAT.value)
    price = ModelPriceSerializer(default=None, allow_null=True)
    effective_price = serializers.SerializerMethodField(
        help_text="Its price, or the default. Null is unknown."
    )
    max_output_tokens = serializers.IntegerField(
        min_value=1, max_value=10_000_000, default=None, allow_null=True
    )
    context_tokens = serializers.IntegerField(
        min_value=1,
        max_value=100_000_000,
        default=None,
        allow_null=True,
        help_text="By default, the listed size of its context.",
    )
    prompt_caching = serializers.BooleanField(
        default=True,
        help_text="Whether agents mark their prompts for caching, where the provider must be asked.",
    )
    shutdown_notice = serializers.CharField(
        read_only=True,
        help_text="Says so if the model is past its provider's shutdown date. Otherwise empty.",
    )
    fallbacks = Distinct(child=Sibling(Model), default=list, help_text="Other models to try, in order.")
    aliases = Distinct(
        child=serializers.RegexField(
            r"^[!-~]{1,200}$", error_messages={"invalid": "Use up to 200 ASCII characters, with no space."}
        ),
        default=list,
        help_text="Other names that clients of /v1 send for it.",
    )
    provider_tools = serializers.ListField(
        child=ProviderToolSerializer(),
        max_length=20,
        default=list,
        help_text="Tools that the provider runs itself, and that clients of /v1 may ask for.",
    )
    timeout_seconds = Number(
        min_value=0.1,
        max_value=3600,
        default=DEFAULT_TIMEOUT_SECONDS,
        help_text="How long the provider may be silent.",
    )
    max_attempts = serializers.IntegerField(min_value=1, max_value=10, default=3)

    def get_effective_price(self, model: Model) -> dict[str, str] | None:
        return price.rates_for(0) if (price := model.upstream.price) else None

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        kind, provider = attrs["kind"], attrs["provider"]
        if kind not in provider.kind_class.model_kinds:
            raise serializers.ValidationError(
                {"kind": f"A provider of kind {provider.kind} has no {kind} models."}
            )
        present = Model.lookup(attrs["name"])
        if present is not None and present.kind != kind and (users := users_of(present)):
            raise serializers.ValidationError(
                {"kind": f"It is used as a {present.kind} model by {', '.join(users)}."}
            )
        if provider.kind_class.runs_in_process and not HUB_NAME.fullmatch(attrs["model"]):
            raise serializers.ValidationError({"model": "Give a name such as Xenova/all-MiniLM-L6-v2."})
        if present is not None and present.model != attrs["model"] and (bases := _embedded_by(present)):
            message = (
                f"The vectors of {', '.join(bases)} came from {present.model}. Add another model for them."
            )
            raise serializers.ValidationError({"model": message})
        if attrs["price"] is not None and (problems := _price_problems(kind, attrs["price"])):
            raise serializers.ValidationError({"price": problems})
        if problem := self._fallback_problem(attrs["name"], kind, attrs["fallbacks"]):
            raise serializers.ValidationError({"fallbacks": problem})
        types = [tool["type"] for tool in attrs["provider_tools"]]
        if types and (kind != Model.Kind.CHAT or len(set(types)) < len(types)):
            raise serializers.ValidationError(
                {"provider_tools": "Only a chat model has these, and each type once."}
            )
        self._check_names(attrs["name"], attrs["aliases"])
        return attrs

    def _check_names(self, name: str, aliases: list[str]) -> None:
        """Rejects a name or an alias that already refers to another model."""
        others = dict(Model.objects.values_list("name", "aliases"))
        for other, declared in self.context.get("declared", {}).items():
            others[other] = declared["aliases"] if isinstance(declared.get("aliases"), list) else []
        for other, its_aliases in others.items():
            if other != name and name in its_aliases:
                raise serializers.ValidationError({"name": f"This is an alias of the model {other}."})
            if other != name and (shared := [one for one in aliases if one in (other, *its_aliases)]):
                raise serializers.ValidationError(
                    {"aliases": f"{shared[0]!r} already names the model {other}."}
                )

    def _fallback_problem(self, name: str, kind: str, fallbacks: list[str]) -> str | None:
        if name in fallbacks or len(fallbacks) > MAX_FALLBACKS:
            return f"List up to {MAX_FALLBACKS} other models."
        if fallbacks and kind == Model.Kind.IMAGE:
            return "An image is asked for once, so its model has no fallbacks."
        declared = self.context.get("declared", {})
        for other in fallbacks:
            its_kind = (
                declared[other].get("kind") or Model.Kind.CHAT
                if other in declared
                else Model.find(other).kind
            )
            if its_kind != kind:
                return f"{other} is not of kind {kind}, so it cannot stand in."
        return None


def _embedded_by(model: Model) -> list[str]:
    users = users_of(model) if model.kind == Model.Kind.EMBEDDING else []
    return [user for user in users if user.startswith(KNOWLEDGE_BASE)]


def _price_problems(kind: str, price: dict[str, str]) -> dict[str, list[str]]:
    if "call" in price:
        is_fit = kind in (Model.Kind.RERANK, Model.Kind.IMAGE)
        return {} if is_fit else {"call": ["Only a reranking or an image model is priced by the call."]}
    needed = ("input", "output") if kind in (Model.Kind.CHAT, Model.Kind.IMAGE) else ("input",)
    return {part: ["This is required. Give 0 if it is free."] for part in needed if part not in price}


PROVIDERS = Section("providers", Provider, ProviderSerializer, Action.GOVERN)
MODELS = Section("models", Model, ModelSerializer, Action.GOVERN)
