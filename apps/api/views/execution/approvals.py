from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedViewSet
from apps.api.serializers.runs import ApprovalSerializer, WholeApprovalSerializer
from apps.approvals import services
from apps.approvals.models import Approval
from apps.core.drf.filters import PeriodQuery, within
from apps.core.drf.serializers import validated
from apps.ledger.actions.doubts import in_tree_of
from apps.observe.runs.approvals import show_approvals
from apps.tenancy.roles import Action


class ApprovalQuery(PeriodQuery):
    status = serializers.ChoiceField(Approval.State.values, required=False)
    run_id = serializers.CharField(
        required=False, help_text="A run at the top of its tree brings its children's."
    )


class ApprovalViewSet(ScopedViewSet):
    serializer_class = ApprovalSerializer
    lookup_field = "id"
    # The request's own rules say who may decide it.
    needs = dict.fromkeys(["list", "retrieve", "approve", "reject"], Action.READ_OWN)

    @extend_schema(parameters=[ApprovalQuery])
    def list(self, request: Request) -> Response:
        query = validated(ApprovalQuery, request.query_params.dict())
        found = services.visible_approvals(self.actor).filter(within(query))
        found = found.filter(Approval.having(query["status"])) if "status" in query else found
        found = found.filter(in_tree_of(query["run_id"])) if "run_id" in query else found
        page = show_approvals(self.actor, self.paginate_queryset(found) or [])
        return self.page_of(page or [], ApprovalSerializer)

    @extend_schema(responses=WholeApprovalSerializer)
    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        [shown] = show_approvals(self.actor, [services.find(self.actor, id)])
        return Response(WholeApprovalSerializer(shown).data)

    @extend_schema(request=services.NoteSerializer)
    @action(["POST"], detail=True)
    def approve(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._shown(
            services.decide(self.actor, services.find(self.actor, id), request.data, approves=True)
        )

    @extend_schema(request=services.NoteSerializer)
    @action(["POST"], detail=True)
    def reject(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._shown(
            services.decide(self.actor, services.find(self.actor, id), request.data, approves=False)
        )

    def _shown(self, approval: Approval) -> Response:
        return Response(ApprovalSerializer(show_approvals(self.actor, [approval])[0]).data)
