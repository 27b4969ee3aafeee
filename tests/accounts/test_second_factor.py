import base64
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db.models import F

from apps.accounts.models import SecondFactor, SignIn, Ticket
from tests.support.api import Api, Pages
from tests.support.authenticator import Authenticator, code_at
from tests.support.workspaces import PASSWORD, Workspace


@pytest.fixture
def app(empty):
    return Authenticator(empty.owner)


def challenge(member):
    return Api(member.url).post("/login", {"email": member.email, "password": PASSWORD})["mfa_token"]


def answer(member, code, token=None):
    return Api(member.url).send("POST", "/login/mfa", {"mfa_token": token or challenge(member), "code": code})


def test_the_tests_own_app_gives_the_rfcs_codes():
    secret = base64.b32encode(b"12345678901234567890")

    assert [code_at(secret, seconds) for seconds in (59, 1111111109)] == ["287082", "081804"]


def test_a_code_works_once_and_no_older_one_after_it(server, empty, app):
    assert answer(empty.owner, app.first_code).status_code == 401
    following = code_at(app.secret, time.time() + 30)

    pair = answer(empty.owner, f"{following[:3]} {following[3:]}").json()

    assert Api(server, pair["access_token"]).get("/me")["mfa_enabled"]
    assert [answer(empty.owner, code).status_code for code in (following, app.first_code)] == [401, 401]


@pytest.mark.parametrize("kind", ["totp", "recovery"])
def test_one_code_sent_four_times_at_once_signs_in_once(empty, app, kind):
    code = app.code() if kind == "totp" else app.recovery_codes[0].upper()

    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(pool.map(lambda _: answer(empty.owner, code).status_code, range(4)))

    assert statuses == [200, 401, 401, 401]


def test_a_challenge_works_once_for_five_minutes_and_for_nothing_else(server, empty, app):
    owner, (first, second, *_) = empty.owner, app.recovery_codes
    token, late = challenge(owner), challenge(owner)
    assert Api(server, token).refused("GET", "/me")["status"] == 401
    assert Api(server).refused("POST", "/refresh", {"refresh_token": token})["status"] == 401
    assert (
        Api(server).refused("POST", "/password-reset/confirm", {"token": token, "password": PASSWORD})[
            "status"
        ]
        == 404
    )

    assert [answer(owner, code, token).status_code for code in ("000000", first, second)] == [401, 200, 401]
    Ticket.objects.filter(user=owner.user).update(expires_at=F("expires_at") - timedelta(minutes=5))

    assert answer(owner, second, late).status_code == 401
    assert owner.get("/me/mfa") == {"enabled": True, "recovery_codes_left": 9}


def test_a_changed_password_voids_open_challenges(empty, app):
    token = challenge(empty.owner)

    empty.owner.post("/me/password", {"current_password": PASSWORD, "new_password": "another long phrase"})

    assert answer(empty.owner, app.code(), token).status_code == 401


@pytest.mark.parametrize("door", ["sign-in page", "invitation"])
def test_no_page_opens_between_the_password_and_the_code(server, empty, app, door):
    pages, owner = Pages(server), empty.owner
    if door == "invitation":
        token = Workspace(server).owner.post("/invitations", {"email": owner.email, "role": "admin"})["token"]
        response = pages.post(f"/invitations/{token}", password=PASSWORD)
    else:
        response = pages.post("/accounts/login/", login=owner.email, password=PASSWORD, next="/admin/")

    assert response.headers["Location"] == "/accounts/code/"
    for path in ("/admin/", "/admin/login/", "/console/", "/accounts/security/"):
        assert pages.get(path).url.path == "/accounts/login/"
    assert pages.get("/api/v1/me").status_code == 401
    refused = pages.post("/accounts/code/", code="123").text
    assert "wrong, or has been used" in refused
    assert "Nothing was saved" not in refused
    assert pages.post("/accounts/code/", code=app.code()).status_code == 302
    assert pages.get("/admin/").url.path == "/admin/"
    assert len(owner.get("/me")["workspaces"]) == 1


def test_a_password_alone_accepts_no_invitation(server, empty, app):
    token = Workspace(server).owner.post("/invitations", {"email": empty.owner.email, "role": "dev"})["token"]
    body = {"token": token, "password": PASSWORD}

    assert Api(server).refused("POST", "/invitations/accept", body)["code"] == "MFA_REQUIRED"
    assert Api(server).refused("POST", "/invitations/accept", {**body, "code": "1"})["status"] == 400
    assert Api(server).post("/invitations/accept", {**body, "code": app.code()})["id"] == empty.owner.user.id


def test_enrolling_ends_the_other_sessions_and_stores_nothing_readable(server, empty):
    other = Api.signed_in(server, empty.owner.email, PASSWORD)
    secret = empty.owner.post("/me/mfa")["secret"]
    assert other.refused("POST", "/me/mfa/confirm", {"code": code_at(secret, time.time())})["status"] == 409

    app = Authenticator(empty.owner)

    assert other.refused("GET", "/me")["status"] == 401
    factor = SecondFactor.objects.get(user=empty.owner.user)
    assert base64.b32decode(app.secret) not in bytes(factor.sealed_secret)
    assert app.recovery_codes[0].replace("-", "") not in factor.recovery_hashes


def test_an_old_session_needs_the_password_to_enrol_and_a_key_never_can(empty):
    owner = empty.owner
    SignIn.objects.filter(user=owner.user).update(created_at=F("created_at") - timedelta(minutes=11))

    for body in ({}, {"password": "wrong"}):
        assert owner.refused("POST", "/me/mfa", body)["details"]["field"] == "password"
    assert owner.with_key("admin").refused("POST", "/me/mfa", {"password": PASSWORD})["status"] == 403
    assert owner.post("/me/mfa", {"password": PASSWORD})["otpauth_url"].startswith("otpauth://totp/SOIT")


def test_renewing_and_removing_need_a_code(server, empty, app):
    owner = empty.owner
    for path in ("/me/mfa/recovery-codes", "/me/mfa/disable"):
        assert owner.refused("POST", path, {"code": "000000"})["details"]["field"] == "code"
    assert owner.refused("POST", "/me/mfa")["status"] == 409

    fresh = owner.post("/me/mfa/recovery-codes", {"code": app.code()})["recovery_codes"]
    assert answer(owner, app.recovery_codes[1]).status_code == 401
    owner.post("/me/mfa/disable", {"code": fresh[0]})

    assert Api.signed_in(server, owner.email, PASSWORD).get("/me")["mfa_enabled"] is False
    actions = {event["action"] for event in owner.all("/audit-events")}
    assert {"mfa.enrolled", "mfa.recovery_codes_renewed", "mfa.removed", "session.failed"} <= actions


def test_a_workspace_that_requires_it_says_how_to_enrol_and_spares_service_accounts(server, empty, app):
    dev = empty.member("dev")
    empty.owner.post("/service-accounts", {"name": "robot", "role": "viewer"})
    key, robot = dev.with_key("read"), empty.owner.with_key("read", service_account="robot")

    empty.owner.apply(sign_in_policy={"require_mfa": True})

    assert dev.refused("GET", "/agents")["details"] == {"enrol_url": f"{server}/accounts/security/"}
    assert "requires a second factor" in dev.pages.get("/console/").text
    assert robot.all("/agents") == []
    Authenticator(dev)
    assert dev.all("/agents") == key.all("/agents") == []
