"""Discovery, registration, consent and the token endpoint."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.apps import apps
from django.core import serializers
from django.utils import timezone

from apps.accounts import sessions, throttle
from apps.accounts import sweeper as account_sweeper
from apps.accounts.models import AccessToken
from apps.authserver import redirects, sweeper
from apps.authserver.models import AuthorizationCode, Client
from apps.tenancy.models import Membership
from tests.support.api import Api, Pages, fields_in, text_of
from tests.support.apps import CALLBACK, App, answer, query_of
from tests.support.workspaces import PASSWORD, Workspace


def error_of(response):
    return response.status_code, response.json()["error"]


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/mcp/crm"])
def test_a_challenge_leads_to_the_metadata_of_the_address_that_was_called(server, app, path):
    challenge = app.http.post(path, json={}).headers["WWW-Authenticate"]

    address = f"{server}/.well-known/oauth-protected-resource{path}"
    assert challenge == f'Bearer realm="soit", resource_metadata="{address}", scope="mcp"'
    resource = app.http.get(address).json()
    assert (resource["resource"], resource["authorization_servers"]) == (server + path, [server])


def test_the_issuer_is_the_public_url_unless_that_is_only_local(server, app, settings):
    def issuer(**headers):
        return app.http.get("/.well-known/oauth-authorization-server", headers=headers).json()["issuer"]

    assert issuer(Host="localhost:9200") == "http://localhost:9200"
    settings.SOIT_PUBLIC_URL = "https://soit.example.com"
    assert issuer(Host="localhost:9200") == "https://soit.example.com"
    assert app.http.get("/.well-known/oauth-protected-resource").json()["resource"].endswith(".com/mcp")
    assert app.http.get("/.well-known/oauth-protected-resource/api/v1").status_code == 404


def test_only_allowed_origins_can_read_the_answers(app, settings):
    settings.SOIT_ALLOWED_ORIGINS = ["https://app.example.com"]

    for origin, allowed in [("https://app.example.com",) * 2, ("https://other.example.com", None)]:
        response = app.http.options("/oauth/token", headers={"Origin": origin})
        assert (response.status_code, response.headers.get("Access-Control-Allow-Origin")) == (204, allowed)


@pytest.mark.parametrize(
    ("uri", "is_allowed"),
    [
        *((f"http://{host}/cb", True) for host in ("127.0.0.1:5000", "[::1]:5000", "localhost")),
        ("https://app.example.com/cb?tenant=1", True),
        ("cursor://anysphere.cursor-mcp/oauth/callback", True),
        ("com.example.app:/cb", True),
        *((f"{scheme}://a.example/cb", False) for scheme in ("x-safari-https", "googlechromes", "smb")),
        *((uri, False) for uri in ("microsoft-edge:https://a.example/cb", "web+foo:cb", "web+a.b:cb")),
        *((f"http://{host}/cb", False) for host in ("example.com", "localhost.example.com", "localhost:x")),
        *(
            (f"https://{rest}", False)
            for rest in ("a.example/#x", "a.example@b.example/", "/cb", "ä.example/")
        ),
        *((f"https://a.example{rest}", False) for rest in ("\\@b.example/", "/\n", "/ x", "/" + "x" * 500)),
        *((uri, False) for uri in ("JavaScript:alert(1)", "data:text/html,x", "file:///x", "/cb", "")),
    ],
)
def test_which_return_addresses_may_be_registered(uri, is_allowed):
    assert (redirects.fault_in(uri) == "") is is_allowed


@pytest.mark.parametrize(
    ("given", "registered", "matches"),
    [
        ("http://127.0.0.1:5001/cb", "http://127.0.0.1:5000/cb", True),
        ("http://localhost:5001/cb", "http://localhost/cb", True),
        ("http://127.0.0.1:5000/other", "http://127.0.0.1:5000/cb", False),
        ("http://127.0.0.1:5000/cb?x=1", "http://127.0.0.1:5000/cb", False),
        ("http://localhost:5000/cb", "http://127.0.0.1:5000/cb", False),
        ("http://127.0.0.1:5000@a.example/cb", "http://127.0.0.1:5000/cb", False),
        ("https://a.example:444/cb", "https://a.example/cb", False),
        ("https://a.example/cb/more", "https://a.example/cb", False),
    ],
)
def test_only_a_loopback_port_may_differ_from_what_was_registered(given, registered, matches):
    assert redirects.matches(given, registered) is matches


def test_a_bad_registration_is_told_what_is_wrong_and_stores_nothing(app):
    before = Client.objects.count()
    changes = [
        *(
            {"redirect_uris": uris}
            for uris in (None, [], [1], CALLBACK, [CALLBACK] * 11, ["http://a.example"])
        ),
        *({"client_name": name} for name in (1, "x" * 101, "a\u202eb", "a\x00")),
        {"token_endpoint_auth_method": "private_key_jwt"},
        {"grant_types": ["client_credentials"]},
        {"response_types": "code"},
    ]

    for change in changes:
        response = app.http.post("/oauth/register", json={"redirect_uris": [CALLBACK], **change})
        assert (response.status_code, response.json()["error_description"][:10]) == (400, min(change)[:10])
    for body in ("[]", "{", b"\xff", '{"redirect_uris": ["\\ud800"]}'):
        assert app.http.post("/oauth/register", content=body).status_code == 400
    assert app.http.post("/oauth/register", content="x" * 70_000).status_code == 413
    assert Client.objects.count() == before


def test_registrations_are_throttled_and_those_that_nobody_uses_are_swept(server, empty, monkeypatch):
    Client.objects.all().delete()
    monkeypatch.setitem(throttle.REGISTRATIONS.by_address, 300, 6)
    monkeypatch.setattr(sweeper, "MAX_UNUSED", 2)
    used, forgotten, stale, _, *newest = (App(server) for _ in range(6))
    used.sign_in(empty.owner.pages)
    Client.objects.filter(id=forgotten.client_id).update(allowed_at=timezone.now() - timedelta(days=195))

    refused = used.http.post("/oauth/register", json={"redirect_uris": [CALLBACK]})
    assert (refused.status_code, "Retry-After" in refused.headers) == (429, True)
    sweeper.sweep()
    assert {one.id for one in Client.objects.all()} == {one.client_id for one in (used, *newest)}

    Client.objects.update(created_at=timezone.now() - timedelta(days=8))
    for model in (AuthorizationCode, AccessToken):
        model.objects.update(expires_at=timezone.now())
    sweeper.sweep()
    account_sweeper.sweep()
    assert [one.id for one in Client.objects.all()] == [used.client_id]
    assert (AuthorizationCode.objects.count(), AccessToken.objects.count()) == (0, 0)
    assert "not registered here" in empty.owner.pages.http.get(stale.address()).text
    assert used.refresh().is_success


def test_consent_follows_signing_in_and_names_the_app_its_address_and_the_workspace(server, empty):
    app = App(server, client_name="<b>Notebook</b>", redirect_uris=["https://app.example.com/cb?a=1"])
    login = (pages := Pages(server)).get(app.address())

    given = {**fields_in(login.text), "login": empty.owner.email, "password": PASSWORD}
    page = pages.http.post("/accounts/login/", data=given, follow_redirects=True)

    for shown in ("Allow <b>Notebook</b>?", "the website app.example.com", empty.name, empty.owner.email):
        assert shown in text_of(page)
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert pages.http.post(app.address(), data={"answer": "allow"}).status_code == 403
    denied = answer(pages, app.address(), "deny").headers["Location"]
    assert query_of(denied) == {"a": "1", "error": "access_denied", "state": "a b&c", "iss": server}
    assert not AuthorizationCode.objects.filter(client_id=app.client_id).exists()


@pytest.mark.parametrize("uri", ["cursor://app/oauth/callback", "com.example.app:/cb", "http://[::1]:9/cb"])
def test_a_native_app_gets_its_code(server, empty, uri):
    app = App(server, redirect_uris=[uri])

    back = answer(empty.owner.pages, app.address(redirect_uri=None, resource=None)).headers["Location"]

    assert f"<code>{uri}</code>" in empty.owner.pages.get(app.address(redirect_uri=None)).text
    assert back.startswith(f"{uri}?code=")
    assert app.trade(query_of(back)["code"], redirect_uri="").is_success


def test_a_person_chooses_among_their_own_workspaces(server, empty, app):
    second, foreign, pages = Workspace(server), Workspace(server), empty.owner.pages
    with second.scope():
        Membership.objects.create(user=empty.owner.user, role="dev")

    assert answer(pages, app.address(), workspace=foreign.id).status_code == 400
    app.sign_in(pages, workspace=second.id)

    assert [app.rpc(headers={"X-Workspace": one.name}).status_code for one in (second, empty)] == [200, 404]
    held = [[one["app"] for one in place.owner.all("/sessions") if one["app"]] for place in (second, empty)]
    assert held == [["Notebook"], []]


def test_a_bad_request_for_consent_gives_no_code(server, app):
    faults = {
        "invalid_request": [
            {"code_challenge": None},
            {"code_challenge": "short"},
            {"code_challenge_method": "plain"},
            {"code_challenge_method": None},
        ],
        "unsupported_response_type": [{"response_type": "token"}],
        "invalid_target": [
            {"resource": one} for one in ("https://a.example/mcp", f"{server}/api/v1", "http://[")
        ],
    }
    for error, changes in faults.items():
        for change in changes:
            told = query_of(app.http.get(app.address(**change)).headers["Location"])
            assert (told["error"], told["state"], told["iss"]) == (error, "a b&c", server), change

    website = App(server, redirect_uris=["https://app.example.com/cb"])
    sent_nowhere = [
        *(app.address(client_id=one) for one in (None, "app_unknown")),
        *(app.address(redirect_uri=one) for one in ("https://a.example/callback", "x y")),
        app.address(client_id="soit-cli", redirect_uri="https://a.example/callback"),
        app.address() + "&redirect_uri=https://a.example/",
        app.address(state="x" * 3000),
        website.address(code_challenge=None),
    ]
    assert [app.http.get(address).status_code for address in sent_nowhere] == [400] * len(sent_nowhere)


def test_a_code_is_good_only_with_its_verifier_client_address_and_resource(server, empty, app):
    code = app.code_from(empty.owner.pages, scope="account openid")
    wrong = [
        ("invalid_grant", {"code_verifier": "é" * 43}),
        ("invalid_request", {"code_verifier": ""}),
        ("invalid_grant", {"client_id": App(server).client_id}),
        ("invalid_grant", {"client_id": "soit-cli"}),
        ("invalid_grant", {"redirect_uri": "http://127.0.0.1:2/callback"}),
        ("invalid_target", {"resource": f"{server}/mcp/crm"}),
    ]

    assert [error_of(app.trade(code, **change))[1] for _, change in wrong] == [error for error, _ in wrong]

    response = app.trade(code, resource=f"{server.upper()}/mcp/", scope="account", client="x", scopes="x")
    assert (response.json()["scope"], response.json()["expires_in"]) == ("mcp", 1800)
    assert response.headers["Cache-Control"] == "no-store"


def test_a_code_expires_and_dies_with_the_sign_in_that_gave_it(empty, app):
    late = app.code_from(pages := empty.owner.pages)
    AuthorizationCode.objects.filter(client_id=app.client_id).update(expires_at=timezone.now())
    assert error_of(app.trade(late)) == (400, "invalid_grant")

    code = app.code_from(pages)
    pages.post("/accounts/logout/")
    assert error_of(app.trade(code)) == (400, "invalid_grant")


def test_a_code_that_is_traded_twice_at_once_gives_one_sign_in_and_ends_it(empty, app):
    code = app.code_from(empty.owner.pages)

    with ThreadPoolExecutor() as pool:
        [app.tokens] = [one.json() for one in pool.map(app.trade, [code] * 4) if one.is_success]

    assert (app.rpc().status_code, error_of(app.refresh())) == (401, (400, "invalid_grant"))


def test_a_confidential_client_needs_its_secret(server, empty):
    app = App(server, token_endpoint_auth_method="client_secret_basic")
    code, secret = app.code_from(empty.owner.pages), app.registered["client_secret"]

    for wrong in ({}, {"client_secret": "x"}, {"auth": (app.client_id, "x")}, {"auth": ("\x00", "x")}):
        assert error_of(app.trade(code, **wrong)) == (401, "invalid_client")
    app.tokens = app.trade(code, auth=(app.client_id, secret)).json()

    assert error_of(app.refresh()) == (401, "invalid_client")
    assert (
        Api(server).refused("POST", "/refresh", {"refresh_token": app.tokens["refresh_token"]})["status"]
        == 401
    )
    assert app.refresh(client_secret=secret).is_success

    stored = "".join(
        serializers.serialize("json", model.objects.all())
        for label in ("accounts", "authserver")
        for model in apps.get_app_config(label).get_models()
        if model.__name__ != "Submission"
    )
    assert app.client_id in stored
    assert [one for one in (code, secret, app.token, app.tokens["refresh_token"]) if one in stored] == []


def test_a_refresh_token_works_once_and_its_reuse_ends_the_sign_in(server, empty, app, monkeypatch):
    first = app.sign_in(empty.owner.pages).tokens["refresh_token"]
    assert error_of(App(server).refresh(first)) == (400, "invalid_grant")
    assert error_of(app.refresh(resource="https://a.example/mcp")) == (400, "invalid_target")

    assert app.refresh(scope="account").json()["scope"] == "mcp"
    # At once, it is another window of the same app.
    assert (error_of(app.refresh(first)), app.rpc().status_code) == ((400, "invalid_grant"), 200)
    monkeypatch.setattr(sessions, "REFRESH_GRACE", timedelta())
    assert (error_of(app.refresh(first)), app.rpc().status_code) == ((400, "invalid_grant"), 401)

    assert error_of(app.refresh()) == (400, "invalid_grant")
    assert "session.token_reused" in [event["action"] for event in empty.owner.all("/audit-events")]
    assert empty.owner.pages.http.get("/console/").status_code == 200


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_an_app_can_revoke_its_own_sign_in_and_no_others(server, empty, app, kind):
    token = app.sign_in(empty.owner.pages).tokens[kind]

    assert (App(server).post("revoke", token=token).status_code, app.rpc().status_code) == (200, 200)
    assert (app.post("revoke", token=token).status_code, app.rpc().status_code) == (200, 401)
    assert error_of(app.refresh()) == (400, "invalid_grant")


def test_a_malformed_request_gets_an_error_in_the_protocols_shape(app):
    odd = ["", "\x00", "%zz", "é", "x" * 3000]
    names = ("client_id", "code", "refresh_token", "device_code", "token", "resource", "scope")
    grants = app.http.get("/.well-known/oauth-authorization-server").json()["grant_types_supported"]

    for path, grant in [*(("token", one) for one in [*grants, "password"]), ("device-authorization", "")]:
        for value in odd:
            for client_id in (value, app.client_id):
                fields = {**dict.fromkeys(names, value), "client_id": client_id, "grant_type": grant}
                assert error_of(app.post(path, **fields))[0] in (400, 401)
    for path in ("token", "revoke", "device-authorization"):
        assert error_of(app.http.post(f"/oauth/{path}", json={})) == (400, "invalid_request")
        assert error_of(app.http.get(f"/oauth/{path}")) == (405, "invalid_request")
