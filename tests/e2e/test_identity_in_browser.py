import secrets
import time

import pytest
from playwright.sync_api import expect

from tests.accounts.test_takeover import Unverified
from tests.support.authenticator import code_at
from tests.support.browser import fill, open_from_menu, signed_in_page
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def sign_out(page, email):
    page.locator("summary", has_text=email).click()
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_from_an_invitation_through_enrolment_to_signing_out(server, empty):
    email = f"{secrets.token_hex(4)}@example.com"

    with signed_in_page(server, empty.owner.email, PASSWORD) as page:
        page.goto("/admin/tenancy/invitation/add/")
        fill(page, {"Email": email.upper(), "Role": "admin"})
        press(page, "Save")
        link = page.get_by_label("Invitation link").input_value()
        open_from_menu(page, "Sign-in policy")
        page.get_by_label("Require a second factor").check()
        press(page, "Save")
        press(page, "Require it")
        expect(page.get_by_text("requires a second factor")).to_be_visible()
        press(page, "Sign out")

        page.goto(link)
        fill(page, {"Password": PASSWORD})
        press(page, "Join")
        page.get_by_role("link", name="Set up a second factor").click()
        press(page, "Begin")
        expect(page.get_by_alt_text("A QR code")).not_to_have_js_property("naturalWidth", 0)
        fill(page, {"Code": code_at(page.get_by_label("Key").input_value(), time.time())})
        press(page, "Turn on")
        recovery_codes = page.locator("pre").inner_text().split()
        page.get_by_role("link", name="I have saved them").click()
        sign_out(page, email)

        page.goto("/admin/tenancy/membership/")
        fill(page, {"Email": email, "Password": PASSWORD})
        press(page, "Sign in")
        fill(page, {"Code": recovery_codes[0]})
        press(page, "Sign in")
        expect(page.get_by_role("link", name=empty.owner.email)).to_be_visible()
        page.goto("/accounts/security/")
        expect(page.get_by_text("9 recovery codes left")).to_be_visible()
        cookies = page.context.cookies()
        sign_out(page, email)

        page.context.add_cookies(cookies)
        page.goto("/admin/")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_from_a_mailed_invitation_through_a_takeover_to_choosing_workspaces(server, empty, mailbox):
    account = Unverified(server, mailbox)
    account.api.post("/workspaces", {"name": "bait"})
    token = account.invited_to(empty)

    with signed_in_page(server, empty.owner.email, PASSWORD) as page:
        sign_out(page, empty.owner.email)
        page.goto(f"/invitations/{token}")
        page.get_by_role("link", name="Take it over").click()
        fill(page, {"New password": "another long phrase"})
        page.get_by_role("button", name="Take it over").dblclick()
        press(page, "Leave bait")
        press(page, "Leave")
        press(page, f"Keep {account.workspace.name}")

        expect(page.get_by_text("You stay in that workspace.")).to_be_visible()
        expect(page.get_by_text("Choose which workspaces")).to_be_hidden()
    assert account.key.refused("GET", "/me")["status"] == 401
