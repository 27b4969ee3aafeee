from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.sections import SectionViewSet
from apps.api.base.settings import SettingView
from apps.api.base.viewsets import ScopedView, ScopedViewSet
from apps.api.serializers import policy as shown
from apps.api.serializers.budgets import BudgetUsageSerializer
from apps.api.serializers.policy import HOLD_KINDS, NewHoldSerializer
from apps.api.views.definitions.manifests import ReportSerializer
from apps.approvals.services import NoteSerializer
from apps.core.drf.pagination import PageQuery
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.manifests import apply
from apps.observe.metrics import budget_shares
from apps.ops.backup import review
from apps.policy import definitions, holds, host_requests, observations, revisions
from apps.policy.budget_definitions import BUDGETS
from apps.policy.models import Hold, HostRequest, Revision
from apps.policy.safety import SAFETY
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class RuleViewSet(SectionViewSet):
    level = Level.BOTH
    section = definitions.RULES
    needs = {**SectionViewSet.needs, "observations": Action.AUDIT}

    @extend_schema(responses=shown.ObservationSerializer(many=True))
    @action(["GET"], detail=True)
    def observations(self, request: Request, name: str) -> Response:
        """The calls that the rule would have stopped while it only observed."""
        rule = self.get_object()
        rows = self.paginate_queryset(observations.observations_by(self.actor, rule)) or []
        return self.page_of(observations.shown(self.actor, rule, rows), shown.ObservationSerializer)


class LimitViewSet(SectionViewSet):
    level = Level.BOTH
    section = definitions.LIMITS


class BudgetViewSet(SectionViewSet):
    level = Level.BOTH
    section = BUDGETS
    needs = {**SectionViewSet.needs, "usage": Action.AUDIT}

    @extend_schema(responses=BudgetUsageSerializer)
    @action(["GET"], detail=True)
    def usage(self, request: Request, name: str) -> Response:
        """What is spent and reserved in this period, with a forecast, as a whole and for each share."""
        budget = self.get_object()
        if (report := budget_shares.report_on(self.actor, budget)) is None:
            message = f"Each {budget.period} has this budget's whole amount, so it has no total."
            raise SoitError(Code.CONFLICT, message)
        return Response(BudgetUsageSerializer(budget_shares.with_end_users_named(self.actor, report)).data)


class SafetyView(SettingView):
    level = Level.BOTH
    setting = SAFETY


class DraftSerializer(Strict):
    """Each section is as the manifest has it, and stands in for the workspace's own."""

    rules = serializers.ListField(required=False)
    egress = serializers.DictField(required=False)
    limits = serializers.ListField(required=False)
    budgets = serializers.ListField(required=False)
    days = shown.Days()


class BacktestView(ScopedView):
    level = Level.BOTH
    needs = {"post": Action.GOVERN}

    @extend_schema(request=DraftSerializer, responses=shown.BacktestSerializer)
    def post(self, request: Request) -> Response:
        draft = validated(DraftSerializer, request.data)
        days = draft.pop("days")
        return Response(shown.BacktestSerializer(apply.backtest(self.actor, draft, days)).data)


class RevisionDiffQuery(Strict):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {"from": serializers.CharField(default="", help_text="A number. By default, the one before.")}


class RevisionDiffSerializer(serializers.Serializer[Any]):
    changes = shown.DifferenceSerializer(many=True)


class RestoreQuery(Strict):
    dry_run = serializers.BooleanField(default=False)


class RevisionViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = shown.RevisionSerializer
    needs = {**dict.fromkeys(["list", "retrieve", "diff"], Action.READ), "restore": Action.GOVERN}

    def list(self, request: Request) -> Response:
        return self.page(Revision.objects.all())

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(revisions.find(self.actor.workspace, name)).data)

    @extend_schema(parameters=[RevisionDiffQuery], responses=RevisionDiffSerializer)
    @action(["GET"], detail=True)
    def diff(self, request: Request, name: str) -> Response:
        new = revisions.find(self.actor.workspace, name)
        asked = validated(RevisionDiffQuery, request.query_params.dict())["from"]
        old = revisions.find(self.actor.workspace, asked or str(max(1, new.number - 1)))
        return Response(
            RevisionDiffSerializer({"changes": revisions.differences(old.document, new.document)}).data
        )

    @extend_schema(request=None, parameters=[RestoreQuery], responses=ReportSerializer)
    @action(["POST"], detail=True)
    def restore(self, request: Request, name: str) -> Response:
        revision = revisions.find(self.actor.workspace, name)
        validated(Strict, request.data)
        options = validated(RestoreQuery, request.query_params.dict())
        return Response(
            ReportSerializer({**options, **vars(apply.restore(self.actor, revision, **options))}).data
        )


class WholeHoldSerializer(shown.HoldSerializer):
    restore = serializers.SerializerMethodField(
        help_text="For a restore's, what to look at before lifting it."
    )

    @extend_schema_field(shown.RestoreReviewSerializer(allow_null=True))
    def get_restore(self, hold: Hold) -> Any:
        found = review.review_of(self.context["actor"], hold)
        return found and shown.RestoreReviewSerializer(found).data


class HoldViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = shown.HoldSerializer
    lookup_field = "id"
    needs = {"list": Action.READ, "retrieve": Action.AUDIT, "create": Action.GOVERN, "destroy": Action.GOVERN}

    def list(self, request: Request) -> Response:
        return self.page(Hold.objects.all())

    @extend_schema(responses=WholeHoldSerializer)
    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(WholeHoldSerializer(holds.find(id), context={"actor": self.actor}).data)

    @extend_schema(request=NewHoldSerializer, responses={201: shown.HoldSerializer})
    def create(self, request: Request) -> Response:
        values = validated(NewHoldSerializer, request.data)
        named = {kind: values[kind].ref for kind in HOLD_KINDS if values[kind]}
        if len(named) > 1:
            raise Invalid({list(named)[1]: "Name only one thing to stop, or none for the whole workspace."})
        hold = holds.place(self.actor, next(iter(named.values()), ""), values["reason"])
        return Response(self.get_serializer(hold).data, status=201)

    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        holds.lift(self.actor, id)
        return Response(status=204)


class HostRequestQuery(Strict, PageQuery):
    status = serializers.ChoiceField(HostRequest.State.values, required=False)


class HostRequestViewSet(ScopedViewSet):
    serializer_class = shown.HostRequestSerializer
    lookup_field = "id"
    needs = {
        "list": Action.SELF_SERVICE,
        "create": Action.READ_OWN,
        "grant": Action.GOVERN,
        "decline": Action.GOVERN,
    }

    @extend_schema(parameters=[HostRequestQuery])
    def list(self, request: Request) -> Response:
        status = validated(HostRequestQuery, request.query_params.dict()).get("status")
        return self.page(
            host_requests.visible_requests(self.actor).filter(**{"status": status} if status else {})
        )

    @extend_schema(request=host_requests.AskSerializer, responses={201: shown.HostRequestSerializer})
    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(host_requests.ask(self.actor, request.data)).data, status=201)

    @extend_schema(request=NoteSerializer)
    @action(["POST"], detail=True)
    def grant(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._decide(request, id, grant=True)

    @extend_schema(request=NoteSerializer)
    @action(["POST"], detail=True)
    def decline(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._decide(request, id, grant=False)

    def _decide(self, request: Request, request_id: str, *, grant: bool) -> Response:
        asked = host_requests.find(self.actor, request_id)
        decided = host_requests.decide(
            self.actor, asked, grant=grant, **validated(NoteSerializer, request.data)
        )
        return Response(self.get_serializer(decided).data)
