from html.parser import HTMLParser

import pytest


class Form(HTMLParser):
    """What a browser would post from a page's last form, untouched."""

    def __init__(self, html):
        super().__init__()
        self.values, self._name = {}, None
        self.feed(html[html.index('class="card padded"', html.rindex('<form method="post" class="card')) :])

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        # A browser posts no control that has no name, such as the search in a list of tools.
        if tag in ("input", "select", "textarea") and "name" not in attrs:
            self._name = None
            return
        if tag == "option" and self._name is None:
            return
        if tag in ("select", "textarea"):
            self._name = attrs["name"]
            self.values.setdefault(self._name, []).append(None)
        elif tag == "option" and ("selected" in attrs or self.values[self._name][-1] is None):
            self.values[self._name][-1] = attrs["value"]
        elif tag == "input" and "name" in attrs and (attrs["type"] != "checkbox" or "checked" in attrs):
            self.values.setdefault(attrs["name"], []).append(
                attrs.get("value", "on" if "checked" in attrs else "")
            )

    def handle_data(self, data):
        if self.lasttag == "textarea" and self.values[self._name][-1] is None:
            self.values[self._name][-1] = data.removeprefix("\n").replace("\n", "\r\n")


def submit(api, page, **changes):
    return api.pages.post(page, **{**Form(api.pages.get(page).text).values, **changes})


def admin_page(api, model, path):
    return f"/admin/{model}/{api.get(path)['id']}/change/"


def changes_in(api):
    return [event for event in api.all("/audit-events") if event["action"] != "session.started"]


def test_saving_a_form_untouched_changes_nothing(workspace, api):
    api.patch(
        "/tools/lookup", {"input_schema": {"type": "object", "properties": {"order": {"enum": ["a", "é"]}}}}
    )
    api.patch("/tools/refund", {"auth": {"type": "api_key", "header": "X-Key", "secret_id": "shop-token"}})
    headers = {"X-Version": "2", "Authorization": {"secret_id": "shop-token", "prefix": "Token "}}
    templates = {"query": {"q": "{{ args.order }}"}, "body": {"a": {"b": 1}}, "encoding": "form"}
    api.patch("/tools/refund", {"http": {"headers": headers, **templates}})
    api.patch("/tools/lookup", {"auth": {"type": "basic", "username": "", "secret_id": "shop-token"}})
    api.post("/tools", {"name": "time", "kind": "function", "input_schema": {"maxProperties": 0}})
    api.post("/models", {"name": "spare", "provider": "local", "model": "s"})
    odd = {"kind": "embedding", "max_output_tokens": 5, "price": {"input": 1, "output": 0}}
    api.post("/models", {"name": "vectors", "provider": "local", "model": "v", **odd})
    spaced = {"type": "object", "properties": {" a": {"type": "string"}}}
    api.post(
        "/tools",
        {"name": "odd", "http": {"url": "https://x.example", "encoding": "json"}, "input_schema": spaced},
    )
    api.patch("/models/fast", {"fallbacks": ["spare"]})
    api.post("/agents", {"name": "other", "model": "fast"})
    workspace.publish(
        tools=["refund", "lookup"],
        instructions="One.\nTwo.",
        agents=["support", "other"],
        verify=True,
        temperature=0,
    )
    before = changes_in(api)
    pages = [
        admin_page(api, "secrets/secret", "/secrets/shop-token"),
        admin_page(api, "llm/provider", "/providers/local"),
        admin_page(api, "llm/model", "/models/fast"),
        admin_page(api, "tools/tool", "/tools/lookup"),
        admin_page(api, "tools/tool", "/tools/refund"),
        admin_page(api, "tools/tool", "/tools/time"),
        admin_page(api, "tools/tool", "/tools/odd"),
        admin_page(api, "llm/model", "/models/vectors"),
        "/admin/egress/workspacelists/",
        "/console/agents/support/",
    ]

    assert [submit(api, page, publish="").status_code for page in pages] == [302] * len(pages)
    assert changes_in(api) == before


@pytest.mark.parametrize(
    ("page", "values", "field"),
    [
        ("secrets/secret/add", {"name": "s", "value": "hunter22", "hosts": "https://x.example"}, "hosts"),
        ("secrets/secret/add", {"name": "shop-token", "value": "hunter22", "hosts": "x.example"}, "name"),
        ("egress/workspacelists", {"allow": "ok.example\r\n169.254.169.254"}, "allow"),
        ("llm/provider/add", {"name": "p", "kind": "openai_compatible"}, "base_url"),
        ("llm/model/add", {"name": "m", "model": "m", "price_input": "1"}, "price_output"),
        ("tools/tool/add", {"name": "t", "url": "https://x.example", "auth_type": "bearer"}, "secret"),
        (
            "tools/tool/add",
            {"name": "t", "url": "https://x.example", "schema_form": "json", "input_schema": "{"},
            "input_schema",
        ),
    ],
)
def test_a_services_error_is_shown_on_its_field_and_nothing_is_stored(api, page, values, field):
    before = changes_in(api)

    response = submit(api, f"/admin/{page}/", **values)

    assert f'id="id_{field}_error"' in response.text
    assert "hunter22" not in response.text
    assert changes_in(api) == before


def test_the_admin_warns_of_a_host_that_is_not_allowed_yet(api):
    submit(api, "/admin/llm/provider/add/", name="openai", kind="openai")

    assert "Egress to api.openai.com is denied" in api.pages.get("/admin/llm/provider/").text


def test_an_admin_list_cannot_be_filtered_on_a_hidden_column(api):
    assert api.pages.http.get("/admin/tenancy/invitation/?token_hash__startswith=a").status_code == 400


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("created_at__gte=2026-01-01T00:00:00Z", 200),
        ("status__regex=(", 400),
        ("created_at__gte=0001-01-01", 400),
    ],
)
def test_an_admin_list_takes_only_its_own_filters(api, query, status):
    assert api.pages.http.get(f"/admin/ledger/run/?{query}").status_code == status


def test_a_default_address_follows_a_change_of_kind(api):
    api.post("/providers", {"name": "p", "kind": "openai"})

    submit(api, admin_page(api, "llm/provider", "/providers/p"), kind="anthropic")

    assert api.get("/providers/p")["base_url"] == "https://api.anthropic.com"


def test_an_admin_who_steps_down_lands_in_the_console(workspace):
    admin = workspace.member("admin")

    response = submit(admin, f"/admin/tenancy/membership/{admin.member_id}/change/", role="dev")

    assert response.headers["Location"] == "/console/"


def test_a_models_form_takes_aliases_and_provider_tools(api):
    path = f"/admin/llm/model/{api.get('/models/fast')['id']}/change/"
    tools = {
        "provider_tools-type": "web_search",
        "provider_tools-price": "0.01",
        "provider_tools-max_uses": "",
    }

    saved = api.pages.post(
        path, provider="local", model="m", kind="chat", **{"aliases-alias": "gpt-4o", **tools}
    )

    model = api.get("/models/fast")
    assert (saved.status_code, model["aliases"]) == (302, ["gpt-4o"])
    assert model["provider_tools"] == [{"type": "web_search", "price": "0.01", "max_uses": 5}]
    assert 'value="web_search"' in api.pages.get(path).text


def test_a_page_of_the_portal_has_its_styles_scripts_and_menu(empty):
    html = empty.owner.pages.http.get("/admin/policy/rule/add/").text

    assert "soit/admin.css" in html
    assert "soit/forms.js" in html
    assert 'href="/admin/policy/hold/"' in html
