from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from apps.console.forms.base import RowForm
from apps.core.forms import Lines
from apps.egress import services
from apps.egress.models import WorkspaceLists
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
    workspaces_may_add = forms.BooleanField(
        label="Workspaces may allow other hosts",
        required=False,
        help_text="Without this, they can reach only the hosts that are listed here.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if not self.actor.workspace.is_management:
            del self.fields["workspaces_may_add"]

    def describe(self) -> dict[str, Any]:
        return services.egress_setting(self.actor.workspace).describe()

    def perform(self) -> Any:
        services.egress_setting(self.actor.workspace).replace(self.actor, self.cleaned_data)
        return self.row


@admin.register(WorkspaceLists)
class EgressAdmin(BacktestedAdmin):
    level = Level.BOTH
    is_one_page = True
    row_form = ListsForm
    prefillable = ("allow", "allow_private")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        workspace = actor_of(request).workspace
        inherited = services.tenant_lists(workspace)
        facts = [
            (f"{field.label}, from the tenant", ", ".join(entries))
            for name, field in ListsForm.base_fields.items()
            if isinstance(field, Lines) and (entries := getattr(inherited, name))
        ]
        purpose = "No model or tool call leaves for a host that is not listed here or for the tenant."
        if workspace.is_management:
            purpose = "These lists apply in every workspace of the tenant."
        elif not inherited.workspaces_may_add:
            purpose = "Only the hosts that the tenant lists can be reached. Here you can block some of those."
        return self.edit(request, services.workspace_lists(), "Egress", purpose=purpose, facts=facts)
