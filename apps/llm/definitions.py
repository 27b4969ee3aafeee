"""Providers and models as the manifest and the API have them."""

from typing import Any

from django.conf import settings
from rest_framework import serializers

from apps.core.serializers import Amount, Definition, Number
from apps.egress.urls import UrlField
from apps.llm.models import Model, Provider
from apps.secrets.references import SecretReference
from apps.tenancy.definitions import NamedDefinition, Reference, Section
from apps.tenancy.roles import Action

DEFAULT_URLS: dict[str, str] = {
    Provider.Kind.OPENAI: "https://api.openai.com/v1",
    Provider.Kind.DEEPSEEK: "https://api.deepseek.com/v1",
    Provider.Kind.QWEN: "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    Provider.Kind.OLLAMA: "http://127.0.0.1:11434/v1",
}


class ProviderSerializer(NamedDefinition):
    kind = serializers.ChoiceField(Provider.Kind.values)
    base_url = UrlField(
        required=False, help_text="What comes before /chat/completions. Most kinds have a default."
    )
    credential = SecretReference(default=None, allow_null=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        kind = attrs["kind"]
        if not (url := attrs.get("base_url") or DEFAULT_URLS.get(kind)):
            raise serializers.ValidationError(
                {"base_url": f"A provider of kind {kind} has no default. Give its URL."}
            )
        if settings.SOIT_PRODUCTION and attrs["credential"] is None and kind != Provider.Kind.OLLAMA:
            raise serializers.ValidationError(
                {"credential": "In production a provider needs one: {secret_id: NAME}."}
            )
        return {**attrs, "base_url": url.rstrip("/")}


class ModelPriceSerializer(Definition):
    """USD a million tokens."""

    input = Amount()
    output = Amount()
    cache_read = Amount(required=False, help_text="Without it, cached tokens cost the input price.")
    cache_write = Amount(required=False)


class ModelSerializer(NamedDefinition):
    provider = Reference(Provider)
    model = serializers.CharField(max_length=200, help_text="The provider's name for it, such as gpt-5-mini.")
    kind = serializers.ChoiceField(Model.Kind.values, default=Model.Kind.CHAT.value)
    price = ModelPriceSerializer(default=None, allow_null=True)
    max_output_tokens = serializers.IntegerField(
        min_value=1, max_value=10_000_000, default=None, allow_null=True
    )
    timeout_seconds = Number(min_value=0.1, max_value=3600, default=120)
    max_attempts = serializers.IntegerField(min_value=1, max_value=10, default=3)


PROVIDERS = Section("providers", Provider, ProviderSerializer, Action.GOVERN)
MODELS = Section("models", Model, ModelSerializer, Action.GOVERN)
