from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api import password_field
from apps.core.errors import not_found
from apps.core.serializers import Strict, validated
from apps.tenancy import keys, members, workspaces
from apps.tenancy import representations as shown
from apps.tenancy.collections import SectionViewSet
from apps.tenancy.groups import GROUPS
from apps.tenancy.identity import Credential, memberships_of
from apps.tenancy.models import Invitation, Membership, Tenant, Workspace
from apps.tenancy.roles import Action
from apps.tenancy.viewsets import AccountView, PublicView, ScopedViewSet


def _reachable(credential: Credential) -> list[Membership]:
    if credential.sign_in_id:
        return memberships_of(credential.user.id)
    return [credential.require_actor().membership]


class MeView(AccountView):
    @extend_schema(responses=shown.MeSerializer)
    def get(self, request: Request) -> Response:
        credential = self.credential
        actor = credential.require_actor() if credential.workspace_asked else credential.actor
        me = {
            "id": credential.user.id,
            "email": credential.user.email,
            "is_instance_admin": bool(actor and actor.is_instance_admin),
            "role": actor and actor.role,
            "workspace": actor and actor.membership,
            "workspaces": _reachable(credential),
            "scopes": actor and actor.api_key and actor.api_key.scopes,
        }
        return Response(shown.MeSerializer(me).data)


class TenantViewSet(ScopedViewSet):
    serializer_class = shown.TenantSerializer
    needs = {"list": Action.READ, "create": Action.READ}

    def list(self, request: Request) -> Response:
        if self.actor.is_instance_admin:
            return self.page(Tenant.objects.all())
        return self.page(
            Tenant.objects.filter(id__in=[m.workspace.tenant_id for m in _reachable(self.credential)])
        )

    @extend_schema(request=workspaces.NewTenant, responses={201: shown.CreatedTenantSerializer})
    def create(self, request: Request) -> Response:
        workspace = workspaces.create_tenant(self.actor, request.data)
        return Response(shown.CreatedTenantSerializer(workspace.tenant).data, status=201)


class WorkspaceViewSet(ScopedViewSet):
    serializer_class = shown.WorkspaceSerializer
    needs = {"list": Action.READ, "create": Action.READ}

    def list(self, request: Request) -> Response:
        ids = [membership.workspace_id for membership in _reachable(self.credential)]
        return self.page(Workspace.objects.filter(id__in=ids).select_related("tenant"))

    @extend_schema(request=workspaces.NewWorkspace)
    def create(self, request: Request) -> Response:
        return Response(
            self.get_serializer(workspaces.create_workspace(self.actor, request.data)).data, status=201
        )


class MemberViewSet(ScopedViewSet):
    serializer_class = shown.MemberSerializer
    needs = {
        "list": Action.READ,
        "retrieve": Action.READ,
        "partial_update": Action.MANAGE_MEMBERS,
        "destroy": Action.MANAGE_MEMBERS,
    }

    def list(self, request: Request) -> Response:
        return self.page(Membership.objects.select_related("user"))

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(members.find_member(name)).data)

    @extend_schema(request=members.RoleChange)
    def partial_update(self, request: Request, name: str) -> Response:
        member = members.change_role(self.actor, members.find_member(name), request.data)
        return Response(self.get_serializer(member).data)

    def destroy(self, request: Request, name: str) -> Response:
        members.remove_member(self.actor, members.find_member(name))
        return Response(status=204)


class GroupViewSet(SectionViewSet):
    section = GROUPS


class InvitationViewSet(ScopedViewSet):
    serializer_class = shown.InvitationSerializer
    needs = {"list": Action.AUDIT, "create": Action.MANAGE_MEMBERS, "destroy": Action.MANAGE_MEMBERS}

    def list(self, request: Request) -> Response:
        return self.page(Invitation.objects.all())

    @extend_schema(request=members.NewInvitation, responses={201: shown.IssuedInvitationSerializer})
    def create(self, request: Request) -> Response:
        issued = members.invite(self.actor, request.data)
        return Response(
            {**self.get_serializer(issued.invitation).data, "token": issued.token, "url": issued.url}, 201
        )

    def destroy(self, request: Request, name: str) -> Response:
        if (invitation := Invitation.objects.filter(id=name).first()) is None:
            raise not_found("invitation", name)
        members.withdraw_invitation(self.actor, invitation)
        return Response(status=204)


class AcceptanceSerializer(Strict):
    token = serializers.CharField(max_length=256)
    password = password_field()


class AcceptInvitationView(PublicView):
    @extend_schema(request=AcceptanceSerializer, responses={201: shown.UserSerializer})
    def post(self, request: Request) -> Response:
        member = members.accept_invitation(**validated(AcceptanceSerializer, request.data))
        return Response(shown.UserSerializer(member.user).data, status=201)


class ApiKeyViewSet(ScopedViewSet):
    serializer_class = shown.ApiKeySerializer
    needs = {
        "list": Action.READ,
        "retrieve": Action.READ,
        "create": Action.READ,
        "rotate": Action.READ,
        "destroy": Action.READ_OWN,
    }

    def list(self, request: Request) -> Response:
        return self.page(keys.visible_keys(self.actor))

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(keys.find_key(self.actor, name)).data)

    @extend_schema(request=keys.Rotation, responses={201: shown.IssuedApiKeySerializer})
    @action(["POST"], detail=True)
    def rotate(self, request: Request, name: str) -> Response:
        key, token = keys.rotate_key(self.actor, keys.find_key(self.actor, name), request.data)
        return Response({**self.get_serializer(key).data, "key": token}, 201)

    @extend_schema(request=keys.NewApiKey, responses={201: shown.IssuedApiKeySerializer})
    def create(self, request: Request) -> Response:
        row, key = keys.create_key(self.actor, request.data)
        return Response({**self.get_serializer(row).data, "key": key}, status=201)

    def destroy(self, request: Request, name: str) -> Response:
        keys.revoke_key(self.actor, keys.find_key(self.actor, name))
        return Response(status=204)
