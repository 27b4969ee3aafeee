"""Errors speak in a form's labels, and a long form folds what most people leave alone."""

import pytest
from selectolax.lexbor import LexborHTMLParser

from apps.core.errors import Invalid
from apps.core.form_errors import in_labels, message_for_a_page
from tests.support.api import form_with, text_of

LABELS = {"per_day": "Calls a day", "member": "Person", "service_account": "Robot", "to": "Until"}


def submit(api, page, field="name", **changes):
    return api.pages.http.post(page, data={**form_with(api, page, field), **changes})


def is_unfolded(response):
    return "open" in LexborHTMLParser(response.text).css_first("details.more").attributes


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Give this or per_day.", "Give this or “Calls a day”."),
        ("Give one of member and service_account.", "Give one of “Person” and “Robot”."),
        ("It is days before `to`, for a member.", "It is days before “Until”, for a member."),
        ("It needs one: {secret_id: NAME}.", "It needs one."),
        *(
            (same, same)
            for same in ["There is no tool 'per_day'.", "See args.per_day, tool:per_day or web_search."]
        ),
    ],
)
def test_a_message_names_fields_by_their_labels_and_leaves_other_text_alone(message, shown):
    assert in_labels(message, LABELS) == shown


def test_a_page_without_a_form_names_fields_in_words():
    error = Invalid({"cost_center": "Too long.", "rules[1].per_day": "Too few.", "": "Try again."})

    shown = message_for_a_page(error, LABELS)

    assert shown == "Cost centre: Too long. Rules, entry 2, Calls a day: Too few. Try again."


def test_errors_use_the_labels_of_fields_and_of_columns(api):
    limit = submit(api, "/admin/policy/limit/add/", name="empty")
    row = {"provider_tools-type": "web_search", "provider_tools-price": "1", "provider_tools-max_uses": "x"}
    model = submit(api, "/admin/llm/model/add/", name="m", model="m", **row)

    assert text_of(limit, "[role=alert]") == "Nothing was saved. Correct the marked fields: Calls a minute."
    assert text_of(limit, ".errorlist") == (
        "Give this, “Tokens a minute”, “Calls at once”, “Calls a day” or “Tokens a day”."
    )
    assert text_of(model, "details.more[open] .errorlist").startswith("Entry 1, Uses in one call: ")


@pytest.mark.parametrize(
    ("page", "route", "essentials", "more"),
    [
        ("llm/provider", "providers", {"base_url": "https://a.example/v1"}, {"needs_no_credential": "on"}),
        ("llm/model", "models", {"model": "m"}, {"timeout_seconds": "7"}),
        ("tools/tool", "tools", {"url": "https://a.example/"}, {"price": "0.5"}),
        ("tools/mcpserver", "mcp-servers", {"url": "https://a.example/"}, {"sync_seconds": "777"}),
        ("policy/budget", "budgets", {"amount": "5"}, {"agent": "support"}),
        ("policy/limit", "limits", {"per_day": "5"}, {"tools": "tool:http:refund"}),
        ("policy/rule", "rules", {}, {"approver_count": "2"}),
    ],
)
def test_more_settings_stay_folded_until_one_is_not_the_default(api, page, route, essentials, more):
    assert not is_unfolded(api.pages.get(f"/admin/{page}/add/"))
    assert not is_unfolded(submit(api, f"/admin/{page}/add/", name="not a name", **essentials))
    assert submit(api, f"/admin/{page}/add/", name="new", **essentials).status_code == 302
    saved = f"/admin/{page}/{api.get(f'/{route}/new')['id']}/change/"
    assert not is_unfolded(api.pages.get(saved))

    assert submit(api, saved, "opened", **more).status_code == 302

    assert is_unfolded(api.pages.get(saved))


@pytest.mark.parametrize(
    "page",
    [
        "/admin/policy/safety/",
        "/console/api-keys/",
        "/admin/oversight/siemstream/add/",
        "/console/new-knowledge-base/",
    ],
)
def test_other_long_forms_start_folded(api, page):
    assert not is_unfolded(api.pages.get(page))
