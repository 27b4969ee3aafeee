from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.api.base.invocation import InvocableViewSet
from apps.api.base.sections import SectionViewSet
from apps.api.base.viewsets import ScopedView, ScopedViewSet
from apps.api.serializers import tools as shown
from apps.core.drf.rest import uploaded
from apps.core.drf.serializers import Strict, validated
from apps.ledger.models import StepType
from apps.ports.probes import ConnectionTestSerializer
from apps.tenancy.roles import Action
from apps.tools import targets
from apps.tools.client import definitions as client_tools
from apps.tools.definitions import TOOLS
from apps.tools.functions.registry import installed
from apps.tools.mcp import connection_test, pins
from apps.tools.mcp import sync as mcp_sync
from apps.tools.mcp.definitions import MCP_SERVERS
from apps.tools.oauth import consent
from apps.tools.openapi.importer import ImportSerializer, import_operations
from apps.tools.plugins import installer
from apps.tools.plugins.review import Version
from apps.tools.skills import definitions

_FILE = {"application/octet-stream": OpenApiTypes.BINARY}
_NAME = OpenApiParameter("name", str, "path")


class ToolViewSet(InvocableViewSet):
    section = TOOLS

    def call_to(self, name: str, arguments: dict[str, Any]) -> ports.Call:
        ref = targets.ref_of(self.actor.workspace, name)
        return ports.Call(ports.STEP_KEY, StepType.TOOL, ref, arguments, targets.resolve)


class FunctionSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    description = serializers.CharField()
    effect = serializers.CharField()
    input_schema = serializers.DictField()


class FunctionsView(ScopedView):
    """The functions that a tool of kind `function` may name."""

    needs = {"get": Action.READ}

    @extend_schema(responses=FunctionSerializer(many=True))
    def get(self, request: Request) -> Response:
        found = [{"name": name, **vars(function)} for name, function in sorted(installed().items())]
        return Response({"results": FunctionSerializer(found, many=True).data, "next": None})


class McpServerViewSet(SectionViewSet):
    section = MCP_SERVERS

    def create(self, request: Request) -> Response:
        """Also reads and pins its tools. If that fails, `last_error` says why."""
        server, _ = MCP_SERVERS.save(self.actor, request.data)
        return Response(self.get_serializer(mcp_sync.sync(self.actor, server, quietly=True)).data, status=201)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def sync(self, request: Request, name: str) -> Response:
        server = self.get_object()
        validated(Strict, request.data)
        return Response(self.get_serializer(mcp_sync.sync(self.actor, server)).data)

    @extend_schema(request=None, responses=ConnectionTestSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Reads its tools, and pins none. A connection that fails is a 200 too, with `ok` false."""
        row = self.get_object()
        validated(Strict, request.data)
        return Response(ConnectionTestSerializer(connection_test.probe(self.actor, row)).data)

    @extend_schema(request=pins.PinsToAccept)
    @action(["POST"], detail=True)
    def accept(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(pins.accept(self.actor, self.get_object(), request.data)).data)


class ClientToolViewSet(SectionViewSet):
    """The tools that clients have offered, with the settings that apply. Deleting one resets it."""

    section = client_tools.CLIENT_TOOLS

    def paginate_queryset(self, queryset: Any) -> Any:
        return client_tools.shown(self.actor, super().paginate_queryset(queryset))


class SkillViewSet(SectionViewSet):
    section = definitions.SKILLS


class SkillUploadView(ScopedView):
    needs = {"post": definitions.SKILLS.action}

    @extend_schema(request=_FILE, responses={201: shown.UploadedSkillSerializer})
    def post(self, request: Request) -> Response:
        """Takes a SKILL.md, or a zip of its folder."""
        skill, change, warnings = definitions.save_upload(self.actor, uploaded(request))
        return Response(
            {**definitions.SkillSerializer(skill).data, "action": change.value, "warnings": warnings},
            status=201,
        )


class InstallQuery(Strict):
    dry_run = serializers.BooleanField(default=False, help_text="Only show what it asks for.")
    digest = serializers.CharField(
        default="", help_text="The one that you reviewed. Another package is refused."
    )


class PluginRollbackSerializer(Strict):
    version = Version(default=None, allow_null=True, help_text="By default the one that it replaced.")


class PluginViewSet(SectionViewSet):
    section = installer.PLUGINS
    needs = {**SectionViewSet.needs, "versions": Action.READ}

    @extend_schema(
        request=_FILE,
        parameters=[InstallQuery],
        responses={200: shown.PlanSerializer, 201: shown.PlanSerializer},
    )
    def create(self, request: Request) -> Response:
        """Installs a package, or upgrades to it."""
        query, archive = validated(InstallQuery, request.query_params.dict()), uploaded(request)
        if query["dry_run"]:
            return Response(shown.PlanSerializer(installer.plan(self.actor, archive)).data)
        plugin, plan = installer.install(self.actor, archive, query["digest"])
        return Response({**shown.PlanSerializer(plan).data, "id": plugin.id}, status=201)

    def update(self, request: Request, name: str) -> Response:
        plugin = installer.change(self.actor, self.get_object(), request.data, partial=False)
        return Response(self.get_serializer(plugin).data)

    def partial_update(self, request: Request, name: str) -> Response:
        return Response(
            self.get_serializer(installer.change(self.actor, self.get_object(), request.data)).data
        )

    @extend_schema(responses=shown.PluginVersionSerializer(many=True))
    @action(["GET"], detail=True)
    def versions(self, request: Request, name: str) -> Response:
        page = self.paginate_queryset(self.get_object().versions.defer("archive"))
        return self.page_of(page or [], shown.PluginVersionSerializer)

    @extend_schema(request=PluginRollbackSerializer)
    @action(["POST"], detail=True)
    def rollback(self, request: Request, name: str) -> Response:
        plugin, version = self.get_object(), validated(PluginRollbackSerializer, request.data)["version"]
        return Response(self.get_serializer(installer.roll_back(self.actor, plugin, version)).data)


class OpenApiImportView(ScopedView):
    needs = {"post": TOOLS.action}

    @extend_schema(request=ImportSerializer, responses=shown.ImportedSerializer)
    def post(self, request: Request) -> Response:
        return Response(
            shown.ImportedSerializer({"operations": import_operations(self.actor, request.data)}).data
        )


class ConnectionViewSet(ScopedViewSet):
    """The accounts of your own that tools act with. `{name}` is an id, or a server's or a tool's name."""

    serializer_class = shown.OfferSerializer
    needs = dict.fromkeys(["list", "authorize", "destroy"], Action.SELF_SERVICE)

    def list(self, request: Request) -> Response:
        return Response(
            {"results": self.get_serializer(consent.offers_to(self.actor), many=True).data, "next": None}
        )

    @extend_schema(request=None, parameters=[_NAME], responses=shown.ConsentSerializer)
    @action(["POST"], detail=True)
    def authorize(self, request: Request, name: str) -> Response:
        offer = consent.find_offer(self.actor, name)
        consent.require_to_connect(self.actor)
        validated(Strict, request.data)
        return Response({"authorization_url": consent.begin(self.actor, offer)})

    @extend_schema(parameters=[_NAME])
    def destroy(self, request: Request, name: str) -> Response:
        consent.disconnect(self.actor, consent.find_offer(self.actor, name))
        return Response(status=204)
