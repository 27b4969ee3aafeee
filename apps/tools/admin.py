from django.contrib import admin

from apps.manifests.admin import DefinitionAdmin
from apps.tools.forms import ToolForm
from apps.tools.models import Tool


@admin.register(Tool)
class ToolAdmin(DefinitionAdmin):
    purpose = (
        "What agents and programs may do in other systems. A tool's host must also be listed under Egress."
    )
    row_form = ToolForm
    list_display = ("name", "its_effect", "target")

    @admin.display(description="effect", ordering="effect")
    def its_effect(self, tool: Tool) -> str:
        return tool.effect

    def target(self, tool: Tool) -> str:
        return f"{tool.http['method']} {tool.http['url']}" if tool.http else f"function {tool.function}"
