"""An imported tool sends what its description says. A real server sees the bytes."""

from urllib.parse import parse_qsl

import pytest

from apps.tools.openapi.operations import operations_of
from tests.support.furniture import SHOP_TOKEN
from tests.support.knowledge import public_data
from tests.support.openapi import (
    FILE,
    FORM,
    MULTIPART,
    NUMBER,
    TEXT,
    bring,
    described,
    list_of,
    object_of,
    parts_of,
    sent_by,
    takes,
)

VALUES = ["", "blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150}]
#: "Style Examples" of OpenAPI 3.1.1, with a column for each of `VALUES`. None is refused, or undefined.
EXAMPLES = {
    ("matrix", False): [";color", ";color=blue", ";color=blue,black,brown", ";color=R,100,G,200,B,150"],
    ("matrix", True): [";color", ";color=blue", ";color=blue;color=black;color=brown", ";R=100;G=200;B=150"],
    ("label", False): [None, ".blue", ".blue,black,brown", ".R,100,G,200,B,150"],
    ("label", True): [None, ".blue", ".blue.black.brown", ".R=100.G=200.B=150"],
    ("simple", False): [None, "blue", "blue,black,brown", "R,100,G,200,B,150"],
    ("simple", True): [None, "blue", "blue,black,brown", "R=100,G=200,B=150"],
    ("form", False): ["color=", "color=blue", "color=blue,black,brown", "color=R,100,G,200,B,150"],
    ("form", True): ["color=", "color=blue", "color=blue&color=black&color=brown", "R=100&G=200&B=150"],
    ("spaceDelimited", False): [
        None,
        None,
        "color=blue%20black%20brown",
        "color=R%20100%20G%20200%20B%20150",
    ],
    ("pipeDelimited", False): [None, None, "color=blue%7Cblack%7Cbrown", "color=R%7C100%7CG%7C200%7CB%7C150"],
    ("deepObject", True): [None, None, None, "color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150"],
}
SCHEMAS = [TEXT, TEXT, list_of(TEXT), object_of(R=NUMBER, G=NUMBER, B=NUMBER)]
IN_A_FORM = ["form", "spaceDelimited", "pipeDelimited", "deepObject"]
PLACES = {
    "path": (["matrix", "label", "simple"], lambda sent: sent.path.rpartition("/")[2]),
    "query": (IN_A_FORM, lambda sent: sent.path.partition("?")[2]),
    "header": (["simple"], lambda sent: sent.headers["color"]),
    "cookie": (["form"], lambda sent: sent.headers["Cookie"].replace("; ", "&")),
    "body": (IN_A_FORM, lambda sent: sent.body.decode()),
}


@pytest.fixture
def send(api, shop):
    """Imports the operation `it`, calls it, and returns what the server received."""

    def send(document, arguments, **options):
        bring(api, document, "it", base_url=shop.url, replace=True, **options)
        return sent_by(api, shop, "it", arguments)

    return send


@pytest.mark.parametrize("place", PLACES)
def test_the_specifications_table_of_styles(api, shop, place):
    styles, read = PLACES[place]
    paths, cases = {}, {}
    for (style, explode), row in EXAMPLES.items():
        for schema, value, expected in zip(SCHEMAS, VALUES, row, strict=True):
            if style in styles and expected is not None:
                name, how = f"{style}-{explode}-{len(cases)}", {"style": style, "explode": explode}
                parameters = {"parameters": [{"name": "color", "in": place, "schema": schema, **how}]}
                operation = takes(FORM, object_of(color=schema), color=how) if place == "body" else parameters
                path = f"/{name}/{{color}}" if place == "path" else f"/{name}"
                paths[path] = {"post": {"operationId": name, **operation}}
                cases[name] = {"body": {"color": value}} if place == "body" else {"color": value}, expected

    listed = bring(api, {"openapi": "3.1.1", "paths": paths}, *cases, base_url=shop.url)

    assert not any(one["warnings"] for one in listed)
    sent = {name: read(sent_by(api, shop, name, arguments)) for name, (arguments, _) in cases.items()}
    assert sent == {name: expected for name, (_, expected) in cases.items()}


def test_a_deep_object_is_sent_in_brackets_in_a_query_and_in_a_form(send):
    deep = {"style": "deepObject", "explode": True}
    operation = {
        "parameters": [{"name": "metadata", "in": "query", "schema": {"type": "object"}, **deep}],
        **takes(
            FORM,
            object_of(metadata={}, items={}, plain={}, rate={"type": "number"}),
            metadata=deep,
            items=deep,
        ),
    }
    items = [{"price": {"rate": 1e-7, "tags": ["a&b", "é"]}, "gift": True, "note": None}, {"note": ""}]
    body = {"metadata": {"order": "7"}, "items": items, "plain": {"a": 1}, "rate": 1e-7}

    sent = send(described(operation), {"metadata": {"order": "7"}, "body": body})

    assert sent.path == "/x?metadata%5Border%5D=7"
    assert parse_qsl(sent.body.decode(), keep_blank_values=True) == [
        ("metadata[order]", "7"),
        ("items[0][price][rate]", "0.0000001"),
        ("items[0][price][tags][0]", "a&b"),
        ("items[0][price][tags][1]", "é"),
        ("items[0][gift]", "true"),
        ("items[1][note]", ""),
        ("plain", '{"a":1}'),
        ("rate", "0.0000001"),
    ]


def test_content_parameters_reserved_characters_and_cookies(send):
    as_json = {"content": {"application/json": {"schema": {}}}}
    parameters = [
        {"name": "key", "in": "path", **as_json},
        {"name": "where", "in": "query", **as_json},
        {"name": "file", "in": "query", "schema": TEXT, "allowReserved": True},
        {"name": "X-Arg", "in": "header", **as_json},
        {"name": "theme", "in": "cookie", "content": {"text/plain": {"schema": TEXT}}},
        {"name": "where", "in": "cookie", "schema": NUMBER},
    ]
    arguments = {"key": "a", "where": [1, 2], "file": "a/b:c&d#%2F%", "X-Arg": {"a": "é"}, "theme": "a; b=c"}
    document = described({"parameters": parameters}, "/x/{key}", "get")

    auth = {"type": "api_key", "header": "Cookie", "secret_id": "shop-token"}
    sent = send(document, {**arguments, "cookie_where": 3}, auth=auth)

    assert sent.path == "/x/%22a%22?where=%5B1%2C2%5D&file=a/b:c%26d%23%2F%25"
    assert sent.headers["X-Arg"] == '{"a":"\\u00e9"}'
    assert sent.headers.get_all("Cookie") == [f"{SHOP_TOKEN}; theme=a%3B%20b%3Dc; where=3"]


def test_a_value_that_would_be_misread_is_refused_and_nothing_is_sent(api, shop):
    parameters = [
        {"name": "id", "in": "path", "style": "label", "schema": {}},
        {"name": "ids", "in": "query", "style": "pipeDelimited", "schema": list_of(TEXT)},
        {"name": "deep", "in": "query", "style": "deepObject", "schema": {}},
        {"name": "deep[owner]", "in": "query", "schema": TEXT},
        {"name": "free", "in": "query", "schema": {"type": "object"}},
        {"name": "limit", "in": "query", "schema": {"type": "integer", "maximum": 5}},
        {"name": "X-Ids", "in": "header", "schema": list_of(TEXT)},
    ]
    bring(api, described({"parameters": parameters}, "/x/{id}?version=2"), "it", base_url=shop.url)

    for arguments, said in [
        ({"id": ""}, "cannot be empty"),
        ({"id": "./admin"}, "cannot be empty"),
        ({"ids": ["a|b"]}, "split it in two"),
        ({"X-Ids": ["a,b"]}, "split it in two"),
        ({"deep": {"a][b": 1}}, "square bracket"),
        ({"deep": {"owner": {"not": 1}}}, "would also set 'deep[owner][not]'"),
        ({"deep": {"a" * 100_000: [0] * 1000}}, "over 16 MiB"),
        ({"free": {"limit": 99}}, "would also set 'limit'"),
        ({"free": {"version": 1}}, "would also set 'version'"),
    ]:
        assert said in api.invoke("it", {"id": "a", **arguments}).json()["message"]
    assert shop.received == []
    assert sent_by(api, shop, "it", {"id": "a", "free": {"b": 1}}).path == "/x/.a?version=2&b=1"


def test_nothing_vanishes_for_being_empty_and_no_key_sets_another_field(api, shop):
    form = object_of(metadata={}, tags=list_of(TEXT), free={"type": "object"}, amount=NUMBER)
    operation = takes(FORM, form, metadata={"style": "deepObject"}, free={"explode": True})
    operation["parameters"] = [
        {"name": "ids", "in": "query", "schema": list_of(TEXT)},
        {"name": "at", "in": "path", "style": "label", "explode": True, "schema": list_of(TEXT)},
    ]
    bring(api, described(operation, "/x/{at}"), "it", base_url=shop.url)

    for arguments, said in [
        ({"ids": []}, "ids is an empty list"),
        ({"body": {"tags": []}}, "tags is an empty list"),
        ({"body": {"metadata": {}}}, "metadata is an empty list or object"),
        ({"body": {"metadata": {"a": [{"b": []}]}}}, "metadata[a][0][b] is an empty"),
        ({"body": {"free": {"amount": 99}}}, "would also set 'amount'"),
        ({"at": ["a.b"]}, "split it in two"),
    ]:
        assert said in api.invoke("it", {"at": ["a"], **arguments}).json()["message"]
    assert shop.received == []
    assert sent_by(api, shop, "it", {"at": ["a"], "body": {"metadata": ""}}).body == b"metadata="


def test_a_file_is_known_by_its_content_type_alone_and_beside_a_ref(send):
    form = {"$ref": "#/components/schemas/Base", "properties": {"scan": FILE}}
    operation = takes(MULTIPART, form, photo={"contentType": "image/png"})
    document = described(operation, components={"schemas": {"Base": object_of(photo={})}})
    file = {"filename": "a", "content_base64": "AP8="}

    [listed] = operations_of(document, "https://example.com")

    assert str(listed.tool["input_schema"]).count("Give content or content_base64") == 2
    assert parts_of(send(document, {"body": {"photo": file, "scan": file}})) == [
        ("photo", "a", "image/png", b"\x00\xff"),
        ("scan", "a", "application/octet-stream", b"\x00\xff"),
    ]


def test_swagger_2_as_generators_write_it(send):
    parameters = [
        {"name": name, "in": "query", **list_of(TEXT), "enum": ["a", "b"]} for name in ("p", "comp")
    ]
    paths = described({"parameters": parameters}, "/x?comp=list")["paths"]

    assert send({"swagger": "2.0", "paths": {}, "x-ms-paths": paths}, {"p": ["b"]}).path == "/x?comp=list&p=b"


def test_multipart_has_its_files_its_types_and_its_styles(api, send):
    form = object_of(
        photo={"$ref": "#/components/schemas/File"},
        scans=list_of({"contentMediaType": "application/pdf"}),
        about=object_of(filename=TEXT, content=TEXT),
        link=object_of(create={"type": "boolean"}),
        tags=list_of(TEXT),
        icon={"type": "string", "contentMediaType": "image/png", "contentEncoding": "base64"},
    )
    operation = takes(
        MULTIPART,
        {"$ref": "#/components/schemas/Form"},
        photo={"contentType": "image/png"},
        link={"style": "deepObject"},
    )
    body = {
        "photo": {"filename": "a.png", "content_base64": "AP8="},
        "scans": [{"filename": "b.pdf", "content": "%PDF", "content_type": "application/pdf"}],
        "about": {"filename": "c", "content": "d"},
        "link": {"create": True},
        "tags": ["a b", "c"],
        "icon": "AP8=",
    }
    components = {"schemas": {"File": FILE, "Form": {"allOf": [form]}}}

    assert parts_of(send(described(operation, components=components), {"body": body})) == [
        ("photo", "a.png", "image/png", b"\x00\xff"),
        ("scans", "b.pdf", "application/pdf", b"%PDF"),
        ("about", None, "application/json", b'{"filename":"c","content":"d"}'),
        ("link[create]", None, None, b"true"),
        ("tags", None, None, b"a b"),
        ("tags", None, None, b"c"),
        ("icon", None, None, b"AP8="),
    ]
    assert api.invoke("it", {"body": {"photo": {"filename": "a.png"}}}).status_code == 400


def test_raw_bodies_are_sent_as_they_are_given(api, send):
    for operation, body, media, data in [
        (takes("text/plain", TEXT), "é {{ a }}", "text/plain", "é {{ a }}".encode()),
        (takes("application/x-ndjson", TEXT), "{}\n{}\n", "application/x-ndjson", b"{}\n{}\n"),
        (takes("application/xml", object_of(a=TEXT)), "<a/>", "application/xml", b"<a/>"),
        (
            takes("application/merge-patch+json", {}),
            {"a": None},
            "application/merge-patch+json",
            b'{"a":null}',
        ),
        (takes("application/*+json", {}), "a", "application/json", b'"a"'),
        (takes("*/*", FILE), {"content": "a"}, "application/octet-stream", b"a"),
        (takes("image/*"), {"content_base64": "AP8=", "content_type": "image/gif"}, "image/gif", b"\x00\xff"),
        (
            takes("application/octet-stream", FILE),
            {"content_base64": "AP8="},
            "application/octet-stream",
            b"\x00\xff",
        ),
    ]:
        sent = send(described(operation), {"body": body})

        assert (sent.headers["Content-Type"], sent.body) == (media, data)
    assert "either content or" in api.invoke("it", {"body": {"content": "a", "content_base64": ""}}).text


def test_swagger_2_has_its_server_its_collection_formats_and_its_key(api, shop):
    def many(name, place, **more):
        return {"name": name, "in": place, **list_of(TEXT), **more}

    parameters = [
        many("ids", "path", collectionFormat="pipes"),
        many("usual", "query"),
        *(many(one, "query", collectionFormat=one) for one in ("ssv", "tsv", "pipes", "multi")),
        many("X-Ids", "header"),
        {"$ref": "#/parameters/Key"},
        {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}},
    ]
    document = described(
        {"parameters": parameters},
        "/pets/{ids}",
        swagger="2.0",
        host=shop.host,
        basePath="/v2",
        schemes=["http"],
        consumes=["application/xml", "application/json"],
        parameters={"Key": {"name": "X-Shop", "in": "header", "required": True, **TEXT}},
        definitions={"Pet": object_of(name={**TEXT, "x-nullable": True})},
        securityDefinitions={"key": {"type": "apiKey", "in": "header", "name": "X-Shop"}},
        security=[{"key": []}],
    )

    [listed] = bring(api, document, "it", auth={"type": "api_key", "secret_id": "shop-token"})
    lists = {name: ["a", "b"] for name in ("ids", "usual", "ssv", "tsv", "pipes", "multi", "X-Ids")}
    sent = sent_by(api, shop, "it", {**lists, "body": {"name": None}})

    assert (listed["auth"], listed["warnings"]) == ([{"type": "api_key", "header": "X-Shop"}], [])
    assert sent.path == "/v2/pets/a%7Cb?usual=a,b&ssv=a%20b&tsv=a%09b&pipes=a%7Cb&multi=a&multi=b"
    assert (sent.headers["X-Ids"], sent.headers["X-Shop"], sent.json) == ("a,b", SHOP_TOKEN, {"name": None})


def test_swagger_2_form_data_is_a_form_or_with_a_file_multipart(send):
    tags, file = (
        {"name": "tags", "in": "formData", **list_of(TEXT)},
        {"name": "f", "in": "formData", "type": "file"},
    )
    root = {"swagger": 2.0, "basePath": "/v2"}

    form = send(described({"parameters": [tags]}, **root), {"body": {"tags": ["a", "b"]}})
    body = {"tags": ["a", "b"], "f": {"filename": "a.txt", "content": "x"}}
    multipart = send(described({"parameters": [tags, file]}, **root), {"body": body})

    assert (form.path, form.headers["Content-Type"], form.body) == ("/v2/x", FORM, b"tags=a,b")
    assert parts_of(multipart) == [
        ("tags", None, None, b"a,b"),
        ("f", "a.txt", "application/octet-stream", b"x"),
    ]


@pytest.mark.parametrize(
    ("anchor", "reference"),
    [
        ({"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
        ({"$dynamicAnchor": "filter"}, {"$dynamicRef": "#filter"}),
        ({"$anchor": "filter"}, {"$ref": "#filter"}),
    ],
)
def test_a_recursive_schema_is_imported_and_checked_at_every_depth(api, send, anchor, reference):
    components = {"schemas": {"Filter": {**anchor, **object_of(key=TEXT, all=list_of(reference))}}}
    operation = takes("application/json", object_of(filter={"$ref": "#/components/schemas/Filter"}))
    body = {"filter": {"all": [{"all": [{"key": "a"}]}]}}

    assert send(described(operation, components=components), {"body": body}).json == body
    assert api.invoke("it", {"body": {"filter": {"all": [{"all": [{"key": 1}]}]}}}).status_code == 400


def test_a_parent_that_lists_its_children_can_be_sent(api, send):
    pet, cat, dog = ({"$ref": f"#/components/schemas/{name}"} for name in ("Pet", "Cat", "Dog"))
    schemas = {
        "Pet": {"oneOf": [cat, dog], "discriminator": {"propertyName": "kind"}, "required": ["kind"]},
        "Cat": {"allOf": [pet, object_of(lives=NUMBER)]},
        "Dog": {"allOf": [pet, object_of(tricks=NUMBER)]},
    }
    document = described(takes("application/json", pet), components={"schemas": schemas})

    assert send(document, {"body": {"kind": "Cat", "lives": 9}}).json == {"kind": "Cat", "lives": 9}
    assert api.invoke("it", {"body": {"lives": 9}}).status_code == 400


def test_a_path_may_have_any_letters_a_query_a_fragment_and_an_undeclared_parameter(send):
    document = described(
        {"parameters": [{"name": "q", "in": "query"}]}, "/é/{größe}?do=it&q={q}#again", "get"
    )

    assert send(document, {"größe": "a", "q": "b"}).path == "/%C3%A9/a?do=it&q=b"


def test_every_operation_of_stripe_can_be_imported_and_sends_brackets(api, shop):
    document = (public_data("openapi") / "stripe.yaml").read_text()
    chosen = ["PostCustomers", "GetCharges", "PostFiles", "DeleteCustomersCustomer"]

    listed = bring(api, document, *chosen, base_url=shop.url)

    assert (len(listed) > 400, [one["id"] for one in listed if one["problem"]]) == (True, [])
    body = {"metadata": {"order": "7"}, "preferred_locales": ["fr"]}
    assert parse_qsl(sent_by(api, shop, "PostCustomers", {"body": body}).body.decode()) == [
        ("metadata[order]", "7"),
        ("preferred_locales[0]", "fr"),
    ]
    sent = sent_by(api, shop, "GetCharges", {"created": {"gt": 5}, "expand": ["data"]})
    assert sent.path == "/v1/charges?created%5Bgt%5D=5&expand%5B0%5D=data"
    file = {
        "file": {"filename": "a", "content": "b"},
        "purpose": "pci_document",
        "file_link_data": {"create": True},
    }
    parts = parts_of(sent_by(api, shop, "PostFiles", {"body": file}))
    assert [part[0] for part in parts] == ["file", "purpose", "file_link_data[create]"]
    assert sent_by(api, shop, "DeleteCustomersCustomer", {"customer": "c"}).body == b""
