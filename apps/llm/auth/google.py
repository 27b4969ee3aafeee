"""Gets an access token for a Google service account. google-auth signs, and our own client sends."""

import json
import time

from apps.core.loop import in_turn
from apps.llm.auth.exchange import Issued, NoToken, TokenEndpoint

TOKEN_URL = "https://oauth2.googleapis.com/token"
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_ASSERTION_SECONDS = 600


async def token_for(key_file: str, endpoint: TokenEndpoint) -> Issued:
    assertion = await in_turn(_assertion_from, key_file)
    return await endpoint.grant(
        {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
    )


def _assertion_from(key_file: str) -> str:
    """Only the key and the address are read. The file's URLs, and any program that it names, are not used."""
    from google.auth import crypt, exceptions, jwt

    try:
        account, now = json.loads(key_file.encode()), int(time.time())
        claims = {"iss": account["client_email"], "scope": SCOPE, "aud": TOKEN_URL}
        signer = crypt.RSASigner.from_service_account_info(account)  # type: ignore[no-untyped-call]
        token: bytes = jwt.encode(signer, {**claims, "iat": now, "exp": now + _ASSERTION_SECONDS})  # type: ignore[no-untyped-call]
    except (ValueError, LookupError, TypeError, AttributeError, exceptions.GoogleAuthError):
        message = "The provider's credential is not a service account's key. Give the whole of its JSON file."
        raise NoToken(message, may_pass=False) from None
    return token.decode()
