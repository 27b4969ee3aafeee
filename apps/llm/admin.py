from django.contrib import admin

from apps.llm.forms import ModelForm, ProviderForm
from apps.llm.list_prices import price_of
from apps.llm.models import Model, Provider
from apps.manifests.admin import DefinitionAdmin


@admin.register(Provider)
class ProviderAdmin(DefinitionAdmin):
    purpose = "Where models are served. A provider's host must also be listed under Egress."
    row_form = ProviderForm
    list_display = ("name", "kind", "base_url", "credential")


@admin.register(Model)
class ModelAdmin(DefinitionAdmin):
    purpose = "The models that agents may be given, each with its provider and its price."
    row_form = ModelForm
    list_display = ("name", "provider", "model", "kind", "prices")

    @admin.display(description="USD a million tokens")
    def prices(self, model: Model) -> str:
        if (price := price_of(model)) is None:
            return "unknown"
        rates, names = (
            price.rates_for(0),
            {
                "input": "in",
                "output": "out",
                "call": "an image" if model.kind == Model.Kind.IMAGE else "a search",
            },
        )
        return ", ".join(
            f"{rates[part]} {name}" for part, name in names.items() if part in rates
        ) + " (default)" * ("source" in rates)
