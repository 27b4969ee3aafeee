import pytest

URL = "https://shop.example.com/orders"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"http": {"url": "https://{host}/x"}}, "http.url"),
        ({"http": {"url": f"{URL}?q={{q}}"}}, "http.url"),
        ({"http": {"url": "ftp://shop.example.com"}}, "http.url"),
        ({"http": {"url": "https://me:hunter22@shop.example.com"}}, "http.url"),
        ({"http": {"url": f"{URL}?API-KEY=hunter22"}}, "http.url"),
        ({"http": {"url": URL, "method": "TRACE"}}, "http.method"),
        ({"auth": "Bearer hunter22"}, "auth"),
        ({"auth": {"type": "bearer", "token": "hunter22"}}, "auth.token"),
        ({"auth": {"type": "bearer", "secret_id": "hunter22"}}, "auth.secret_id"),
        ({"auth": {"type": "api_key", "in": "query", "secret_id": "shop-token"}}, "auth.in"),
        ({"auth": {"type": "api_key", "header": "Host", "secret_id": "shop-token"}}, "auth.header"),
        ({"input_schema": {"type": "array"}}, "input_schema"),
        ({"input_schema": {"properties": {"a": {"type": "text"}}}}, "input_schema.properties.a.type"),
        ({"input_schema": {"properties": {"a": {"pattern": "("}}}}, "input_schema.properties.a.pattern"),
        ({"input_schema": {"properties": {"a": {"$ref": "https://schemas.example/a"}}}}, "input_schema"),
        ({"input_schema": {"minimum": 1, "not": {"$ref": "#/minimum/x"}}}, "input_schema"),
        ({"input_schema": {"required": [], "not": {"$ref": "#/required"}}}, "input_schema"),
        ({"input_schema": {"not": {"$dynamicRef": "#none"}}}, "input_schema"),
        ({"input_schema": {"title": "\ud800"}}, "input_schema"),
        ({"price": {"call": -1}}, "price.call"),
        ({"timeout_seconds": "NaN"}, "timeout_seconds"),
        ({"name": "a/b"}, "name"),
        ({"description": "nul\x00"}, "description"),
        ({"efect": "read"}, "efect"),
    ],
)
def test_a_bad_definition_names_its_field_repeats_no_credential_and_stores_nothing(api, change, field):
    error = api.refused("POST", "/tools", {"name": "new", "http": {"url": URL}, **change})

    assert (error["code"], error["details"]["field"]) == ("VALIDATION_ERROR", field)
    assert "hunter22" not in str(error)
    assert len(api.all("/tools")) == 2


def test_a_tool_is_a_write_by_default_and_is_found_by_name_id_or_ref(api):
    tool = api.post("/tools", {"name": "new", "http": {"url": URL}})

    assert (tool["effect"], tool["ref"], tool["input_schema"]) == (
        "write",
        "tool:http:new",
        {"type": "object"},
    )
    assert api.get("/tools/new") == api.get(f"/tools/{tool['id']}") == api.get("/tools/tool:http:new") == tool
    assert api.ok("PUT", "/tools/new", tool) == tool


def test_a_schema_may_refer_inside_itself(api):
    api.patch(
        "/tools/refund",
        {
            "input_schema": {
                "$defs": {"id": {"maxLength": 2}},
                "properties": {"order": {"$ref": "#/$defs/id"}},
            }
        },
    )

    error = api.invoke("refund", {"order": "private"}).json()

    assert error["message"] == "arguments.order: Must satisfy maxLength: 2."


def test_changing_only_the_url_keeps_the_method(api):
    assert api.patch("/tools/lookup", {"http": {"url": URL}})["http"] == {"method": "GET", "url": URL}


@pytest.mark.parametrize(
    ("rule", "value", "status"),
    [
        ({"multipleOf": 0.01}, 19.99, 200),
        ({"multipleOf": 0.01}, 19.995, 400),
        ({"uniqueItems": True}, [{"n": n} for n in range(20_000)], 200),
        ({"uniqueItems": True}, [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}], 400),
        ({"uniqueItems": True}, [1, True], 200),
        ({"pattern": "^(a|aa)+$"}, "a" * 200 + "!", 400),
    ],
    ids=lambda value: str(value)[:20],
)
def test_awkward_keywords_give_the_right_answer_and_end(api, rule, value, status):
    api.patch("/tools/refund", {"input_schema": {"properties": {"value": rule}}})

    assert api.invoke("refund", {"order": "7", "value": value}).status_code == status


def test_an_older_draft_is_understood(api):
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    api.patch(
        "/tools/refund", {"input_schema": {**draft, "dependencies": {"a": {"type": "object"}, "b": ["c"]}}}
    )

    assert api.invoke("refund", {"order": "7", "b": 1}).status_code == 400
