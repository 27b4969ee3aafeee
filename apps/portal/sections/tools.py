from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.console import confirmations
from apps.console.presenters import consequences
from apps.console.tool_trials import try_tool
from apps.core.data.text import storable
from apps.core.errors import Code, Invalid, SoitError
from apps.core.form_errors import message_for_a_page
from apps.core.forms import Carried
from apps.egress.urls import destination_of
from apps.ledger.access import rights
from apps.portal.columns import url_cell, url_column
from apps.portal.definition_admin import ConnectedAdmin, DefinitionAdmin
from apps.portal.forms.mcp_servers import McpServerForm
from apps.portal.forms.skills import SkillForm
from apps.portal.forms.tool_imports import OpenApiForm
from apps.portal.forms.tools import ToolForm
from apps.ports.probes import Finding
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tools.mcp import connection_test, pins, sync
from apps.tools.models import McpServer, Plugin, Skill, Tool
from apps.tools.oauth.setups import setup_of
from apps.tools.openapi.importer import Imported
from apps.tools.parts import parts_of
from apps.tools.plugins import installer
from apps.tools.skills import definitions

_MOST_NAMED = 20


def _file_in(request: HttpRequest, carried: str = "") -> bytes | None:
    """Returns the uploaded file, or the file that the previous step passed on in the field `carried`."""
    if file := request.FILES.get("file"):
        return bytes(file.read())
    try:
        return Carried().clean(request.POST[carried]) if carried in request.POST else None
    except forms.ValidationError as error:
        raise Invalid({"file": error.messages[0]}) from None


def _message_for(error: SoitError) -> str:
    """Returns the error's message for the page to show. NOT_FOUND is raised again instead."""
    if error.code is Code.NOT_FOUND:
        raise error
    return storable(message_for_a_page(error))


class PluginPartAdmin(DefinitionAdmin):
    """The base for tools, MCP servers and skills, any of which may belong to a plugin."""

    #: The label and URL name of a second way to add a row, such as an import.
    other_way: ClassVar[tuple[str, str] | None] = None
    list_before_template = "admin/purpose_and_import.html"  # type: ignore[assignment]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows: QuerySet[Any] = self.model.objects.select_related("plugin")
        return rows.order_by("name")

    def may_edit(self, request: HttpRequest, row: Any) -> bool:
        return super().may_edit(request, row) and not (row and row.plugin_id)

    def remove(self, actor: Actor, row: Any) -> None:
        self.row_form.section.delete(actor, row)  # type: ignore[attr-defined]


class TriableAdmin(PluginPartAdmin):
    """A section whose rows' pages have the console's form for trying a tool."""

    def tool_to_try(self, request: HttpRequest, row: Any) -> Tool | None:
        raise NotImplementedError

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/try/", "try", self.try_it)]

    def try_it(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        if request.method != "POST":
            return redirect(self.url("change", row.id))
        rights.require_to_call_any(actor_of(request))
        if (tool := self.tool_to_try(request, row)) is None:
            messages.error(request, "Nothing was called, because that tool is no longer here.")
            return redirect(self.url("change", row.id))
        trial = try_tool(request, tool, request.POST)
        if trial.waiting_run_id:
            return redirect("console:run", trial.waiting_run_id)
        response = self.show_stored(request, row, trial=trial)
        response.status_code = trial.status
        return response

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        if row is not None and (tool := self.tool_to_try(request, row)):
            context["trial"] = context.get("trial") or try_tool(request, tool)
            context["try_url"] = f"{self.url('try', row.id)}?tool={tool.id}"
        return super().edit(request, row, title, **context)


@admin.register(Tool)
class ToolAdmin(TriableAdmin):
    purpose = (
        "What agents and programs may do in other systems. A tool's host must also be listed under Egress."
    )
    other_way = "Import from OpenAPI", "admin:tools_tool_import"
    row_form = ToolForm
    form_template = "admin/tool.html"
    list_display = ("name", "its_effect", "target", "plugin")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tool]:
        return super().get_queryset(request).filter(server=None)

    def tool_to_try(self, request: HttpRequest, row: Tool) -> Tool:
        return row

    @admin.display(description="effect", ordering="effect")
    def its_effect(self, tool: Tool) -> str:
        return tool.effect

    def target(self, tool: Tool) -> str:
        return url_cell(tool.http["url"], tool.http["method"]) if tool.http else f"function {tool.function}"

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("import/", "import", self.import_openapi)]

    def import_openapi(self, request: HttpRequest) -> HttpResponse:
        actor = actor_of(request)
        actor.require(self.needs)
        title, problem = "Import from OpenAPI", ""
        form = OpenApiForm(actor, None, request.POST if "document" in request.POST else None)
        try:
            if (document := _file_in(request, "document")) is not None:
                left_out = form.offer_operations(document)
                if not form.submit():
                    return self.page(
                        request, "admin/openapi.html", title, form=form, editable=True, left_out=left_out
                    )
                self._report_import(request, form.result)
                return redirect(self.url("changelist"))
        except SoitError as error:
            problem = _message_for(error)
        about = "A Swagger 2 or OpenAPI 3 description, in JSON or YAML. You choose its operations next."
        return self.page(request, "admin/upload.html", title, about=about, problem=problem)

    def _report_import(self, request: HttpRequest, imported: list[Imported]) -> None:
        more = f" and {len(imported) - _MOST_NAMED} more" if len(imported) > _MOST_NAMED else ""
        messages.success(request, f"Imported {', '.join(one.name for one in imported[:_MOST_NAMED])}{more}.")
        # A caution is about a tool's host and its secret, which is the same for all.
        by_host = {destination_of(one.tool.http["url"]): one.tool for one in imported if one.tool}
        cautions = [
            caution for tool in by_host.values() for caution in self.cautions(actor_of(request), tool)
        ]
        notes = [f"{one.name}: {warning}" for one in imported for warning in one.operation.warnings]
        for warning in list(dict.fromkeys([*cautions, *notes]))[:_MOST_NAMED]:
            messages.warning(request, warning)


@admin.register(McpServer)
class McpServerAdmin(TriableAdmin, ConnectedAdmin):  # type: ignore[misc]
    purpose = (
        "Servers whose tools agents may call. Each tool is pinned, and refused if it changes until "
        "you accept that."
    )
    row_form = McpServerForm
    form_template = "admin/mcp_server.html"
    list_display = ("name", url_column("url", "URL"), "state", "synced_at")
    about_the_test = "It reads the list of tools, and calls none. Save any change first."

    def probe(self, actor: Actor, row: McpServer) -> Finding:
        finding = connection_test.probe(actor, row)
        # If the tools could not be read earlier, read them now that the connection works.
        if finding.ok and row.pinned_at is None:
            sync.sync(actor, row, quietly=True)
        return finding

    def may_edit(self, request: HttpRequest, row: Any) -> bool:
        # Even a plugin's server is editable, because the owner sets the effects of its tools.
        return DefinitionAdmin.may_edit(self, request, row)

    def tool_to_try(self, request: HttpRequest, row: McpServer) -> Tool | None:
        tools = row.pinned.order_by("name")
        chosen = request.GET.get("tool")
        tool: Tool | None = (tools.filter(id=storable(chosen)) if chosen else tools).first()
        return tool

    def state(self, server: McpServer) -> str:
        if drift := pins.drift_of(server):
            return f"{len(drift)} to review"
        return "cannot be read" if server.last_error else f"{server.pinned.count()} pinned"

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/pins/", "pins", require_POST(self.change_pins))]

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        if row is not None:
            is_personal = (setup := setup_of(row)) is not None and setup.is_personal
            context |= {
                "drift": pins.drift_of(row),
                "drift_digest": pins.drift_digest(row),
                "is_personal": is_personal,
                "tools_to_try": row.pinned.order_by("name"),
            }
        return super().edit(request, row, title, **context)

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        if result.pinned_at is not None or not result.is_enabled:
            return super().saved(request, result)
        sync.sync(actor_of(request), result, quietly=True)
        messages.success(request, f"Saved {result}.")
        return redirect(self.url("change", result.id))

    def change_pins(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor, server = actor_of(request), self.row(request, object_id)
        actor.require(self.needs)
        try:
            if "accept" in request.POST:
                chosen = {"tools": [request.POST["accept"]]} if request.POST["accept"] else {}
                pins.accept(actor, server, {**chosen, "digest": request.POST.get("digest", "none")})
                messages.success(
                    request, "Accepted. Agents that were bound to a replaced pin have a new version."
                )
            elif not sync.sync(actor, server, quietly=True).last_error:
                messages.success(request, "Its tools have been read.")
        except SoitError as error:
            messages.error(request, _message_for(error))
        return redirect(self.url("change", server.id))


@admin.register(Skill)
class SkillAdmin(PluginPartAdmin):
    purpose = (
        "Instructions that an agent is told of, and reads when it needs them. Their files are text, "
        "and never run."
    )
    other_way = "Upload a SKILL.md or a zip", "admin:tools_skill_upload"
    row_form = SkillForm
    list_display = ("name", "description", "plugin")

    def facts_of(self, row: Skill) -> list[tuple[str, Any]]:
        return [("Files", "\n".join(row.files))] if row.files else []

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("upload/", "upload", self.upload)]

    def upload(self, request: HttpRequest) -> HttpResponse:
        actor = actor_of(request)
        actor.require(self.needs)
        problem = ""
        try:
            if (upload := _file_in(request)) is not None:
                skill, _, warnings = definitions.save_upload(actor, upload)
                response = self.saved(request, skill)
                for warning in warnings:
                    messages.warning(request, warning)
                return response
        except SoitError as error:
            problem = _message_for(error)
        about = (
            "A SKILL.md, or a zip of its folder. It replaces a skill of the same name. What cannot be used, "
            "such as pictures and fonts, is left out, and you are told."
        )
        return self.page(request, "admin/upload.html", "Upload a skill", about=about, problem=problem)


@admin.register(Plugin)
class PluginAdmin(DefinitionAdmin):
    purpose = "Packages of HTTP tools, MCP servers and skills. They hold no code. Add a newer one to upgrade."
    list_display = ("name", "version", "enabled", "description")

    def add(self, request: HttpRequest) -> HttpResponse:
        actor = actor_of(request)
        actor.require(self.needs)
        problem = ""
        try:
            if (archive := _file_in(request, "archive")) is not None and "archive" in request.POST:
                plugin, plan = installer.install(actor, archive)
                messages.success(request, f"Installed {plugin} {plugin.version}.")
                for warning in plan.warnings:
                    messages.warning(request, warning)
                return redirect(self.url("change", plugin.id))
            if archive is not None:
                plan = installer.plan(actor, archive)
                title = f"Install {plan.review.name} {plan.review.version}?"
                return self.page(
                    request, "admin/plugin_review.html", title, plan=plan, archive=Carried.wrap(archive)
                )
        except SoitError as error:
            problem = _message_for(error)
        about = "A plugin's zip. You see what it asks for before anything is installed."
        return self.page(request, "admin/upload.html", "Install a plugin", about=about, problem=problem)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor, plugin = actor_of(request), self.row(request, object_id)
        if request.method != "POST":
            context = {
                "versions": plugin.versions.defer("archive").order_by("-id"),
                "parts": parts_of(plugin),
            }
            return self.page(request, "admin/plugin.html", str(plugin), original=plugin, **context)
        actor.require(self.needs)
        try:
            if "version" in request.POST:
                self._switch(request, plugin, storable(request.POST["version"]))
            else:
                installer.change(actor, plugin, {"enabled": "enable" in request.POST})
            messages.success(request, f"Saved {plugin}.")
        except SoitError as error:
            messages.error(request, _message_for(error))
        return redirect(request.path)

    def _switch(self, request: HttpRequest, plugin: Plugin, version: str) -> None:
        actor = actor_of(request)
        asked = consequences.of_switching(plugin, version)
        switched, _ = confirmations.carry_out(
            request,
            asked,
            lambda: installer.PLUGINS.save(actor, {"version": version}, plugin, partial=True),
            back=request.path,
        )
        installer.read_servers(actor, switched)
