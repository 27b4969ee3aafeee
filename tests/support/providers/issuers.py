"""AWS's STS, Google's token endpoint and Entra ID on one server, and checks of what they have issued."""

import hashlib
import hmac
import json
import re
import secrets
import time
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl, quote

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.providers.common import Refusal, require
from tests.support.upstream import Answer, Upstream

REGION, PROJECT = "us-east-1", "acme-ai"
ACCESS_KEY_ID, SECRET_ACCESS_KEY = "AKIATESTTESTTEST0001", "test/5d1e8b2f4a+access/key0000000000000"
ROLE, EXTERNAL_ID = "arn:aws:iam::123456789012:role/soit", "acme-42"
ENTRA_CLIENT, ENTRA_SECRET = "11111111-2222-3333-4444-555555555555", "test~entra.5d1e8b2f4a-value"
ACCOUNT = f"soit@{PROJECT}.iam.gserviceaccount.com"

_SIGNED = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=([0-9a-f]{64})"
)


@cache
def _private_key(number):
    return rsa.generate_private_key(65537, 2048)


def key_file(number=0):
    """Only the first is known to the issuer."""
    pem = _private_key(number).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "private_key_id": "k1", "private_key": pem.decode()}
    return json.dumps({**account, "client_email": ACCOUNT, "project_id": PROJECT}, indent=2) + "\n"


def check_signature(request, service, keys):
    """Signature Version 4, written from its specification. `keys` has a secret and a session by key id."""
    signed = _SIGNED.fullmatch(request.headers.get("Authorization", ""))
    require(
        signed and signed[1] in keys, "The security token included in the request is invalid.", status=403
    )
    key_id, scope, names, signature = signed.groups()
    (secret, session), moment = keys[key_id], request.headers["X-Amz-Date"]
    age = datetime.now(UTC) - datetime.strptime(f"{moment}+0000", "%Y%m%dT%H%M%SZ%z")
    require(abs(age.total_seconds()) < 300, "Signature expired.", status=403)
    require(
        scope == f"{moment[:8]}/{REGION}/{service}/aws4_request", "Credential is wrongly scoped.", status=403
    )
    require(request.headers["X-Amz-Security-Token"] == session, "The security token is invalid.", status=403)
    require("host" in names.split(";"), "'Host' must be a 'SignedHeader'.", status=403)
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names.split(";"))
    parts = [
        request.method,
        quote(path),
        "&".join(sorted(query.split("&"))),
        headers,
        names,
        _hex(request.body),
    ]
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", moment, scope, _hex("\n".join(parts).encode())])
    is_right = hmac.digest(key, text.encode(), "sha256").hex() == signature
    require(is_right, "The request signature we calculated does not match the one you provided.", status=403)


def _hex(data):
    return hashlib.sha256(data).hexdigest()


class Issuer(Upstream):
    def __init__(self):
        super().__init__()
        self.aws_keys = {ACCESS_KEY_ID: (SECRET_ACCESS_KEY, None)}
        #: The bearer tokens that are good.
        self.tokens = set()
        self.seconds = 3600
        self.default = self._issue

    def _issue(self, request):
        issue = {"/sts": self._role, "/google": self._for_google, "/entra": self._for_entra}[request.path]
        try:
            return issue(request, dict(parse_qsl(request.body.decode())))
        except Refusal as refusal:
            if request.path == "/sts":
                return Answer("<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>", 403)
            return Answer({"error": refusal.message, "error_description": request.body.decode()}, 400)

    def _role(self, request, form):
        check_signature(request, "sts", self.aws_keys)
        wanted = {"Action": "AssumeRole", "Version": "2011-06-15", "RoleArn": ROLE, "ExternalId": EXTERNAL_ID}
        require(wanted.items() <= form.items() and form.get("RoleSessionName"), "AccessDenied")
        key_id, secret, session = (
            f"ASIA{secrets.token_hex(8).upper()}",
            *(secrets.token_urlsafe() for _ in "ab"),
        )
        self.aws_keys[key_id] = secret, session
        return Answer(
            '<AssumeRoleResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleResult>'
            f"<Credentials><AccessKeyId>{key_id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>"
            f"<SessionToken>{session}</SessionToken></Credentials></AssumeRoleResult></AssumeRoleResponse>",
            headers={"Content-Type": "text/xml"},
        )

    def _for_google(self, request, form):
        require(form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer", "unsupported_grant_type")
        expected = {"audience": "https://oauth2.googleapis.com/token", "issuer": ACCOUNT}
        try:
            claims = jwt.decode(form["assertion"], _private_key(0).public_key(), ["RS256"], **expected)
        except jwt.InvalidTokenError:
            raise Refusal("invalid_grant") from None
        require(claims["exp"] <= time.time() + 3600, "invalid_grant")
        require(claims["scope"] == "https://www.googleapis.com/auth/cloud-platform", "invalid_scope")
        return self._bearer()

    def _for_entra(self, request, form):
        require(form["grant_type"] == "client_credentials", "unsupported_grant_type")
        require((form["client_id"], form["client_secret"]) == (ENTRA_CLIENT, ENTRA_SECRET), "invalid_client")
        require(form["scope"] == "https://cognitiveservices.azure.com/.default", "invalid_scope")
        return self._bearer()

    def _bearer(self):
        self.tokens.add(token := f"ya29.{secrets.token_urlsafe()}")
        return Answer({"access_token": token, "expires_in": self.seconds, "token_type": "Bearer"})

    def check_bearer(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        require(token in self.tokens, "Request had invalid authentication credentials.", status=401)
