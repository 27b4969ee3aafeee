"""An app that signs in by OAuth, step by step."""

import base64
import hashlib
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

from tests.support.api import fields_in, http_client

CALLBACK = "http://127.0.0.1:1/callback"


def query_of(address):
    return dict(parse_qsl(urlsplit(address).query))


def answer(pages, address, choice="allow", **fields):
    """Opens the consent page, and presses a button."""
    page = pages.http.get(address)
    assert page.status_code == 200, page.text
    return pages.http.post(address, data={**fields_in(page.text), "answer": choice, **fields})


class App:
    def __init__(self, url, client_id=None, **metadata):
        self.url, self.http = url, http_client(url, limits=httpx.Limits(max_keepalive_connections=0))
        metadata = {"client_name": "Notebook", "redirect_uris": [CALLBACK], **metadata}
        self.registered = (
            {"client_id": client_id}
            if client_id
            else self.http.post("/oauth/register", json=metadata).raise_for_status().json()
        )
        self.client_id, self.redirect_uri = self.registered["client_id"], metadata["redirect_uris"][0]
        self.verifier = secrets.token_urlsafe(48)

    def address(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect_uri,
            "state": "a b&c",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "resource": f"{self.url}/mcp",
            **changes,
        }
        return "/oauth/authorize?" + urlencode({name: value for name, value in query.items() if value})

    def code_from(self, pages, workspace=None, **changes):
        chosen = {"workspace": workspace} if workspace else {}
        return query_of(answer(pages, self.address(**changes), **chosen).headers["Location"])["code"]

    def post(self, path, auth=None, **fields):
        return self.http.post(f"/oauth/{path}", data={"client_id": self.client_id, **fields}, auth=auth)

    def trade(self, code, **changes):
        fields = {"code": code, "code_verifier": self.verifier, "redirect_uri": self.redirect_uri, **changes}
        return self.post("token", grant_type="authorization_code", **fields)

    def sign_in(self, pages, **options):
        self.tokens = self.trade(self.code_from(pages, **options)).raise_for_status().json()
        return self

    def refresh(self, refresh_token=None, **fields):
        refresh_token = refresh_token or self.tokens["refresh_token"]
        response = self.post("token", grant_type="refresh_token", refresh_token=refresh_token, **fields)
        if response.is_success:
            self.tokens = response.json()
        return response

    @property
    def token(self):
        return self.tokens["access_token"]

    def rpc(self, method="ping", path="/mcp", headers=None, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return self.http.post(path, json=message, headers=headers)
