"""The OAuth server's routes for programs. They take no cookie, and answer in OAuth's own shapes."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from oauthlib import oauth2
from oauthlib.oauth2.rfc6749 import errors

from apps.accounts import throttle
from apps.authserver import clients, devices, discovery, parameters
from apps.authserver.validator import Validator
from apps.core.data.documents import read_body
from apps.core.errors import Code, Invalid, SoitError

View = Callable[..., HttpResponse]

_FORM = "application/x-www-form-urlencoded"


def _endpoint(method: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @csrf_exempt
        @wraps(view)
        def serve(request: HttpRequest, **parts: str) -> HttpResponse:
            try:
                if request.method not in (method, "OPTIONS"):
                    raise errors.InvalidRequestError(f"Use {method}.", status_code=405)
                response = view(request, **parts) if request.method == method else HttpResponse(status=204)
            except errors.OAuth2Error as error:
                response = _reply(error.headers, error.json, error.status_code)
            except SoitError as error:
                response = _refusal(error)
            response["Allow"], response["Cache-Control"], response["Vary"] = method, "no-store", "Origin"
            if (origin := request.headers.get("Origin")) in settings.SOIT_ALLOWED_ORIGINS:
                response["Access-Control-Allow-Origin"] = origin
                response["Access-Control-Allow-Headers"] = "Authorization, Content-Type, MCP-Protocol-Version"
            return response

        return serve

    return decorate


@_endpoint("GET")
def server_metadata(request: HttpRequest) -> HttpResponse:
    return JsonResponse(discovery.server_metadata(discovery.issuer_for(request)))


@_endpoint("GET")
def resource_metadata(request: HttpRequest, path: str = "/mcp") -> HttpResponse:
    if (metadata := discovery.resource_metadata(discovery.issuer_for(request), path)) is None:
        raise errors.InvalidRequestError("Only /mcp takes OAuth's tokens.", status_code=404)
    return JsonResponse(metadata)


@_endpoint("POST")
def register(request: HttpRequest) -> HttpResponse:
    metadata = None
    if request.content_type != "multipart/form-data":
        with suppress(Invalid):
            metadata = read_body(request.body)
    return JsonResponse(clients.register(metadata), status=201)


@_endpoint("POST")
def device_authorization(request: HttpRequest) -> HttpResponse:
    validator = _validator_for(request)
    endpoint = oauth2.DeviceAuthorizationEndpoint(
        validator,
        verification_uri=f"{validator.issuer}/device",
        expires_in=int(devices.LIFE.total_seconds()),
        interval=devices.POLL_SECONDS,
        user_code_generator=devices.new_user_code,
    )
    _, codes, _ = endpoint.create_device_authorization_response(**_for_oauthlib(request))
    if validator.client is not clients.COMMAND:
        raise errors.UnauthorizedClientError("Only the soit command may use the device flow.")
    throttle.count(throttle.DEVICE_REQUESTS)
    devices.store(codes["device_code"], codes["user_code"])
    return JsonResponse(codes)


@_endpoint("POST")
def token(request: HttpRequest) -> HttpResponse:
    validator, given = _validator_for(request), _for_oauthlib(request)
    grants = {
        "authorization_code": oauth2.AuthorizationCodeGrant(validator),
        "refresh_token": oauth2.RefreshTokenGrant(validator),
        discovery.DEVICE_GRANT: oauth2.DeviceCodeGrant(validator),
    }
    if request.POST.get("grant_type") not in grants:
        raise errors.UnsupportedGrantTypeError(f"Give one of {', '.join(grants)} as grant_type.")
    endpoint = oauth2.TokenEndpoint("authorization_code", default_token_type=validator, grant_types=grants)
    # A refusal commits too, since it may have revoked a sign-in whose token was used twice.
    with transaction.atomic():
        try:
            headers, body, status = endpoint.create_token_response(**given)
        except errors.OAuth2Error as error:
            headers, body, status = error.headers, error.json, error.status_code
    return _reply(headers, body, status)


@_endpoint("POST")
def revoke(request: HttpRequest) -> HttpResponse:
    endpoint = oauth2.RevocationEndpoint(_validator_for(request))
    return _reply(*endpoint.create_revocation_response(**_for_oauthlib(request)))


def _validator_for(request: HttpRequest) -> Validator:
    return Validator(discovery.issuer_for(request))


def _for_oauthlib(request: HttpRequest) -> dict[str, Any]:
    if request.content_type != _FORM or request.GET:
        raise errors.InvalidRequestError(f"Send every parameter in the body, as {_FORM}.")
    headers = {"Content-Type": _FORM, "Authorization": request.headers.get("Authorization", "")}
    return {"uri": request.path, "body": parameters.encoded(request.POST), "headers": headers}


def _reply(headers: dict[str, str], body: str, status: int) -> HttpResponse:
    response = HttpResponse(body, status=status, headers={**headers, "Content-Type": "application/json"})
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = 'Basic realm="soit"'
    return response


def _refusal(error: SoitError) -> HttpResponse:
    is_passing = error.code in (Code.RATE_LIMITED, Code.SERVICE_UNAVAILABLE)
    name = "temporarily_unavailable" if is_passing else "invalid_request"
    headers = {"Retry-After": str(seconds)} if (seconds := error.details.get("retry_after")) else {}
    return _reply(headers, json.dumps({"error": name, "error_description": error.message}), error.code.status)
