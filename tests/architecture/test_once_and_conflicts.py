"""Every form acts once, and no edit form or API route lets a change undo another."""

import re
from collections import Counter

import pytest
from django.core.handlers.base import BaseHandler
from selectolax.lexbor import LexborHTMLParser

from apps.accounts.models import User
from apps.core import edit_forms
from tests.architecture.test_routes import GUARDED, objects, removals_last  # noqa: F401
from tests.support.api import fields_in

pytestmark = pytest.mark.lengthy

CHANGED = "someone has changed this"


def paths_of(method, objects):  # noqa: F811
    routes = [route for route in GUARDED if route.startswith(method) and "/api/" not in route]
    return [route.split()[1].format(**objects) for route in sorted(routes, key=removals_last)]


@pytest.fixture
def forms(api, objects):  # noqa: F811
    """The HTML of a form that posts to each address."""
    User.objects.filter(id=api.user.id).update(is_instance_admin=True)
    found = {}
    for page in paths_of("GET", objects):
        for form in LexborHTMLParser(api.pages.get(page).text).css("form[method=post]"):
            found.setdefault(form.attributes.get("action") or page, form.html)
    return found


def test_no_page_is_reached_by_a_repeat_unless_it_refused_the_first(api, objects, forms, monkeypatch):  # noqa: F811
    reached, requests, resolve_request = Counter(), [], BaseHandler.resolve_request

    def count(self, request):
        reached[request.path] += request.method == "POST"
        requests.append(request)
        return resolve_request(self, request)

    monkeypatch.setattr(BaseHandler, "resolve_request", count)
    tokens = {action: fields_in(html)["csrfmiddlewaretoken"][0] for action, html in forms.items()}
    accepted = []

    for path in paths_of("POST", objects):
        fields = fields_in(forms[path]) if path in forms else {"csrfmiddlewaretoken": max(tokens.values())}
        first = api.pages.http.post(path, data=fields)
        if 'name="confirmed"' in first.text:
            fields, reached[path] = fields_in(first.text), 0
            first = api.pages.http.post(path, data=fields)
        only_read = hasattr(requests[-1], "changed_nothing")
        second = api.pages.http.post(path, data=fields)
        if first.status_code < 400 and not only_read:
            accepted.append(path)
            assert (reached[path], second.status_code) == (1, first.status_code), path
            assert (second.content, second.headers.get("Location")) == (
                first.content,
                first.headers.get("Location"),
            )

    assert {len(token) for token in tokens.values()} == {64}
    assert len(accepted) > 60


def test_every_edit_form_notices_a_change_and_keeps_what_was_typed(api, forms, monkeypatch):
    def adds(path):
        return re.search(r"/add/$|/new[-\w]*/$|/(case|keep)/$", path)

    edits = {path: html for path, html in forms.items() if re.search(r">\s*Save", html) and not adds(path)}

    for path, html in edits.items():
        typed = fields_in(html)
        if 'id="editor"' in html:
            # The workflow editor, which has its own tests of this.
            continue
        assert "opened" in typed, path
        del typed["csrfmiddlewaretoken"]
        with monkeypatch.context() as patch:
            # As if someone had changed every field.
            patch.setattr(edit_forms, "differ", lambda *values: True)
            page = api.pages.post(path, **typed).text
        assert CHANGED in page, path
        form = next(one for one in LexborHTMLParser(page).css("form") if one.css_matches("[name=opened]"))
        assert {**fields_in(form.html), "csrfmiddlewaretoken": "", "opened": ""} == {
            **typed,
            "csrfmiddlewaretoken": "",
            "opened": "",
        }, path
        assert CHANGED not in api.pages.post(path, **typed).text, path

    assert len(edits) >= 25


def test_every_editable_object_of_the_api_has_an_etag_and_refuses_a_stale_one(api, objects):  # noqa: F811
    routes = [route.replace("/api/v1", "") for route in GUARDED if "/api/" in route]
    User.objects.filter(id=api.user.id).update(is_instance_admin=True)
    # Only its owner finds a chat.
    objects = {**objects, "chat": objects["owners_chat"]}
    edits = [route.format(**objects).split() for route in routes if route.startswith(("PUT", "PATCH"))]

    for method, path in edits:
        tag = api.send("GET", path).headers.get("ETag")
        stale, fresh = (
            api.send(method, path, {"unknown": 1}, headers={"If-Match": given})
            for given in ('"stale"', tag or "")
        )
        assert (stale.status_code, fresh.status_code) == (412, 400), path

    for path in (route.format(**objects).split()[1] for route in routes if route.startswith("DELETE")):
        expected = 412 if any(path == edited for _, edited in edits) else 400
        assert api.send("DELETE", path, headers={"If-Match": '"stale"'}).status_code == expected, path

    assert len(edits) > 40
