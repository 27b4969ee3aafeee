from django.contrib.auth import update_session_auth_hash
from drf_spectacular.utils import OpenApiParameter, PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSetMixin

from apps.accounts import audit_events, factors, fields, links, services, sessions, sign_in
from apps.accounts.models import Method, SignIn, live_sign_ins, people
from apps.api.base.viewsets import AccountView, PublicView, ScopedView, ScopedViewSet
from apps.api.serializers import accounts as shown
from apps.audit.services import INSTANCE
from apps.authserver import app_sessions
from apps.core.drf.serializers import Password, Strict, validated
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import account_closure, recovery, supervision
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class LoginSerializer(Strict):
    email = serializers.CharField(max_length=254)
    password = Password()


class CodeSerializer(Strict):
    code = serializers.CharField(max_length=64, help_text="From the authenticator app, or a recovery code.")


class AnswerSerializer(CodeSerializer):
    mfa_token = serializers.CharField(max_length=256)


class RefreshSerializer(Strict):
    refresh_token = serializers.CharField(max_length=256)


class PasswordSerializer(Strict):
    current_password = Password()
    new_password = Password()


class PresenceSerializer(Strict):
    password = Password(default="", help_text="Needed unless you signed in within the last 10 minutes.")


class AddressSerializer(Strict):
    email = fields.Address()


class TokenSerializer(Strict):
    token = serializers.CharField(max_length=256, help_text="The last part of the link.")


class VerificationSerializer(TokenSerializer):
    set_up_by_me = serializers.BooleanField(
        default=False,
        help_text="Needed for an account that a passed-on invitation made.",
    )


class ResetSerializer(TokenSerializer):
    password = Password()
    keep_api_keys = serializers.BooleanField(default=False, help_text="Otherwise your keys are revoked.")


def _tokens(sign_in: SignIn) -> Response:
    return Response(shown.TokenPairSerializer(sessions.issue_tokens(sign_in)).data)


class LoginView(PublicView):
    @extend_schema(
        request=LoginSerializer,
        responses=PolymorphicProxySerializer(
            "Admission", [shown.TokenPairSerializer, shown.ChallengeSerializer], None
        ),
    )
    def post(self, request: Request) -> Response:
        user = services.authenticate(**validated(LoginSerializer, request.data))
        if isinstance(admitted := sign_in.admit(user, Method.PASSWORD), SignIn):
            return _tokens(admitted)
        return Response(shown.ChallengeSerializer(admitted).data)


class AnswerView(PublicView):
    @extend_schema(request=AnswerSerializer, responses=shown.TokenPairSerializer)
    def post(self, request: Request) -> Response:
        try:
            return _tokens(sign_in.answer(**validated(AnswerSerializer, request.data)))
        except factors.WrongCode as error:
            raise SoitError(Code.UNAUTHORIZED, error.problems["code"], {"field": "code"}) from None


class RefreshView(PublicView):
    @extend_schema(request=RefreshSerializer, responses=shown.TokenPairSerializer)
    def post(self, request: Request) -> Response:
        pair = sessions.refresh(**validated(RefreshSerializer, request.data))
        return Response(shown.TokenPairSerializer(pair).data)


class LogoutView(AccountView):
    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        sessions.end_one(self.signed_in_user(), self.credential.sign_in_id, "signed_out")
        return Response(status=204)


class ResetViewSet(ViewSetMixin, PublicView):
    @extend_schema(request=AddressSerializer, responses={202: None})
    def create(self, request: Request) -> Response:
        """Mails a link if there is such an account. The answer is the same either way."""
        links.ask_for_reset(**validated(AddressSerializer, request.data))
        return Response(status=202)

    @extend_schema(request=ResetSerializer, responses={204: None})
    @action(["POST"], detail=False)
    def confirm(self, request: Request) -> Response:
        recovery.reset_password(**validated(ResetSerializer, request.data))
        return Response(status=204)


class PasswordView(AccountView):
    @extend_schema(request=PasswordSerializer, responses={204: None})
    def post(self, request: Request) -> Response:
        user = self.signed_in_user()
        data = validated(PasswordSerializer, request.data)
        services.change_password(
            user, data["current_password"], data["new_password"], keep_sign_in_id=self.credential.sign_in_id
        )
        if "Authorization" not in request.headers:
            update_session_auth_hash(request, user)
        return Response(status=204)


class VerificationViewSet(ViewSetMixin, AccountView):
    @extend_schema(request=None, responses={202: None})
    def create(self, request: Request) -> Response:
        links.ask_for_verification(self.signed_in_user())
        return Response(status=202)

    @extend_schema(request=VerificationSerializer, responses={204: None})
    @action(["POST"], detail=False)
    def confirm(self, request: Request) -> Response:
        recovery.verify_email(self.signed_in_user(), **validated(VerificationSerializer, request.data))
        return Response(status=204)


class FactorView(AccountView):
    @extend_schema(responses=shown.FactorSerializer)
    def get(self, request: Request) -> Response:
        user = self.signed_in_user()
        return Response(
            {"enabled": bool(user.mfa_since), "recovery_codes_left": factors.recovery_codes_left(user)}
        )

    @extend_schema(request=PresenceSerializer, responses={201: shown.EnrolmentSerializer})
    def post(self, request: Request) -> Response:
        """Begins an enrolment, which `POST /me/mfa/confirm` finishes."""
        user, sign_in_id = self.signed_in_user(), self.credential.sign_in_id
        begun = factors.begin(user, sign_in_id, **validated(PresenceSerializer, request.data))
        return Response(shown.EnrolmentSerializer(begun).data, status=201)


class FactorViewSet(ViewSetMixin, AccountView):
    @extend_schema(request=CodeSerializer, responses=shown.RecoveryCodesSerializer)
    @action(["POST"], detail=False)
    def confirm(self, request: Request) -> Response:
        user, sign_in_id = self.signed_in_user(), self.credential.sign_in_id
        codes = factors.confirm(user, sign_in_id, **validated(CodeSerializer, request.data))
        return Response({"recovery_codes": codes})

    @extend_schema(request=CodeSerializer, responses=shown.RecoveryCodesSerializer)
    @action(["POST"], detail=False, url_path="recovery-codes")
    def recovery_codes(self, request: Request) -> Response:
        codes = factors.renew_recovery_codes(self.signed_in_user(), **validated(CodeSerializer, request.data))
        return Response({"recovery_codes": codes})

    @extend_schema(request=CodeSerializer, responses={204: None})
    @action(["POST"], detail=False)
    def disable(self, request: Request) -> Response:
        factors.disable(self.signed_in_user(), **validated(CodeSerializer, request.data))
        return Response(status=204)


class OwnSessionViewSet(ViewSetMixin, AccountView):
    serializer_class = shown.SessionSerializer
    lookup_field = "id"

    def list(self, request: Request) -> Response:
        return self.page(live_sign_ins().filter(user=self.signed_in_user()).select_related("user"))

    @extend_schema(parameters=[OpenApiParameter("id", str, "path")])
    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        sessions.end_one(self.signed_in_user(), id)
        return Response(status=204)

    @extend_schema(request=None, responses=shown.EndedSerializer)
    @action(["POST"], detail=False, url_path="revoke-all")
    def revoke_all(self, request: Request) -> Response:
        """All but the current one."""
        return Response({"ended": sessions.end_all(self.signed_in_user(), but=self.credential.sign_in_id)})


class HistoryViewSet(ViewSetMixin, AccountView):
    serializer_class = shown.AttemptSerializer

    def list(self, request: Request) -> Response:
        with in_workspace(INSTANCE):
            return self.page(audit_events.sign_in_history(self.signed_in_user()))


class SuspendedMembershipViewSet(ViewSetMixin, AccountView):
    """The memberships that your account had when you took it over, until you keep or leave each."""

    serializer_class = shown.SuspendedMembershipSerializer

    def list(self, request: Request) -> Response:
        with unscoped():
            return self.page(recovery.suspended_memberships(self.signed_in_user()))

    @extend_schema(request=recovery.MembershipChoice, responses={204: None})
    def create(self, request: Request) -> Response:
        recovery.choose_memberships(self.signed_in_user(), request.data)
        return Response(status=204)


class ClosureView(AccountView):
    @extend_schema(request=PresenceSerializer, responses={202: shown.AccountSerializer})
    def post(self, request: Request) -> Response:
        user, sign_in_id = self.signed_in_user(), self.credential.sign_in_id
        closed = account_closure.close(user, sign_in_id, **validated(PresenceSerializer, request.data))
        return Response(shown.AccountSerializer(closed).data, status=202)

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        account_closure.keep(self.signed_in_user())
        return Response(status=204)


class AgentTokenView(ScopedView):
    needs = {"post": Action.SELF_SERVICE}

    @extend_schema(request=None, responses={201: shown.AgentTokenSerializer})
    def post(self, request: Request) -> Response:
        """A short-lived token for a coding agent. It acts as you, in this workspace, at /v1 and /mcp only."""
        return Response(app_sessions.token_for_agents(self.actor), status=201)


class SessionViewSet(ScopedViewSet):
    """The live sessions of the workspace's members."""

    level = Level.BOTH
    serializer_class = shown.SessionSerializer
    lookup_field = "id"
    needs = {"list": Action.AUDIT, "destroy": Action.MANAGE_MEMBERS}

    def list(self, request: Request) -> Response:
        return self.page(supervision.members_sessions())

    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        supervision.end_session(self.actor, supervision.find_session(supervision.members_sessions(), id))
        return Response(status=204)


class AccountViewSet(ScopedViewSet):
    """Every account of the instance, for an instance admin."""

    level = Level.BOTH
    serializer_class = shown.AccountSerializer
    needs = dict.fromkeys(["list", "sessions", "revoke_sessions"], Action.READ)

    def list(self, request: Request) -> Response:
        self.actor.require_instance_admin()
        return self.page(people())

    @extend_schema(responses=shown.SessionSerializer(many=True))
    @action(["GET"], detail=True, serializer_class=shown.SessionSerializer)
    def sessions(self, request: Request, name: str) -> Response:
        user = supervision.find_account(self.actor, name)
        return self.page(live_sign_ins().filter(user=user).select_related("user"))

    @extend_schema(request=None, responses=shown.EndedSerializer)
    @action(["POST"], detail=True, url_path="sessions/revoke-all")
    def revoke_sessions(self, request: Request, name: str) -> Response:
        return Response(
            {"ended": supervision.end_sessions(self.actor, supervision.find_account(self.actor, name))}
        )
