"""What an import cannot carry is said when the operations are listed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.core.forms import Carried
from apps.tools.openapi import description
from apps.tools.openapi.operations import operations_of
from apps.tools.schemas import problems
from apps.tools.schemas.validation import MAX_SCHEMA_BYTES
from tests.support.api import fields_in, text_of
from tests.support.openapi import FORM, MULTIPART, TEXT, bring, described, list_of, object_of, takes

URL = "https://shop.example.com"
LOOP = {"$ref": "#/components/schemas/Loop"}


def having(**parameter):
    return {"parameters": [{"name": "p", "in": "query", "schema": TEXT, **parameter}]}


def secured(*schemes):
    named = {f"s{index}": scheme for index, scheme in enumerate(schemes)}
    return described({"security": [dict.fromkeys(named, ())]}, components={"securitySchemes": named})


def key_in(place):
    return {"type": "apiKey", "in": place, "name": "k"}


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (described({}, method="head"), "cannot send HEAD"),
        (described({}, "x"), "start with a slash"),
        (described({}, "/{{run.end_user}}"), "single braces"),
        (described({}, "/x?api_key=1"), "never holds a credential"),
        (
            described({"requestBody": {"required": True, "content": {"text/plain": {}}}}, method="get"),
            "a GET",
        ),
        (described(takes("multipart/mixed", {})), "only multipart/form-data"),
        (described(takes("text/plain; a={{ principal.email }}", TEXT)), "not a media type"),
        (described(takes(FORM, list_of(TEXT))), "not an object"),
        (described(having(style="matrix")), "style 'matrix'"),
        (described(having(**{"in": "querystring"})), "not a place"),
        (described(having(name="a b", **{"in": "header"})), "Give a header's name"),
        (described(having(schema={"enum": ["a" * MAX_SCHEMA_BYTES]})), "over 256 KiB"),
        (described(having(schema=LOOP), components={"schemas": {"Loop": {"allOf": [LOOP]}}}), "without end"),
        (described(having(type="array", collectionFormat="odd"), swagger="2.0"), "collectionFormat 'odd'"),
        (described(having(explode="never")), "true or false"),
        (described({"parameters": [7]}), "malformed"),
    ],
)
def test_an_operation_that_cannot_be_carried_says_why(document, said):
    [operation] = operations_of(document, URL)

    assert said in operation.problem
    assert operation.tool is None


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (described(takes("application/json", {}), method="get"), "body is left out"),
        (described(having(name="X-API-Key", **{"in": "header"})), "is a credential"),
        (described(having(name="Host", **{"in": "header"})), "SOIT decides it"),
        (described(having(**{"in": "path"})), "no place for p"),
        (described(having(schema=list_of(object_of(a=TEXT)))), "sent as JSON"),
        (described(having(schema={"type": "int"})), 'type, "int", is not valid'),
        (described(takes("application/xml", object_of(a=TEXT))), "not checked against its schema"),
        (described(takes("text/csv; charset=latin1", TEXT)), "sent as UTF-8"),
        (described(takes(MULTIPART, object_of(a=TEXT), a={"headers": {"X-A": {}}})), "without the headers"),
        (
            described(takes(MULTIPART, object_of(a=object_of()), a={"contentType": "text/xml"})),
            "not as text/xml",
        ),
        (described({}, servers=[{"url": "https://api.example.com/v1"}]), "lacks /v1"),
        (described({}, servers=[{"url": "https://{tenant}.example.com/v1"}]), "lacks /v1"),
        (described({}, servers=[{"url": "api/v1"}]), "lacks api/v1"),
        (described({}, servers=[{"url": "https://api.example.com?v=2"}]), "lacks ?v=2"),
        (described(having(allowReserved=True, **{"in": "path"}), "/{p}"), "sent as %2F"),
        (described(having(), "/x?p=media"), "path sets p"),
        (
            described(takes(FORM, object_of(a=list_of(TEXT)), a={"contentType": "application/json"})),
            "not as one list",
        ),
        (secured(key_in("query")), "in the URL"),
        (secured(key_in("cookie")), "add the header Cookie"),
        (secured({"type": "http", "scheme": "Bearer"}, key_in("header")), "add the header k"),
        (secured({"type": "mutualTLS"}), "cannot send"),
    ],
)
def test_what_a_tool_leaves_out_is_a_warning(document, said):
    [operation] = operations_of(document, URL)

    [warning] = operation.warnings
    assert said in warning
    assert operation.tool is not None


def test_a_flag_may_be_quoted_or_spelled_as_in_older_yaml():
    [operation] = operations_of(described(having(schema=list_of(TEXT), required="yes", explode="false")), URL)

    assert operation.tool["input_schema"]["required"] == ["p"]
    assert operation.tool["http"]["styles"][0]["explode"] is False


def test_the_admin_lists_problems_and_warnings_and_its_form_keeps_an_imported_tool(api):
    document = secured(key_in("header"))
    document["paths"]["/x"]["head"] = {}
    document["paths"]["/x"]["post"] |= {
        "summary": "<b>Add</b>",
        "parameters": [
            {"name": "a", "in": "query", "schema": list_of(TEXT), "explode": False, "allowReserved": True},
            {"name": "b", "in": "cookie", "content": {"application/json": {}}},
            {"name": "<i>", "in": "path"},
        ],
        **takes("text/csv", TEXT),
    }
    page = "/admin/tools/tool/import/"

    listed = api.pages.post(page, document=Carried.wrap(json.dumps(document).encode()))
    chosen = {"operations": "it", "base_url": URL, "auth_type": "api_key", "secret": "shop-token"}
    api.pages.http.post(page, data=fields_in(listed.text) | chosen)
    tool = api.get("/tools/it")
    page = f"/admin/tools/tool/{tool['id']}/change/"
    api.pages.http.post(page, data=fields_in(api.pages.get(page).text) | {"timeout_seconds": "9"})

    for said in (
        "<b>Add</b> Note: The path has no place for <i>",
        "cannot send HEAD",
        "in a header (k)",
        "give its URL",
    ):
        assert said in text_of(listed)
    assert (tool["auth"]["header"], len(tool["http"]["styles"])) == ("k", 2)
    saved = api.get("/tools/it")
    assert (saved["timeout_seconds"], saved["http"]) == (9, tool["http"])


def chain(length):
    """Every operation reaches every schema."""
    refs = [{"$ref": f"#/components/schemas/S{index}"} for index in range(length)]
    schemas = {
        f"S{index}": {**object_of(next=refs[index - 1]), "description": "a" * 3000} for index in range(length)
    }
    paths = {f"/{index}": {"post": takes("application/json", ref)} for index, ref in enumerate(refs)}
    return {"openapi": "3.0.0", "paths": paths, "components": {"schemas": schemas}}


def test_schemas_past_a_tools_limit_are_cut_with_a_warning(api):
    [first, *_] = bring(api, chain(100), "POST /0", base_url=URL)

    assert (first["action"], "most deeply nested" in first["warnings"][0]) == ("created", True)


def test_operations_share_their_converted_schemas_and_the_work_has_a_limit(monkeypatch):
    first, second, *_ = (one.tool["input_schema"]["$defs"] for one in operations_of(chain(20), URL))
    assert first["S5"] is second["S5"]

    monkeypatch.setattr(description, "MAX_STEPS", 5000)
    first, *_, last = operations_of(chain(20), URL)
    assert (first.problem, "Split it" in last.problem) == ("", True)


KEYWORDS = st.sampled_from(
    [
        *(
            "type",
            "items",
            "properties",
            "patternProperties",
            "required",
            "enum",
            "allOf",
            "oneOf",
            "not",
            "$ref",
        ),
        *(
            "minimum",
            "exclusiveMinimum",
            "maxLength",
            "multipleOf",
            "pattern",
            "nullable",
            "readOnly",
            "format",
        ),
        *("$id", "$schema", "$recursiveRef", "dependentRequired", "description", "discriminator", "("),
    ]
)
LEAVES = st.sampled_from(
    [None, True, False, 0, -1, 1.5, "", "string", "file", "binary", "(", "#", LOOP["$ref"]]
)
ANYTHING = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner), max_leaves=8
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(KEYWORDS, ANYTHING, max_size=3), st.sampled_from(["application/json", MULTIPART]))
def test_a_schema_that_is_listed_as_usable_can_be_saved(schema, media):
    document = described(takes(media, object_of(a=schema)), components={"schemas": {"Loop": schema}})

    [operation] = operations_of(document, URL)

    assert operation.problem or problems.in_schema(operation.tool["input_schema"]) is None
