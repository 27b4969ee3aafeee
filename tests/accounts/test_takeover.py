"""An account that someone prepared for another's address, and what its real owner can do about it."""

import secrets

import pytest

from apps.accounts.links import reset_link_for_operator
from apps.accounts.models import User
from apps.core.errors import SoitError
from apps.tenancy import account_closure, identity, invitations, keys, workspaces
from tests.accounts.test_lifecycle import NEW, mailed_token, reset
from tests.support.api import Api, Pages, text_of
from tests.support.authenticator import Authenticator
from tests.support.workspaces import PASSWORD, Workspace

CHOICE = "/me/suspended-memberships"


class Unverified:
    """An account that was made with a passed-on invitation, and has a key and a second factor."""

    def __init__(self, server, mailbox):
        self.server, self.mailbox, self.workspace = server, mailbox, Workspace(server)
        self.email = f"{secrets.token_hex(4)}@example.com"
        token = self.workspace.owner.post("/invitations", {"email": self.email, "role": "admin"})["token"]
        mailed_token(mailbox, self.email)
        Api(server).post("/invitations/accept", {"token": token, "password": PASSWORD})
        self.api = Api.signed_in(server, self.email, PASSWORD)
        self.key, self.app = self.api.with_key("admin"), Authenticator(self.api)

    def mailed(self, api, path, body=None):
        """The token in the mail that this request causes."""
        count = len(self.mailbox.links_for(self.email))
        api.post(path, body)
        return mailed_token(self.mailbox, self.email, count + 1)

    def invited_to(self, workspace):
        return self.mailed(workspace.owner, "/invitations", {"email": self.email, "role": "dev"})

    def reset_token(self):
        return self.mailed(Api(self.server), "/password-reset", {"email": self.email})

    def taken_over(self):
        assert reset(self.server, self.reset_token()) == 204
        return Api.signed_in(self.server, self.email, NEW)

    def is_untouched(self):
        return self.api.get("/me")["mfa_enabled"] and self.key.get("/me")["role"] == "admin"


@pytest.fixture
def account(server, mailbox):
    return Unverified(server, mailbox)


@pytest.mark.parametrize("proof", ["reset", "verification", "invitation", "invitation's page"])
def test_proving_the_address_ends_every_earlier_way_in(server, empty, account, proof):
    stranger, login = Api(server), {"email": account.email, "password": PASSWORD}
    challenge, code = stranger.post("/login", login)["mfa_token"], account.app.code()
    sent = account.api.post("/invitations", {"email": f"friend.{account.email}", "role": "admin"})["token"]
    printed = reset_link_for_operator(User.objects.get(email=account.email)).rpartition("/")[2]

    match proof:
        case "reset":
            reset(server, account.reset_token())
        case "verification":
            token = account.mailed(account.api, "/me/verification")
            assert f"/accounts/reset/{token}" in Pages(server).get(f"/accounts/verify/{token}").text
            Pages(server).post(f"/accounts/reset/{token}", password=NEW)
        case "invitation":
            body = {"token": account.invited_to(empty), "password": NEW}
            assert "take it over" in stranger.refused("POST", "/invitations/accept", body)["message"]
            stranger.post("/invitations/accept", body | {"take_over": True})
        case "invitation's page":
            Pages(server).post(f"/invitations/{account.invited_to(empty)}?take_over", password=NEW)

    owner = Api.signed_in(server, account.email, NEW)
    me = owner.get("/me")
    assert (me["email_verified"], me["mfa_enabled"]) == (True, False)
    assert [one["id"] for one in me["workspaces"]] == ([empty.id] if "invitation" in proof else [])
    owner.post(CHOICE, {"keep": [account.workspace.id]})
    assert [
        account.api.refused("GET", "/me")["status"],
        account.key.refused("GET", "/me")["status"],
        stranger.refused("POST", "/login", login)["status"],
        stranger.refused("POST", "/login/mfa", {"mfa_token": challenge, "code": code})["status"],
        stranger.refused("POST", "/invitations/accept", {"token": sent, "password": NEW})["status"],
        reset(server, printed),
    ] == [401, 401, 401, 401, 404, 404]


def prove_with_the_password(account, proof, workspace, **answer):
    if proof == "verification":
        token = account.mailed(account.api, "/me/verification")
        account.api.post("/me/verification/confirm", {"token": token, **answer})
    else:
        body = {"token": account.invited_to(workspace), "password": PASSWORD, "code": account.app.code()}
        Api(account.server).post("/invitations/accept", body | answer)


def test_a_password_that_may_have_been_handed_over_verifies_no_address(server, account):
    token = account.mailed(account.api, "/me/verification")

    refusal = account.api.refused("POST", "/me/verification/confirm", {"token": token})

    assert (refusal["details"]["field"], account.api.get("/me")["email_verified"]) == ("set_up_by_me", False)
    assert reset(server, token) == 204
    assert account.api.refused("GET", "/me")["status"] == 401


def test_a_takeover_ends_the_keys_that_the_account_made_and_pauses_what_runs_as_it(account):
    owner, made = account.workspace.owner, {}
    owner.post("/service-accounts", {"name": "robot", "role": "admin"})
    owner.post(
        "/secrets", {"name": "signing", "value": "whsec_" + "QUJD" * 10, "hosts": ["shop.example.com"]}
    )
    owner.define({"hello": {"type": "transform", "value": 1}})
    for name, api in {"strangers": account.api, "owners": owner}.items():
        key = {"name": name, "scopes": ["read"], "expires_in_days": 9, "service_account": "robot"}
        made[name] = Api(account.server, api.post("/api-keys", key)["key"])
        api.post("/schedules", {"name": name, "cron": "0 0 29 2 *", "workflow": "flow"})
        api.post("/triggers", {"name": name, "workflow": "flow", "secret_id": "signing"})

    account.taken_over().post(CHOICE, {"keep": [account.workspace.id]})

    assert made["strangers"].refused("GET", "/me")["status"] == 401
    assert made["owners"].get("/me")["role"] == "admin"
    for path in ("/schedules", "/triggers"):
        statuses = {one["name"]: one["status"] for one in owner.all(path)}
        assert statuses == {"strangers": "paused", "owners": "active"}
    assert owner.get("/schedules/strangers")["next_run_at"] is None


def test_a_password_that_may_have_been_handed_over_accepts_no_mailed_invitation(server, empty, account):
    body = {"token": account.invited_to(empty), "password": PASSWORD, "code": account.app.code()}

    assert Api(server).refused("POST", "/invitations/accept", body)["details"]["field"] == "set_up_by_me"
    assert (len(empty.owner.all("/members")), account.api.get("/me")["email_verified"]) == (1, False)


@pytest.mark.parametrize("proof", ["verification", "invitation"])
def test_a_page_that_proves_the_address_asks_who_set_the_account_up(server, empty, account, proof):
    pages = Pages(server)
    pages.post("/accounts/login/", login=account.email, password=PASSWORD)
    pages.post("/accounts/code/", code=account.app.code())
    if proof == "verification":
        path = f"/accounts/verify/{account.mailed(account.api, '/me/verification')}"
    else:
        path = f"/invitations/{account.invited_to(empty)}"

    assert "If it is not, take the account over" in text_of(pages.post(path))
    assert not account.api.get("/me")["email_verified"]
    pages.post(path, is_mine="on")
    assert account.api.get("/me")["email_verified"]
    assert account.is_untouched()


@pytest.mark.parametrize("proof", ["verification", "invitation"])
def test_someone_who_set_up_their_own_account_loses_nothing(server, empty, account, proof):
    spare = account.mailed(account.api, "/me/verification")

    prove_with_the_password(account, proof, empty, set_up_by_me=True)

    assert account.api.get("/me")["email_verified"]
    assert reset(server, spare) == 409
    body = {"token": account.invited_to(Workspace(server)), "password": NEW, "take_over": True}
    assert Api(server).refused("POST", "/invitations/accept", body)["details"]["field"] == "take_over"
    assert account.is_untouched()


def test_a_link_that_proves_nothing_or_a_refused_request_takes_nothing_over(server, empty, account):
    token, stranger = account.reset_token(), Api(server)
    passed_on = empty.owner.post("/invitations", {"email": account.email, "role": "dev"})["token"]

    errors = [
        stranger.refused(
            "POST", "/invitations/accept", {"token": passed_on, "password": NEW, "take_over": True}
        ),
        stranger.refused(
            "POST", "/password-reset/confirm", {"token": token, "password": NEW, "keep_api_keys": True}
        ),
        stranger.refused("POST", "/password-reset/confirm", {"token": token, "password": "short"}),
    ]
    Pages(server).post(f"/invitations/{passed_on}?take_over", password=NEW)

    assert [error["details"]["field"] for error in errors] == ["take_over", "keep_api_keys", "password"]
    assert account.is_untouched()


def test_until_it_is_kept_a_workspace_has_no_hold_on_the_person(account):
    host, path = account.workspace.owner, f"/members/{account.email}"
    host.ok("PUT", "/sign-in-policy", {"idle_minutes": 30})
    host.patch(path, {"role": "owner"})

    owner = account.taken_over()

    assert "Choose which workspaces" in owner.refused("GET", "/agents")["message"]
    [listed] = owner.all(CHOICE)
    assert (listed["workspace"], listed["other_owners"]) == (account.workspace.name, [host.email])
    assert host.get(path)["is_suspended"]
    assert {session["email"] for session in host.all("/sessions")} == {host.email}
    assert host.all("/audit-events")[0]["action"] != "session.started"
    assert host.refused("POST", f"{path}/sessions/revoke-all")["status"] == 403
    assert host.refused("POST", "/me/leave")["status"] == 409
    assert owner.all("/me/sessions")[0]["idle_until"] is None

    owner.post(CHOICE, {"keep": [listed["workspace_id"]]})

    assert (owner.get("/me")["role"], owner.all(CHOICE)) == ("owner", [])
    assert owner.all("/me/sessions")[0]["idle_until"]


def test_they_may_leave_even_as_the_last_owner_and_choose_only_among_their_own(server, empty, account):
    first, second = account.workspace.id, account.api.post("/workspaces", {"name": "alone"})["id"]
    account.api.post("/workspaces", {"name": "third"})
    owner = account.taken_over()

    for wrong in ({"keep": [first, empty.id]}, {"keep": [first], "leave": [first]}):
        assert owner.refused("POST", CHOICE, wrong)["status"] == 400
    assert len(owner.all(CHOICE)) == 3
    pages = Pages.signed_in(server, account.email, NEW)
    assert "If you leave, it has no owner" in text_of(pages.get("/console/"))
    pages.confirm("/accounts/security/", leave=second)
    assert pages.post("/accounts/security/", leave=empty.id).status_code == 409
    pages.post("/accounts/security/", keep=first)

    assert [one["id"] for one in owner.get("/me")["workspaces"]] == [first]
    assert [one["workspace"] for one in owner.all(CHOICE)] == ["third"]


def test_a_closure_that_the_squatter_began_is_called_off(account):
    account.api.post("/me/closure")

    assert account.taken_over().get("/me")["closes_at"] is None


def test_a_request_that_was_under_way_leaves_no_way_in(empty, account):
    """Each was authenticated before the takeover, and does its work after it."""
    actor = identity.from_authorization(f"Bearer {account.api.token}").require_actor()
    user = actor.membership.user
    token = account.invited_to(empty)
    account.taken_over()
    late = [
        lambda: keys.create_key(actor, {"name": "late", "scopes": ["read"], "expires_in_days": 1}),
        lambda: workspaces.create_workspace(actor, {"name": "late"}),
        lambda: invitations.invite(actor, {"email": f"friend.{account.email}", "role": "admin"}),
        lambda: invitations.accept_as(user, token),
        lambda: account_closure.close(user, actor.sign_in_id, NEW),
    ]

    for request in late:
        with account.workspace.scope(), pytest.raises(SoitError) as refusal:
            request()
        assert refusal.value.code == "UNAUTHORIZED"


def test_a_reset_leaves_the_first_admin_their_second_factor(server, empty, mailbox):
    Authenticator(admin := empty.member("owner", is_from_operator=True))
    Api(server).post("/password-reset", {"email": admin.email})

    reset(server, mailed_token(mailbox, admin.email))

    assert "mfa_token" in Api(server).post("/login", {"email": admin.email, "password": NEW})
