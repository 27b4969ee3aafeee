"""Against a real OpenID Connect provider, on loopback."""

import secrets

import pytest
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services import disconnect_sso
from apps.tenancy.sso_claims import Claims
from soit_site import environment
from tests.support import programs
from tests.support.api import Api, Pages, counts_in, http_client, links_in
from tests.support.apps import App, query_of
from tests.support.authenticator import Authenticator
from tests.support.network import eventually, free_port
from tests.support.scim import Provider
from tests.support.workspaces import PASSWORD, Workspace

pytestmark = pytest.mark.oidc

PROVIDER = {"issuer": "issuer", "groups_claim": "groups", "trusted_domains": ["example.com"]}
#: What Entra ID sends in place of over 200 groups.
OVERAGE = {
    "_claim_names": {"groups": "src1"},
    "_claim_sources": {"src1": {"endpoint": "https://graph.invalid"}},
}


@pytest.fixture(scope="module")
def issuer():
    with programs.identity_provider() as url:
        yield url


@pytest.fixture(autouse=True)
def configured(server, issuer, settings, monkeypatch):
    body = {
        "redirect_uris": [f"{server}/accounts/sso/callback/"],
        "token_endpoint_auth_method": "client_secret_basic",
    }
    client = http_client(issuer).post("/oauth2/clients", json=body).raise_for_status().json()
    for name, value in {
        "issuer": issuer,
        **{name: client[name] for name in ("client_id", "client_secret")},
    }.items():
        monkeypatch.setenv(f"SOIT_OIDC_{name.upper()}", value)
    settings.SOIT_OIDC = environment.identity_provider("SOIT_OIDC_ISSUER")


class Person:
    def __init__(self, server, issuer, email=None, **claims):
        self.server, self.provider, self.subject = server, http_client(issuer), secrets.token_hex(4)
        self.claims = {"email": email or f"{self.subject}@example.com", "email_verified": True, **claims}

    def callback(self, pages, destination="", **claims):
        self.claims |= claims
        sent = {name: value for name, value in self.claims.items() if value is not None}
        self.provider.put(f"/users/{self.subject}", json=sent).raise_for_status()
        there = pages.http.get("/accounts/sso/login/", params={"next": destination}).headers["Location"]
        assert "code_challenge_method=S256" in there
        return self.provider.post(there, data={"sub": self.subject}).headers["Location"]

    def sign_in(self, destination="", **claims):
        self.pages = Pages(self.server)
        return self.pages.get(self.callback(self.pages, destination, **claims))

    @property
    def me(self):
        return self.pages.get("/api/v1/me").json()


@pytest.fixture
def person(server, issuer):
    return lambda *email, **claims: Person(server, issuer, *email, **claims)


@pytest.fixture
def groups(empty):
    """The provider's name for the group of each role."""
    names = {role: f"{empty.name} {role}s" for role in ("viewer", "dev", "admin")}
    empty.allow_groups(*names.values())
    empty.owner.apply(
        sign_in_policy={"sso_groups": [{"group": name, "role": role} for role, name in names.items()]}
    )
    return names


def test_groups_give_change_and_take_away_a_role(empty, groups, person):
    ada = person(groups=[groups["viewer"], groups["admin"], "unmapped"])

    assert ada.sign_in("/admin/").url.path == "/admin/"
    assert (ada.me["role"], ada.me["workspace"]["id"], ada.me["email_verified"]) == ("admin", empty.id, True)
    assert empty.owner.refused("PATCH", f"/members/{ada.me['email']}", {"role": "dev"})["status"] == 409
    earlier, user_id = ada.pages, ada.me["id"]

    ada.sign_in(groups=[groups["dev"]], email="renamed@example.com")
    assert (ada.me["role"], ada.me["id"]) == ("dev", user_id)
    assert earlier.get("/admin/").status_code == 403

    assert "not a member of any workspace" in ada.sign_in(groups=[]).text
    actions = [event["action"] for event in empty.owner.all("/audit-events")]
    assert {"member.joined", "member.role_changed", "member.removed", "session.started"} <= set(actions)


def test_scim_gives_a_role_and_a_deactivation_outlasts_the_claims(empty, groups, person):
    idp, ada = Provider(empty), person(groups=[groups["viewer"]])
    idp.add_group(groups["dev"], user := idp.add_user("E1", ada.claims["email"]))

    ada.sign_in()
    assert ada.me["role"] == "dev"
    idp.set(user, active=False)
    assert ada.me["code"] == "UNAUTHORIZED"
    assert "not a member of any workspace" in ada.sign_in().text


def test_a_changed_mapping_applies_at_once_and_only_owners_map_owners(empty, groups, person):
    (ada := person(groups=groups["admin"])).sign_in()
    owners = {"sso_groups": [{"group": groups["admin"], "role": "owner"}]}
    assert empty.member("admin").refused("PUT", "/sign-in-policy", owners)["status"] == 403

    empty.owner.ok("PUT", "/sign-in-policy", owners)
    assert ada.me["role"] == "owner"
    empty.owner.ok("PUT", "/sign-in-policy", {})
    assert ada.me["role"] is None


@pytest.mark.parametrize("verified", [False, "false", None, 1])
def test_an_unverified_address_neither_takes_over_an_account_nor_makes_one(empty, groups, person, verified):
    User.objects.filter(id=empty.owner.user.id).update(email_verified_at=timezone.now())

    for email in (empty.owner.email, "unclaimed@example.com"):
        stranger = person(email, email_verified=verified, groups=[groups["dev"]])
        assert "has not verified" in stranger.sign_in().text
        assert stranger.me["code"] == "UNAUTHORIZED"

    assert not User.objects.filter(email="unclaimed@example.com").exists()


def test_a_verified_address_opens_a_verified_account_for_one_identity_and_needs_its_code(
    empty, groups, person
):
    User.objects.filter(id=empty.owner.user.id).update(email_verified_at=timezone.now())
    app, ada = Authenticator(empty.owner), person(empty.owner.email.upper(), groups=[groups["viewer"]])

    assert ada.sign_in().url.path == "/accounts/code/"
    assert ada.me["code"] == "UNAUTHORIZED"
    ada.pages.post("/accounts/code/", code=app.code())

    assert (ada.me["id"], ada.me["role"]) == (empty.owner.user.id, "owner")
    assert "another identity" in person(empty.owner.email).sign_in().text


def test_an_account_that_a_stranger_may_have_set_up_is_connected_only_with_its_password(
    server, empty, groups, person
):
    holder = Workspace(server).owner
    ada = person(holder.email, groups=[groups["admin"]])

    assert "Sign in once with its password" in ada.sign_in().text
    assert len(holder.get("/me")["workspaces"]) == 1
    ada.pages.post("/accounts/login/", login=holder.email, password=PASSWORD)
    assert "take the account over" in ada.pages.post("/accounts/connect/").text
    ada.pages.post("/accounts/connect/", is_mine="on")

    assert ada.sign_in(f"/admin/?workspace={empty.id}").url.path == "/admin/"
    assert ada.me["workspace"]["id"] == empty.id
    assert (
        "through single sign-on" in Api(server, holder.token, empty.id).refused("GET", "/agents")["message"]
    )


def test_it_connects_to_no_account_with_another_address(empty, groups, person):
    (ada := person(empty.owner.email)).sign_in()

    ada.pages.post("/accounts/login/", login=empty.member("dev").email, password=PASSWORD)

    assert "Sign in with that account" in ada.pages.post("/accounts/connect/", is_mine="on").text


def test_someone_with_no_group_needs_an_invitation_and_gets_no_password(server, empty, person, mailbox):
    ada = person()
    assert "None of your groups" in ada.sign_in().text
    token = empty.owner.post("/invitations", {"email": ada.claims["email"], "role": "dev"})["token"]

    ada.sign_in(f"/invitations/{token}")
    ada.pages.post(f"/invitations/{token}")

    assert ada.me["role"] == "dev"
    for email in (ada.claims["email"], empty.owner.email):
        Api(server).post("/password-reset", {"email": email})
    eventually(lambda: mailbox.links_for(empty.owner.email))
    assert not any("/reset/" in link for link in mailbox.links_for(ada.claims["email"]))


def test_a_callback_works_once_in_the_browser_that_began_and_leads_nowhere_else(server, groups, person):
    pages = Pages(server)
    callback = person(groups=[groups["dev"]]).callback(pages, "https://elsewhere.example/")

    assert Pages(server).http.get(callback).status_code == 401
    assert pages.http.get(callback).headers["Location"] == "/console/"
    assert pages.http.get(callback).status_code == 401


def test_a_provider_that_is_away_or_refuses_our_secret_is_an_error_page(server, settings, groups, person):
    settings.SOIT_OIDC = {**settings.SOIT_OIDC, "client_secret": "wrong"}
    assert person(groups=[groups["dev"]]).sign_in().status_code == 502

    settings.SOIT_OIDC = {**settings.SOIT_OIDC, "issuer": f"http://127.0.0.1:{free_port()}"}
    assert Pages(server).get("/accounts/sso/login/").status_code == 502


def test_groups_may_be_nested_and_a_look_alike_address_is_none():
    claims = {"sub": "1", "email": "\u212aim@example.com", "realm_access": {"roles": ["a", 7]}}

    found = Claims.read(PROVIDER | {"groups_claim": "realm_access.roles"}, token=claims, info={})

    assert (found.email, found.groups) == ("", ["a"])


def test_a_new_identity_for_an_account_inherits_no_role_and_meanwhile_none_is_lost(empty, groups, person):
    (ada := person(groups=[groups["admin"]])).sign_in()
    disconnect_sso(User.objects.get(email=ada.claims["email"]))
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": groups["admin"], "role": "admin"}]})
    assert empty.owner.get(f"/members/{ada.claims['email']}")["role"] == "admin"

    (successor := person(ada.claims["email"], groups=[])).sign_in()

    assert successor.me["role"] is None


def test_entra_id_signs_in_through_xms_edov_or_a_trusted_domain(groups, person, settings, monkeypatch):
    with_claim, without = (
        person(email_verified=None, xms_edov=edov, groups=[groups["dev"]]) for edov in (True, None)
    )
    with_claim.sign_in()
    assert "xms_edov" in without.sign_in().text

    monkeypatch.setenv("SOIT_OIDC_TRUSTED_DOMAINS", "example.org, Example.com")
    settings.SOIT_OIDC = environment.identity_provider("SOIT_OIDC_ISSUER")
    without.sign_in()

    assert (with_claim.me["role"], without.me["role"]) == ("dev", "dev")
    monkeypatch.setenv("SOIT_OIDC_TRUSTED_DOMAINS", "*.example.com")
    monkeypatch.setattr(environment, "faults", {})
    environment.identity_provider("SOIT_OIDC_ISSUER")
    assert "whole domains" in environment.faults["SOIT_OIDC_TRUSTED_DOMAINS"]


@pytest.mark.parametrize(
    ("token", "info", "verified"),
    [
        # Entra ID has the claim in its ID token, and not in its user info.
        ({"email": "a@other.test", "xms_edov": True}, {"email": "a@other.test"}, "a@other.test"),
        ({"email": "a@other.test", "xms_edov": "1"}, {"email": "b@other.test"}, "a@other.test"),
        ({"xms_edov": True}, {"email": "a@other.test"}, None),
        ({"email": "a@other.test", "xms_edov": True, "email_verified": False}, {}, None),
        ({"email": "A@Example.com"}, {}, "a@example.com"),
        ({}, {"email": "a@example.com"}, "a@example.com"),
        ({"email": "a@example.com", "xms_edov": False}, {"email": "a@example.com"}, None),
        ({"xms_edov": "0"}, {"email": "a@example.com"}, None),
        ({}, {"email": "a@example.com", "email_verified": False}, None),
        ({"email": "a@sub.example.com"}, {}, None),
        ({"email": "a@notexample.com"}, {}, None),
        ({"preferred_username": "a@example.com"}, {}, None),
    ],
)
def test_which_address_counts_as_verified(token, info, verified):
    found = Claims.read(PROVIDER, token={"sub": "1", **token}, info=info)

    assert (found.email if found.is_verified else None) == verified


@pytest.mark.parametrize("instead", [OVERAGE, {"hasgroups": True}], ids=["overage", "hasgroups"])
def test_a_token_without_its_groups_changes_no_membership(empty, groups, person, instead):
    (ada := person(groups=[groups["admin"]])).sign_in()

    ada.sign_in(groups=None, **instead)
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": groups["admin"], "role": "admin"}]})

    assert ada.me["role"] == "admin"
    assert len(empty.owner.all("/audit-events?action=user.sso_groups_missing")) == 1
    assert "left out your groups" in person(**instead).sign_in().text
    # Entra ID also omits the claim for someone who is in no group.
    ada.sign_in(**dict.fromkeys(instead))
    assert ada.me["role"] is None


def test_a_new_identity_without_its_groups_is_not_taken_to_have_none(empty, groups, person):
    (ada := person(groups=[groups["admin"]])).sign_in()
    disconnect_sso(User.objects.get(email=ada.claims["email"]))

    ada.sign_in(groups=None, **OVERAGE)
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": groups["admin"], "role": "admin"}]})

    assert ada.me["role"] == "admin"


def test_the_owner_of_an_address_takes_over_its_account(server, empty, groups, person):
    squatters = Workspace(server)
    key = (squatter := squatters.member("dev")).with_key("read")
    Authenticator(squatter)
    ada = person(squatter.email, groups=[groups["dev"]])
    assert Pages(server).post("/accounts/take-over/").status_code == 409

    assert "/accounts/take-over/" in ada.sign_in().text
    assert ada.pages.post("/accounts/take-over/").headers["Location"] == "/accounts/security/"

    assert [one["id"] for one in ada.me["workspaces"]] == [empty.id]
    assert squatters.name in ada.pages.get("/accounts/security/").text
    assert [api.refused("GET", "/me")["status"] for api in (squatter, key)] == [401, 401]
    login = {"email": squatter.email, "password": PASSWORD}
    assert Api(server).refused("POST", "/login", login)["status"] == 401
    assert ada.sign_in().url.path == "/console/"


def test_the_first_admins_account_cannot_be_taken_over(empty, person):
    admin = empty.member("owner", is_from_operator=True)
    (ada := person(admin.email)).sign_in()

    assert "cannot be taken over" in ada.pages.post("/accounts/take-over/").text
    assert admin.get("/me")


def test_a_group_that_is_taken_from_a_tenant_stops_giving_roles_at_once(server, empty, groups, person):
    ada, bob = person(groups=[groups["admin"]]), person(groups=[groups["admin"], groups["viewer"]])
    ada.sign_in(), bob.sign_in()
    pages, path = empty.member("owner", is_instance_admin=True).pages, "/admin/tenancy/tenantssogroups/"

    asked = pages.post(path, sso_groups=groups["viewer"])
    assert counts_in(asked) == {"Mappings that are removed": "2", "Members who are removed": "1"}
    assert ada.me["role"] == "admin"
    pages.confirm(path, sso_groups=groups["viewer"])

    assert (ada.me["role"], bob.me["role"]) == (None, "viewer")
    ada.sign_in()
    assert ada.me["role"] is None


def test_revoking_a_key_lists_those_who_joined_through_a_group_that_it_mapped(empty, groups, person):
    empty.allow_groups(*groups.values(), other := f"{empty.name} others")
    key, policy = empty.owner.with_key("admin"), empty.owner.get("/sign-in-policy")
    policy["sso_groups"].append({"group": other, "role": "admin"})
    key.ok("PUT", "/sign-in-policy", policy)
    empty.owner.ok("PUT", "/sign-in-policy", policy | {"idle_minutes": 30})
    person(groups=[groups["dev"]]).sign_in()
    (intruder := person(groups=[other])).sign_in()

    empty.owner.ok("DELETE", f"/api-keys/{key.key_id}")

    admitted = empty.owner.get(f"/api-keys/{key.key_id}/admitted")
    assert [member["email"] for member in admitted["members"]] == [intruder.claims["email"]]
    assert admitted["sso_groups"] == [other]


def test_the_command_and_an_mcp_client_sign_in_by_way_of_the_provider(server, empty, groups, person):
    ada, command, app = person(groups=groups["dev"]), App(server, "soit-cli"), App(server)
    to_provider = next(
        link for link in links_in(Pages(server).get(command.address()).text) if "/sso/" in link
    )

    page = ada.sign_in(query_of(to_provider)["next"])

    assert "Sign in the soit command?" in page.text
    terminal = Api(server, command.sign_in(ada.pages).token)
    agent = Api(server, terminal.post("/me/tokens")["access_token"])
    assert (agent.get("/me")["role"], app.sign_in(ada.pages).rpc().status_code) == ("dev", 200)
    ada.sign_in(groups=[])
    assert (agent.send("GET", "/me").status_code, app.rpc().status_code) == (401, 401)
