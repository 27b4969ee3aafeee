from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.sections import SectionViewSet
from apps.api.base.viewsets import AccountView, PublicView, ScopedView, ScopedViewSet
from apps.api.serializers import workspaces as shown
from apps.api.serializers.accounts import EndedSerializer
from apps.core.drf.serializers import Password, Strict, validated
from apps.core.errors import not_found
from apps.tenancy import invitations, keys, members, sign_in_policy, supervision, workspaces
from apps.tenancy.groups import GROUPS
from apps.tenancy.identity import Credential, memberships_of
from apps.tenancy.models import Invitation, Membership, Tenant, Workspace
from apps.tenancy.roles import Action
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS


def _reachable(credential: Credential) -> list[Membership]:
    if credential.sign_in_id:
        return memberships_of(credential.user.id)
    return [(credential.actor or credential.require_actor()).membership]


class MeView(AccountView):
    @extend_schema(responses=shown.MeSerializer)
    def get(self, request: Request) -> Response:
        credential = self.credential
        actor = credential.actor or (credential.require_actor() if credential.workspace_asked else None)
        me = {
            "id": credential.user.id,
            "email": credential.user.email,
            "is_instance_admin": bool(actor and actor.is_instance_admin),
            "email_verified": bool(credential.user.email_verified_at),
            "mfa_enabled": bool(credential.user.mfa_since),
            "closes_at": credential.user.closes_at,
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
        "revoke_sessions": Action.MANAGE_MEMBERS,
    }

    def list(self, request: Request) -> Response:
        return self.page(Membership.of_people())

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(members.find_member(name)).data)

    @extend_schema(request=members.RoleChange)
    def partial_update(self, request: Request, name: str) -> Response:
        member = members.change_role(self.actor, members.find_member(name), request.data)
        return Response(self.get_serializer(member).data)

    def destroy(self, request: Request, name: str) -> Response:
        members.remove_member(self.actor, members.find_member(name))
        return Response(status=204)

    @extend_schema(request=None, responses=EndedSerializer)
    @action(["POST"], detail=True, url_path="sessions/revoke-all")
    def revoke_sessions(self, request: Request, name: str) -> Response:
        return Response({"ended": supervision.end_sessions(self.actor, members.find_member(name).user)})


class LeaveView(ScopedView):
    needs = {"post": Action.READ}

    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        self.signed_in_user()
        validated(Strict, request.data)
        members.leave(self.actor)
        return Response(status=204)


class SignInPolicyView(ScopedView):
    serializer_class = sign_in_policy.SignInPolicySerializer
    needs = {"get": Action.READ, "put": Action.MANAGE_MEMBERS}

    def get(self, request: Request) -> Response:
        return Response(sign_in_policy.present())

    def put(self, request: Request) -> Response:
        sign_in_policy.replace(self.actor, request.data)
        return self.get(request)


class ServiceAccountViewSet(SectionViewSet):
    section = SERVICE_ACCOUNTS


class GroupViewSet(SectionViewSet):
    section = GROUPS


class InvitationViewSet(ScopedViewSet):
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


class AcceptInvitationView(PublicView):
    @extend_schema(request=AcceptanceSerializer, responses={201: shown.UserSerializer})
    def post(self, request: Request) -> Response:
        member = invitations.accept(**validated(AcceptanceSerializer, request.data))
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
