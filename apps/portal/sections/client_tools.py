from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.models import name_for_reading
from apps.portal.definition_admin import DefinitionAdmin
from apps.portal.forms.client_tools import ClientToolForm
from apps.tenancy.pages import actor_of
from apps.tools.client.definitions import shown
from apps.tools.client.inventory import USAGE_DAYS
from apps.tools.client.settings import Source
from apps.tools.models import ClientTool

_SOURCES = {Source.OWNER: "An owner", Source.BUILT_IN: "SOIT", Source.DEFAULT: "Nobody yet"}
_USERS_IN_THE_LIST = 3


@admin.register(ClientTool)
class ClientToolAdmin(DefinitionAdmin):
    purpose = (
        "Tools that agents such as Claude Code run themselves. Each appears here once a client offers it. "
        "Until you say otherwise, one that SOIT does not know counts as a write with untrusted results."
    )
    row_form = ClientToolForm
    removal = "Reset"
    list_display = ("name", "does", "results", "set_by", "calls", "used_by")

    def get_queryset(self, request: HttpRequest) -> QuerySet[ClientTool]:
        return ClientTool.objects.order_by("name")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        changelist.result_list = shown(actor_of(request), list(changelist.result_list))
        return changelist

    def row(self, request: HttpRequest, object_id: str) -> Any:
        return shown(actor_of(request), [super().row(request, object_id)])[0]

    def is_removable(self, row: Any) -> bool:
        return bool(row.is_set)

    def facts_of(self, row: Any) -> list[tuple[str, Any]]:
        uses = "\n".join(f"{name_for_reading(one['principal'])}: {one['calls']:,}" for one in row.used_by)
        return [
            ("In rules", row.ref),
            ("Set by", self.set_by(row)),
            (f"Calls in {USAGE_DAYS} days", uses or "None"),
        ]

    @admin.display(description="Effect")
    def does(self, row: Any) -> str:
        return str(row.effect).capitalize()

    def results(self, row: Any) -> str:
        return "Untrusted" if row.untrusted else "Trusted"

    def set_by(self, row: Any) -> str:
        return _SOURCES[row.settings_from]

    @admin.display(description=f"Calls in {USAGE_DAYS} days")
    def calls(self, row: Any) -> str:
        return f"{row.calls:,}"

    def used_by(self, row: Any) -> str:
        first = ", ".join(name_for_reading(one["principal"]) for one in row.used_by[:_USERS_IN_THE_LIST])
        others = len(row.used_by) - _USERS_IN_THE_LIST
        return f"{first} and {others} more" if others > 0 else first
