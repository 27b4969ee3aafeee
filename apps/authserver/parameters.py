"""Hands a request's parameters to oauthlib."""

from urllib.parse import urlencode

from django.http import QueryDict
from oauthlib.oauth2.rfc6749.errors import InvalidRequestFatalError

MAX_LENGTH = 2048

#: RFC 6749 says to ignore any other. oauthlib would take some, such as `client`, for its own findings.
_KNOWN = """client_id client_secret grant_type response_type redirect_uri scope state resource code
    code_challenge code_challenge_method code_verifier device_code refresh_token token token_type_hint"""


def encoded(given: QueryDict) -> str:
    """The parameters that are read, encoded afresh. An empty one counts as absent."""
    pairs = []
    for name in _KNOWN.split():
        if len(values := {value for value in given.getlist(name) if value}) > 1:
            raise InvalidRequestFatalError(f"Give {name} once.")
        if any(len(value) > MAX_LENGTH or "\x00" in value for value in values):
            raise InvalidRequestFatalError(f"Give {name} as text of up to {MAX_LENGTH} characters.")
        pairs += [(name, value) for value in values]
    return urlencode(pairs, errors="replace")
