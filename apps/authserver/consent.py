"""An app's request for a person's consent, and their answer, which goes back by way of the browser."""

import re
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.http import QueryDict
from django.utils import timezone
from oauthlib.common import Request, add_params_to_uri
from oauthlib.oauth2 import AuthorizationCodeGrant
from oauthlib.oauth2.rfc6749 import errors

from apps.accounts import throttle
from apps.authserver import clients, parameters
from apps.authserver.models import AuthorizationCode, Client
from apps.authserver.validator import Validator
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.errors import Code, SoitError
from apps.tenancy import identity
from apps.tenancy.identity import Credential
from apps.tenancy.levels import Level
from apps.tenancy.models import Membership

CODE_LIFE = timedelta(minutes=5)

_S256_CHALLENGE = re.compile(r"[\w-]{43}", re.ASCII)


@dataclass(frozen=True)
class Ask:
    """A request from a known client, whose return address is one of its own."""

    client: Client
    redirect_uri: str
    state: str | None
    issuer: str
    challenge: str = ""
    mcp_server: str = ""
    #: What else is wrong with the request. The app should be told, and nobody asked.
    fault: errors.OAuth2Error | None = None

    @property
    def is_the_command(self) -> bool:
        return self.client is clients.COMMAND

    def way_back(self, **answer: str) -> str:
        """`iss` lets the app check which server has answered (RFC 9207)."""
        state = {"state": self.state} if self.state else {}
        return str(add_params_to_uri(self.redirect_uri, {**answer, **state, "iss": self.issuer}))


def read(query: QueryDict, issuer: str) -> Ask:
    """Raises if the client or its return address is wrong. The browser must then be sent nowhere."""
    validator = Validator(issuer)
    try:
        request = Request(f"/?{parameters.encoded(query)}")
        AuthorizationCodeGrant(validator).validate_authorization_request(request)
        if request.code_challenge_method != "S256" or not _S256_CHALLENGE.fullmatch(request.code_challenge):
            raise errors.InvalidRequestError("Give a code_challenge by the code_challenge_method S256.")
        rest = {"challenge": request.code_challenge, "mcp_server": validator.mcp_server_asked(request)}
    except errors.InvalidClientIdError:
        message = "This app is not registered here, or no longer is. In the app, sign out and connect again."
        raise SoitError(Code.VALIDATION_ERROR, message) from None
    except errors.FatalClientError as error:
        message = f"The app that sent you here made a mistake: {error.description} Tell its makers."
        raise SoitError(Code.VALIDATION_ERROR, message) from None
    except errors.OAuth2Error as error:
        rest = {"fault": error}
    return Ask(validator.client, request.redirect_uri, request.state, issuer, **rest)


def choices_for(credential: Credential) -> list[Membership]:
    """The memberships that the person could let an app act as."""
    memberships = identity.memberships_of(credential.user.id)
    return [
        one for one in memberships if Level.WORKSPACE.serves(one.workspace) and not one.workspace.is_archived
    ]


def allow(credential: Credential, ask: Ask, workspace_id: str) -> str:
    """Returns the address that takes the code to the app. The `soit` command is tied to no workspace."""
    member_id = ""
    if not ask.is_the_command:
        if workspace_id not in [one.workspace_id for one in choices_for(credential)]:
            raise SoitError(Code.VALIDATION_ERROR, "Choose one of your workspaces.")
        member_id = identity.from_sign_in(credential.sign_in_id, workspace_id).require_actor().membership.id
    throttle.count(throttle.CONSENTS, credential.user.email)
    code, now = new_token("soitg"), timezone.now()
    with transaction.atomic():
        Client.objects.filter(id=ask.client.id).update(allowed_at=now)
        AuthorizationCode.objects.create(
            code_hash=hash_token(code),
            client_id=ask.client.id,
            sign_in_id=credential.sign_in_id,
            member_id=member_id,
            mcp_server=ask.mcp_server,
            redirect_uri=ask.redirect_uri,
            challenge=ask.challenge,
            expires_at=now + CODE_LIFE,
        )
    return ask.way_back(code=code)
