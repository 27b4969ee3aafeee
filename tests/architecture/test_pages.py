"""What every page in the route table must do, so that a new one cannot forget it."""

import re
from dataclasses import dataclass
from urllib.parse import urljoin

import pytest
from django.apps import apps
from selectolax.lexbor import LexborHTMLParser

from apps.accounts.models import User, live_sign_ins
from apps.audit.models import AuditEvent
from apps.policy.models import Hold
from apps.tenancy.models import Scoped
from tests.architecture.routes import PAGES
from tests.architecture.test_routes import objects as objects
from tests.support.api import fields_of, text_of
from tests.support.openai import calls

pytestmark = pytest.mark.lengthy

ROUTES = [route.split() for route in PAGES if re.search(" /(admin|console)/", route)]
DESTRUCTIVE = re.compile(
    r"\.(deleted|revoked|removed|left|erased|restored)$|^invitation.withdrawn|^connection.ended"
)
#: Rows that come and go in the ordinary course of work.
PASSING = {
    "Hold",
    "Unsealed",
    "Tally",
    "OpenCall",
    "RequestInFlight",
    "Delivery",
    "Authorization",
    "Authority",
    "SlackLinkOffer",
}
#: Red buttons that act at once: each only says no to something that has not happened yet.
REFUSING = {"Cancel", "Reject", "Decline", "Withdraw", "Publish it anyway"}


@dataclass
class Form:
    address: str
    fields: dict
    buttons: list
    takes_typing: bool


def forms_of_every_page(pages, objects):
    paths = [path.format(**objects) for method, path in ROUTES if method == "GET"]
    for path in [*paths, "/accounts/security/", "/console/suites/checks/case/?name=empty"]:
        for form in LexborHTMLParser(pages.http.get(path).text).css("main form[method=post]"):
            typed = form.css("input:not([type=hidden], [type=checkbox], [type=radio], [type=file])")
            buttons = form.css("button:not([type=button])")
            yield Form(urljoin(path, form.attributes.get("action")), fields_of(form), buttons, bool(typed))


def is_red(button):
    return "danger" in (button.attributes.get("class") or "")


def what_exists(workspace, people):
    models = [one for one in apps.get_models() if issubclass(one, Scoped) and one.__name__ not in PASSING]
    with workspace.scope():
        rows = {row_id for model in models for row_id in model.objects.values_list("id", flat=True)}
        harms = {event.id for event in AuditEvent.objects.only("action") if DESTRUCTIVE.search(event.action)}
        rows |= set() if Hold.objects.filter(target="").exists() else {"the right to make calls"}
    return rows | {one.id for one in live_sign_ins().filter(user__email__in=people)}, harms


def test_no_button_destroys_anything_before_its_page_has_asked(workspace, api, objects, model):
    User.objects.filter(id=api.user.id).update(is_instance_admin=True)
    model.will(calls(("remember", {"text": "The owner's own note."})))
    api.run()
    pages, people = api.pages, [member["email"] for member in api.all("/members")]
    rows, harms = what_exists(workspace, people)
    forms, presses, questions, unasked = list(forms_of_every_page(pages, objects)), {}, set(), []
    for form in (form for form in forms if "confirmed" not in form.fields):
        for button in (one for one in form.buttons if "disabled" not in one.attributes):
            given = button.attributes
            own = {given["name"]: given.get("value") or ""} if "name" in given else {}
            address = given.get("formaction", form.address)
            presses[address, button.text()] = {**form.fields, **own}, is_red(button)
    bare = {"csrfmiddlewaretoken": pages.http.cookies["soit_csrf"]}
    presses |= {(path.format(**objects), ""): (bare, False) for method, path in ROUTES if method == "POST"}

    # Red ones go first, while all that they act on is still as it was.
    for (address, label), (fields, red) in sorted(presses.items(), key=lambda press: not press[1][1]):
        response = pages.http.post(address, data=fields)
        if is_question := 'name="confirmed"' in response.text and "/replay/" not in address:
            questions.add(text_of(response, "main h1"))
        if address.endswith("/tenantpolicy/"):
            pages.get(f"/admin/?workspace={workspace.id}")
        rows_now, harms_now = what_exists(workspace, people)
        if rows - rows_now or harms_now - harms or (red and not is_question and label not in REFUSING):
            unasked.append((address, label, response.status_code, rows - rows_now))
        rows, harms = rows_now, harms_now

    assert unasked == []
    assert {question.split()[0] for question in questions} == {
        *("Delete", "Remove", "Revoke", "Withdraw", "End", "Erase", "Stop", "Restore", "Roll", "Reset"),
        "Archive",
    }


def test_enter_presses_a_preview_where_there_is_one_and_never_a_red_button(api, objects):
    forms = [form for form in forms_of_every_page(api.pages, objects) if form.buttons]
    previews = [form for form in forms if any(one.attributes.get("name") == "_try" for one in form.buttons)]

    assert len(previews) >= 7
    assert [form.address for form in previews if form.buttons[0].attributes.get("name") != "_try"] == []
    assert [form.address for form in forms if form.takes_typing and is_red(form.buttons[0])] == []


def mistakes(owner, viewer, objects):
    """Yields each way to get an error from each route, as who made it, the path and the response."""
    for method, route in ROUTES:
        who, path = PAGES[f"{method} {route}"], route.format(**objects)
        asked = [(owner, route.format(**dict.fromkeys(objects, "gone")))] if "{" in route else []
        asked += [(viewer, path)] if isinstance(who, set) and "viewer" not in who else []
        for member, place in asked:
            yield (
                member,
                place,
                member.pages.post(place) if method == "POST" else member.pages.http.get(place),
            )
        if f"GET {route}" not in PAGES:
            yield owner, path, owner.pages.http.get(path)
    for path in ("/console/agents/", "/admin/policy/hold/"):
        yield owner, path, owner.pages.http.get(f"{path}nothing/at/all/")
        yield owner, path, owner.pages.post(path, workspace_id="another")
        yield owner, path, owner.pages.http.post(path)


def test_every_error_is_shown_inside_the_menu_with_a_way_on(workspace, api, objects):
    bare, statuses, ways_on = [], set(), set()

    for member, path, response in mistakes(api, workspace.member("viewer"), objects):
        if response.status_code >= 400:
            page = LexborHTMLParser(response.text)
            links = [link.attributes["href"] for link in page.css("main [data-ways-on] a")]
            side = "Admin" if path.startswith("/admin/") and member is api else "Console"
            if not (
                links and page.css_first(f".side nav[aria-label={side}]") and page.css_first("[role=alert]")
            ):
                bare.append((path, response.status_code))
            statuses.add(response.status_code)
            ways_on |= {(member, link) for link in links}

    assert bare == []
    assert statuses == {400, 403, 404, 405, 409}
    assert [link for member, link in ways_on if member.pages.get(link).status_code != 200] == []
