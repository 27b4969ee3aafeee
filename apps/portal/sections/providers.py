from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.core.errors import SoitError
from apps.core.form_errors import message_for_a_page
from apps.llm import connection_test, listed_models
from apps.llm.models import Model, Offerable, Provider
from apps.observe.metrics import deployments
from apps.portal.columns import url_column
from apps.portal.definition_admin import ConnectedAdmin, DefinitionAdmin
from apps.portal.forms.models import ModelForm
from apps.portal.forms.providers import ProviderForm
from apps.ports.probes import Finding
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


class OfferableAdmin(DefinitionAdmin):
    """A workspace sees what its tenant offers it, and cannot change that."""

    def get_list_display(self, request: HttpRequest) -> Any:
        if actor_of(request).workspace.is_management:
            return (*self.list_display, "offered_to_whom")
        return (*self.list_display, *(["offer"] if self.model.objects.exclude(offer="").exists() else []))

    @admin.display(description="offered to")
    def offered_to_whom(self, row: Offerable) -> str:
        return ", ".join("every workspace" if name == "*" else name for name in row.offered_to) or "none"

    def may_edit(self, request: HttpRequest, row: Any) -> bool:
        return super().may_edit(request, row) and not (row and row.is_tenants)

    def is_removable(self, row: Any) -> bool:
        return not row.is_tenants


@admin.register(Provider)
class ProviderAdmin(OfferableAdmin, ConnectedAdmin):  # type: ignore[misc]
    level = Level.BOTH
    purpose = "Where models are served. A provider's host must also be listed under Egress."
    row_form = ProviderForm
    list_display = ("name", "kind", url_column("base_url", "base URL"), "credential")
    form_template = "admin/provider.html"
    about_the_test = "It asks for the list of models, and costs nothing. Save any change first."

    def probe(self, actor: Actor, row: Provider) -> Finding:
        return connection_test.probe(actor, row)

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        every = Model.objects.select_related("provider").order_by("name") if row else ()
        models = [model for model in every if any(one.provider_id == row.id for one in model.deployed)]
        if (finding := context.get("finding")) is not None:
            in_use = listed_models.names_in_use(row)
            context["listed"] = [(name, name in in_use) for name in finding.offered]
        return super().edit(request, row, title, its_models=models, **context)

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/models/", "add_models", self.add_models)]

    def add_models(self, request: HttpRequest, object_id: str) -> HttpResponse:
        provider, actor = self.row(request, object_id), actor_of(request)
        if request.method == "POST":
            actor.require(self.needs)
            try:
                added = listed_models.add(actor, provider, request.POST.getlist("listed"))
            except SoitError as error:
                messages.error(request, f"No model was added. {message_for_a_page(error)}")
            else:
                told = f"Added {', '.join(map(str, added))}." if added else "It already has those models."
                messages.success(request, told)
                for caution in (one for model in added for one in self.cautions(actor, model)):
                    messages.warning(request, caution)
        return redirect(self.url("change", provider.id))

    def after_saving(self, request: HttpRequest, result: Provider) -> str:
        return self.url("change", result.id)


@admin.register(Model)
class ModelAdmin(OfferableAdmin):
    level = Level.BOTH
    purpose = "The models that agents may be given, each with its provider and its price."
    row_form = ModelForm
    prefillable = ("provider", "model")
    list_display = ("name", "providers", "upstream_names", "kind", "prices")
    form_template = "admin/model.html"

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        # Each workspace watches a tenant's model for itself.
        if row is not None and not actor_of(request).workspace.is_management:
            context |= {
                "deployments": deployments.reports_on(row),
                "recent_calls": f"{deployments.RECENT_CALLS:,}",
            }
        return super().edit(request, row, title, **context)

    @admin.display(description="provider", ordering="provider__name")
    def providers(self, model: Model) -> str:
        return ", ".join(dict.fromkeys(one.provider.name for one in model.deployed))

    @admin.display(description="provider's name for it", ordering="model")
    def upstream_names(self, model: Model) -> str:
        return ", ".join(dict.fromkeys(one.model for one in model.deployed))

    @admin.display(description="USD a million tokens")
    def prices(self, model: Model) -> str:
        return "; ".join(dict.fromkeys(map(self._price_of, model.deployed)))

    def _price_of(self, model: Model) -> str:
        if model.passes_names_through and model.price is None:
            return "each name's list price"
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
