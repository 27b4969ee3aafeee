from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from apps.console.forms.base import RowForm
from apps.core.forms import Lines
from apps.egress import services
from apps.egress.models import TenantLists, WorkspaceLists
from apps.egress.services import EGRESS
from apps.portal.base import TenantAdmin
from apps.portal.definition_admin import BacktestedAdmin
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


class ListsForm(RowForm):
    allow = Lines(
        label="Public hosts",
        help_text="One a line, such as api.openai.com. *.example.com covers its subdomains.",
    )
    allow_private = Lines(
        label="Private hosts", help_text="An exact host:port on a private network, such as 127.0.0.1:11434."
    )
    block = Lines(
        label="Blocked hosts", help_text="A block wins over every list, the workspace's or the tenant's."
    )

    def describe(self) -> dict[str, Any]:
        return EGRESS.describe()

    def perform(self) -> Any:
        EGRESS.replace(self.actor, self.cleaned_data)
        return self.row


class TenantListsForm(ListsForm):
    def describe(self) -> dict[str, Any]:
        return dict(EGRESS.serializer(services.tenant_lists(self.actor.workspace.tenant)).data)

    def lock(self) -> None:
        self.actor.workspace.tenant.lock()

    def perform(self) -> Any:
        services.replace_tenant_lists(self.actor, self.actor.workspace.tenant, self.cleaned_data)
        return self.row


@admin.register(WorkspaceLists)
class EgressAdmin(BacktestedAdmin):
    level = Level.BOTH
    is_one_page = True
    row_form = ListsForm
    prefillable = ("allow", "allow_private")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        inherited = services.tenant_lists(actor_of(request).workspace.tenant)
        facts = [
            (f"{field.label}, from the tenant", ", ".join(entries))
            for name, field in ListsForm.base_fields.items()
            if (entries := getattr(inherited, name))
        ]
        purpose = "No model or tool call leaves for a host that is not listed here or for the tenant."
        return self.edit(request, services.workspace_lists(), "Egress", purpose=purpose, facts=facts)


@admin.register(TenantLists)
class TenantEgressAdmin(TenantAdmin):
    row_form = TenantListsForm

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        tenant = actor_of(request).workspace.tenant
        purpose = f"These lists apply to every workspace of the tenant {tenant}. An instance admin sets them."
        return self.edit(request, services.tenant_lists(tenant), "Tenant egress", purpose=purpose)
