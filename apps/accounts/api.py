from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts import services
from apps.core.serializers import Strict, validated
from apps.tenancy.viewsets import AccountView, PublicView


def password_field() -> serializers.CharField:
    return serializers.CharField(max_length=1024, trim_whitespace=False)


class LoginSerializer(Strict):
    email = serializers.CharField(max_length=254)
    password = password_field()


class RefreshSerializer(Strict):
    refresh_token = serializers.CharField(max_length=256)


class PasswordSerializer(Strict):
    current_password = password_field()
    new_password = password_field()


class TokenPairSerializer(serializers.Serializer[Any]):
    access_token = serializers.CharField()
    refresh_token = serializers.CharField()
    token_type = serializers.CharField()
    expires_in = serializers.IntegerField()


class LoginView(PublicView):
    @extend_schema(request=LoginSerializer, responses=TokenPairSerializer)
    def post(self, request: Request) -> Response:
        user = services.authenticate(**validated(LoginSerializer, request.data))
        return Response(
            TokenPairSerializer(services.issue_tokens(services.start_sign_in(user, request))).data
        )


class RefreshView(PublicView):
    @extend_schema(request=RefreshSerializer, responses=TokenPairSerializer)
    def post(self, request: Request) -> Response:
        return Response(
            TokenPairSerializer(services.refresh(**validated(RefreshSerializer, request.data))).data
        )


class LogoutView(AccountView):
    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        services.end_sign_in(self.signed_in_user(), self.credential.sign_in_id)
        return Response(status=204)


class PasswordView(AccountView):
    @extend_schema(request=PasswordSerializer, responses={204: None})
    def post(self, request: Request) -> Response:
        user = self.signed_in_user()
        data = validated(PasswordSerializer, request.data)
        services.change_password(
            user, data["current_password"], data["new_password"], keep_sign_in_id=self.credential.sign_in_id
        )
        return Response(status=204)
