"""A tenant's SCIM tokens, and what its identity provider has provisioned with them."""

from functools import partial

from django.db.models import Count
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSetMixin

from apps.api.base.tenants import TenantView
from apps.api.serializers import provisioning as shown
from apps.api.serializers.workspaces import MemberSerializer, WorkspaceSerializer
from apps.tenancy.directory import groups, links, owners, tokens, users
from apps.tenancy.models import DirectoryGroup, DirectoryUser, ScimToken
from apps.tenancy.roles import Action


class _TenantViewSet(ViewSetMixin, TenantView):
    lookup_field = "item"
    lookup_value_regex = "[^/]+"
    needs = {
        "list": Action.AUDIT,
        "create": Action.MANAGE_MEMBERS,
        "destroy": Action.MANAGE_MEMBERS,
    }


class ScimTokenViewSet(_TenantViewSet):
    serializer_class = shown.ScimTokenSerializer

    def list(self, request: Request, name: str) -> Response:
        return self.page(ScimToken.objects.select_related("maker"))

    @extend_schema(request=tokens.NewScimToken, responses={201: shown.IssuedScimTokenSerializer})
    def create(self, request: Request, name: str) -> Response:
        token, secret = tokens.create(self.actor, request.data)
        return Response(
            {**self.get_serializer(token).data, "token": secret, "url": tokens.base_url()}, status=201
        )

    def destroy(self, request: Request, name: str, item: str) -> Response:
        """Revokes the token. What it has provisioned stays."""
        tokens.revoke(self.actor, tokens.find(item))
        return Response(status=204)


class ProvisionedUserViewSet(_TenantViewSet):
    serializer_class = shown.ProvisionedUserSerializer

    def list(self, request: Request, name: str) -> Response:
        """The people whom the identity provider has sent, and the members whom it can find."""
        links.list_members(self.tenant)
        entries = self.paginate_queryset(DirectoryUser.objects.prefetch_related("places__group")) or []
        context = {"memberships": users.memberships_of(self.tenant, entries)}
        return self.page_of(entries, partial(self.serializer_class, context=context))

    def destroy(self, request: Request, name: str, item: str) -> Response:
        """Forgets someone who is deactivated or deleted, so that they can be invited again."""
        users.forget(self.actor, users.find(DirectoryUser.objects.all(), item))
        return Response(status=204)


class ProvisionedGroupViewSet(_TenantViewSet):
    serializer_class = shown.ProvisionedGroupSerializer

    def list(self, request: Request, name: str) -> Response:
        rows = self.paginate_queryset(DirectoryGroup.objects.annotate(size=Count("places"))) or []
        context = {"mappings": groups.mappings_of(self.tenant, rows)}
        return self.page_of(rows, partial(self.serializer_class, context=context))


class OwnerlessWorkspaceViewSet(_TenantViewSet):
    serializer_class = WorkspaceSerializer

    def list(self, request: Request, name: str) -> Response:
        """The workspaces whose last owner has been deactivated."""
        return self.page(owners.ownerless(self.tenant).select_related("tenant"))

    @extend_schema(request=owners.NewOwner, responses={200: MemberSerializer})
    def create(self, request: Request, name: str) -> Response:
        """Gives one of them an owner."""
        member = owners.name_owner(self.actor, request.data)
        return Response(MemberSerializer(member, context=self.get_serializer_context()).data)
