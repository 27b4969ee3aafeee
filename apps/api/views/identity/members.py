"""Members, groups, service accounts and invitations."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.sections import SectionViewSet
from apps.api.base.viewsets import PublicView, ScopedView, ScopedViewSet
from apps.api.serializers import workspaces as shown
from apps.api.serializers.accounts import EndedSerializer
from apps.core.drf.serializers import Password, Strict, validated
from apps.core.errors import not_found
from apps.tenancy import invitations, members, supervision
from apps.tenancy.groups import GROUPS
from apps.tenancy.levels import Level
from apps.tenancy.models import Invitation, Membership
from apps.tenancy.roles import Action
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS


class MemberViewSet(ScopedViewSet, EditableView):
    level = Level.BOTH
    etag_fields = ("id", "role", "cost_center")
    serializer_class = shown.MemberSerializer
    needs = {
        "list": Action.READ,
        "retrieve": Action.READ,
        "partial_update": Action.MANAGE_MEMBERS,
        "destroy": Action.MANAGE_MEMBERS,
        "revoke_sessions": Action.MANAGE_MEMBERS,
    }

    def list(self, request: Request) -> Response:
        return self.page(Membership.of_people())

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(members.find_member(name)).data)

    @extend_schema(request=members.MemberChange)
    def partial_update(self, request: Request, name: str) -> Response:
        member = members.change_member(self.actor, members.find_member(name), request.data)
        return Response(self.get_serializer(member).data)

    def destroy(self, request: Request, name: str) -> Response:
        members.remove_member(self.actor, members.find_member(name))
        return Response(status=204)

    @extend_schema(request=None, responses=EndedSerializer)
    @action(["POST"], detail=True, url_path="sessions/revoke-all")
    def revoke_sessions(self, request: Request, name: str) -> Response:
        return Response({"ended": supervision.end_sessions(self.actor, members.find_member(name).user)})


class LeaveView(ScopedView):
    level = Level.BOTH
    needs = {"post": Action.SELF_SERVICE}

    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        self.signed_in_user()
        validated(Strict, request.data)
        members.leave(self.actor)
        return Response(status=204)


class ServiceAccountViewSet(SectionViewSet):
    level = Level.BOTH
    section = SERVICE_ACCOUNTS


class GroupViewSet(SectionViewSet):
    section = GROUPS


class InvitationViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = shown.InvitationSerializer
    needs = {"list": Action.AUDIT, "create": Action.MANAGE_MEMBERS, "destroy": Action.MANAGE_MEMBERS}

    def list(self, request: Request) -> Response:
        return self.page(Invitation.objects.all())

    @extend_schema(request=invitations.NewInvitation, responses={201: shown.IssuedInvitationSerializer})
    def create(self, request: Request) -> Response:
        issued = invitations.invite(self.actor, request.data)
        return Response(
            {**self.get_serializer(issued.invitation).data, "token": issued.token, "url": issued.url}, 201
        )

    def destroy(self, request: Request, name: str) -> Response:
        if (invitation := Invitation.objects.filter(id=name).first()) is None:
            raise not_found("invitation", name)
        invitations.withdraw(self.actor, invitation)
        return Response(status=204)


class AcceptanceSerializer(Strict):
    token = serializers.CharField(max_length=256)
    password = Password()
    code = serializers.CharField(max_length=64, default="", help_text="If the account has a second factor.")
    take_over = serializers.BooleanField(
        default=False,
        help_text="With the mailed link: give an unverified account this password, and shut others out.",
    )
    set_up_by_me = serializers.BooleanField(
        default=False,
        help_text="With the mailed link and an unverified account: nobody else gave you its password.",
    )


class AcceptInvitationView(PublicView):
    @extend_schema(request=AcceptanceSerializer, responses={201: shown.UserSerializer})
    def post(self, request: Request) -> Response:
        member = invitations.accept(**validated(AcceptanceSerializer, request.data))
        return Response(shown.UserSerializer(member.user).data, status=201)
