from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from apps.llm import connection_test
from apps.llm.models import Model, Provider
from apps.portal.definition_admin import ConnectedAdmin, DefinitionAdmin
from apps.portal.forms.providers import ModelForm, ProviderForm
from apps.ports.probes import Finding
from apps.tenancy.actors import Actor


@admin.register(Provider)
class ProviderAdmin(ConnectedAdmin):
    purpose = "Where models are served. A provider's host must also be listed under Egress."
    row_form = ProviderForm
    list_display = ("name", "kind", "base_url", "credential")
    form_template = "admin/provider.html"
    about_the_test = "It asks for the list of models, and costs nothing. Save any change first."

    def probe(self, actor: Actor, row: Provider) -> Finding:
        return connection_test.probe(actor, row)

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        models = Model.objects.filter(provider=row).order_by("name") if row else ()
        return super().edit(request, row, title, its_models=models, **context)

    def after_saving(self, request: HttpRequest, result: Provider) -> str:
        return self.url("change", result.id)


@admin.register(Model)
class ModelAdmin(DefinitionAdmin):
    purpose = "The models that agents may be given, each with its provider and its price."
    row_form = ModelForm
    prefillable = ("provider", "model")
    list_display = ("name", "provider", "model", "kind", "prices")

    @admin.display(description="USD a million tokens")
    def prices(self, model: Model) -> str:
        if (price := model.upstream.price) is None:
            return "unknown"
        rates, names = (
            price.rates_for(0),
            {
                "input": "in",
                "output": "out",
                "call": "an image" if model.kind == Model.Kind.IMAGE else "a search",
            },
        )
        return ", ".join(f"{rates[part]} {name}" for part, name in names.items() if part in rates) + (
            " (default)" if "source" in rates else ""
        )
