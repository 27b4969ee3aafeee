from datetime import timedelta

from django.utils import timezone
from selectolax.lexbor import LexborHTMLParser

from apps.core.scope import unscoped
from apps.tenancy import recovery
from apps.tenancy.models import ScimToken
from tests.support.api import Api, text_of
from tests.support.scim import Provider


def test_a_token_is_shown_once_opens_only_scim_and_ends_when_revoked(server, empty, idp):
    path, secret = f"{idp.tenant}/scim-tokens", idp.token["token"]
    assert idp.ok("GET", "/Users")["totalResults"] == 2
    assert Api(server, secret).refused("GET", "/members")["status"] == 401
    [listed] = idp.admin.all(path)
    assert (listed["name"], listed["expires_at"], bool(listed["last_used_at"])) == ("idp", None, True)
    assert secret not in str(listed) + idp.everything_stored()

    for _ in range(2):
        idp.admin.ok("DELETE", f"{path}/{listed['id']}")

    assert idp.refused("GET", "/Users") == (401, None)
    assert [len(idp.events(f"scim_token.{what}")) for what in ("created", "revoked")] == [1, 1]


def test_nothing_else_opens_scim_and_no_key_makes_a_token(idp):
    key = idp.admin.with_key("admin")
    assert key.refused("POST", f"{idp.tenant}/scim-tokens", {"name": "x"})["status"] == 403

    for header in ("", f"Bearer {key.token}", f"Bearer {idp.admin.token}", f"Basic {idp.token['token']}"):
        idp.http.headers["Authorization"] = header
        assert idp.refused("POST", "/Users", {}) == idp.refused("GET", "/Schemas") == (401, None)


def test_a_token_ends_when_it_expires_or_its_makers_account_is_taken_over(empty, idp):
    other = Provider(empty)
    made = idp.admin.post(f"{idp.tenant}/scim-tokens", {"name": "short", "expires_in_days": 1})
    idp.http.headers["Authorization"] = f"Bearer {made['token']}"
    assert idp.ok("GET", "/Groups") == other.ok("GET", "/Groups")

    with unscoped():
        ScimToken.objects.filter(id=made["id"], expires_at__lt=timezone.now() + timedelta(days=1)).update(
            expires_at=timezone.now()
        )
    recovery.take_over(other.admin.user, None)

    assert idp.refused("GET", "/Groups") == other.refused("GET", "/Groups") == (401, None)


def test_the_pages_make_a_token_show_what_it_provisioned_and_revoke_it(empty, idp):
    pages, admin, tokens = idp.admin.pages, empty.member("admin"), "/admin/tenancy/scimtoken/"
    made = LexborHTMLParser(pages.post(f"{tokens}add/", name="Okta").text)
    idp.http.headers["Authorization"] = f"Bearer {made.css_first('#scim-token').attributes['value']}"
    group = idp.add_group("<b>Devs</b>", user := idp.user(admin.email))
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": "<b>Devs</b>", "role": "admin"}]})
    idp.set(idp.user(empty.owner.email), active=False)

    people = "/admin/tenancy/directoryuser/"
    shown = text_of(pages.get(f"{people}{user['id']}/change/"), "body")
    assert f"Admin of {empty.name}" in shown
    assert "<b>Devs</b>" in shown
    shown = text_of(pages.get(f"/admin/tenancy/directorygroup/{group['id']}/change/"), "body")
    assert f"In {empty.name}: the role admin" in shown
    assert f"{empty.name} has no owner" in text_of(pages.get(people), "body")
    assert pages.post(f"{people}owner/", workspace=empty.name, email=admin.email).status_code == 302
    assert admin.get("/me")["role"] == "owner"

    pages.confirm(f"{tokens}{idp.admin.all(f'{idp.tenant}/scim-tokens')[0]['id']}/delete/")
    assert idp.refused("GET", "/Users") == (401, None)
