"""Headers, basic auth, templates and encodings."""

import base64
from email import message_from_bytes

import pytest

from tests.support.furniture import SHOP_TOKEN
from tests.support.openai import calls
from tests.support.storage import everything_stored
from tests.support.upstream import Answer

ORDER = {"order": "7"}


def sent_with(api, shop, arguments, **http):
    api.patch("/tools/refund", {"http": http})
    assert api.invoke("refund", {**ORDER, **arguments}).json()["status"] == "succeeded"
    return shop.received[-1]


def test_headers_are_fixed_templated_or_secret(api, shop):
    api.patch("/tools/refund", {"auth": None})
    headers = {
        "X-Version": 2,
        "accept": "text/csv",
        "X-Tenant": "t-{{ args.tenant }}",
        "X-Optional": "{{ args.absent }}",
        "Authorization": {"secret_id": "shop-token", "prefix": "Token "},
    }

    sent = sent_with(api, shop, {"tenant": "a", "amount": 5}, headers=headers)

    assert [sent.headers.get_all(name) for name in headers] == [
        ["2"],
        ["text/csv"],
        ["t-a"],
        None,
        [f"Token {SHOP_TOKEN}"],
    ]
    assert sent.json == {"amount": 5}
    assert "tool refund" in api.refused("DELETE", "/secrets/shop-token")["message"]


def test_a_secret_in_a_header_obeys_its_hosts(api, shop):
    api.patch("/tools/refund", {"http": {"headers": {"X-Extra": {"secret_id": "model-key"}}}})

    assert api.invoke("refund", ORDER).json()["code"] == "SECRET_NOT_FOR_HOST"
    assert shop.received == []


def test_an_argument_can_neither_add_a_header_nor_name_a_secret(api, shop):
    sent = sent_with(api, shop, {"v": {"secret_id": "shop-token"}}, headers={"X-V": "{{ args.v }}"})

    assert sent.headers["X-V"] == '{"secret_id":"shop-token"}'
    assert (
        api.invoke("refund", {**ORDER, "v": "a\r\nX-Evil: 1"}).json()["details"]["field"]
        == "http.headers.X-V"
    )


@pytest.mark.parametrize("username", ["", "a", "ab", "bjørn"])
def test_basic_auth_is_sent_and_its_echo_is_scrubbed(workspace, api, shop, username):
    api.patch("/secrets/shop-token", {"value": "pä:ss"})
    api.patch("/tools/refund", {"auth": {"type": "basic", "username": username, "secret_id": "shop-token"}})
    shop.will(lambda request: Answer(request.headers["Authorization"]))

    assert "[secret]" in api.invoke("refund", ORDER).json()["result"]

    encoded = base64.b64encode(f"{username}:pä:ss".encode()).decode()
    assert shop.received[0].headers["Authorization"] == f"Basic {encoded}"
    assert encoded not in everything_stored(workspace)


@pytest.mark.parametrize(
    ("http", "path", "body"),
    [
        (
            {
                "body": {
                    "refund": {"cents": "{{ int(double(args.amount) * 100.0) }}", "why": "{{ args.absent }}"},
                    "by": "soit",
                }
            },
            "",
            b'{"refund":{"cents":550},"by":"soit"}',
        ),
        ({"body": "{{ [args.note] }}"}, "", b'["a&b"]'),
        ({"query": {"n": "{{ args.note }}", "v": 2}}, "?n=a%26b&v=2", b'{"amount":5.5}'),
        ({"query": {"n": "{{ args.note }}", "a": "{{ args['amount'] }}"}}, "?n=a%26b&a=5.5", b""),
        ({"method": "GET", "query": {"n": "{{ args.note }}"}}, "?n=a%26b", b""),
        ({"method": "DELETE", "body": {"n": "{{ args.note }}"}}, "", b'{"n":"a&b"}'),
        ({"encoding": "form"}, "", b"amount=5.5&note=a%26b"),
        (
            {"encoding": "form", "body": {"a[b]": "{{ args.note }}", "c": [1, True]}},
            "",
            b"a%5Bb%5D=a%26b&c=1&c=true",
        ),
    ],
)
def test_templates_shape_the_query_and_the_body(api, shop, http, path, body):
    sent = sent_with(api, shop, {"amount": 5.5, "note": "a&b"}, **http)

    assert (sent.path, sent.body) == (f"/orders/7/refunds{path}", body)
    assert ("form-urlencoded" in sent.headers.get("Content-Type", "")) == ("encoding" in http)


def test_multipart_carries_fields_and_files_and_is_the_same_on_each_attempt(api, shop):
    api.patch("/tools/refund", {"effect": "idempotent"})
    shop.will(Answer(status=503))
    files = [
        {"filename": 'a"\r\n.csv', "content": "é,1", "content_type": "text/csv"},
        {"filename": "b.bin", "content": None, "content_base64": "AP8="},
    ]

    sent = sent_with(api, shop, {"note": "hi", "file": files}, encoding="multipart")

    parts = message_from_bytes(
        f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode() + sent.body
    ).get_payload()
    assert [(part.get_filename(), part.get_payload(decode=True)) for part in parts] == [
        (None, b"hi"),
        ("a%22%0D%0A.csv", "é,1".encode()),
        ("b.bin", b"\x00\xff"),
    ]
    assert parts[1].get_content_type() == "text/csv"
    assert shop.received[0].body == sent.body


@pytest.mark.parametrize(
    ("http", "arguments"),
    [
        ({"body": {"a": "{{ args.absent + 1 }}"}}, {}),
        ({"query": "{{ args.order }}"}, {}),
        ({"encoding": "multipart"}, {"f": {"filename": "a", "content_base64": "é!"}}),
        ({"encoding": "multipart"}, {"f": {"filename": "a", "content": "", "content_type": "a/b\r\nX: 1"}}),
    ],
)
def test_a_request_that_cannot_be_built_is_refused_before_it_is_admitted(api, shop, http, arguments):
    api.patch("/tools/refund", {"http": http})

    assert api.invoke("refund", {**ORDER, **arguments}).json()["details"]["gate"] == "schema"
    assert shop.received == []


@pytest.mark.parametrize(
    ("http", "field"),
    [
        ({"headers": {"X-Auth-Token": "hunter22"}}, "headers.X-Auth-Token"),
        ({"headers": {"X-Other": "Bearer hunter22"}}, "headers.X-Other"),
        ({"headers": {"X-Version": 2.10}}, "headers.X-Version"),
        ({"headers": {"Host": "x"}}, "headers.Host"),
        ({"headers": {"A": "x\ny"}}, "headers.A"),
        ({"headers": {"A": {"secret_id": "hunter22"}}}, "headers.A.secret_id"),
        ({"headers": {"authorization": {"secret_id": "shop-token"}}}, "headers"),
        ({"headers": ["A: b"]}, "headers"),
        ({"query": {"api_key": "hunter22"}}, "query.api_key"),
        ({"query": {"k": {"secret_id": "shop-token"}}}, "query.k.secret_id"),
        ({"query": [1]}, "query"),
        ({"body": {"a": [{"password": "hunter22"}]}}, "body.a[0].password"),
        ({"body": {"a": "{{ arg.order }}"}}, "body.a"),
        ({"method": "GET", "body": {}}, "body"),
        ({"headers": {"Content-Type": "application/xml"}, "body": "<a/>"}, "headers"),
        ({"encoding": "xml"}, "encoding"),
        ({"encoding": "raw"}, "body"),
        ({"cookies": {"token": "hunter22"}}, "cookies.token"),
        ({"styles": [{"part": "path", "name": "order", "style": "form"}]}, "styles[0].style"),
        ({"styles": [{"part": "path", "name": "order", "allow_reserved": True}]}, "styles[0].allow_reserved"),
        ({"styles": [{"part": "path", "name": "ordre"}]}, "styles[0]"),
        ({"styles": [{"part": "body", "name": "*", "style": "deepObject"}]}, "styles[0]"),
    ],
)
def test_a_bad_request_definition_names_its_place(api, http, field):
    error = api.refused("PATCH", "/tools/refund", {"http": http})

    assert error["details"]["field"] == f"http.{field}"
    assert "hunter22" not in str(error)


@pytest.mark.parametrize(
    ("mode", "statuses"), [("check", [403, 200]), ("prose", [403, 403]), ("ignore", [200, 200])]
)
def test_url_arguments_decides_which_urls_obey_egress(api, mode, statuses):
    api.patch("/tools/refund", {"url_arguments": mode})
    notes = ["https://other.example/a", "See https://other.example/a."]

    assert [api.invoke("refund", {**ORDER, "note": note}).status_code for note in notes] == statuses


def test_a_model_is_told_of_arguments_that_only_the_request_names(api, model):
    api.patch(
        "/tools/refund", {"input_schema": {"type": "object"}, "http": {"body": {"n": "{{ args.note }}"}}}
    )

    api.run()

    offered = model.received[0].json["tools"][1]["function"]["parameters"]
    assert (offered["properties"], offered["required"]) == (
        {"note": {}, "order": {"type": "string"}},
        ["order"],
    )


def test_a_written_tool_can_have_styles_and_cookies(api, shop):
    styles = [
        {"part": "body", "name": "*", "style": "deepObject"},
        {"part": "body", "name": "ids", "explode": False},
    ]
    arguments = {"meta": {"a": [1]}, "ids": [1, 2], "theme": "a b"}

    sent = sent_with(api, shop, arguments, encoding="form", styles=styles, cookies={"t": "{{ args.theme }}"})

    assert (sent.body, sent.headers["Cookie"]) == (b"meta%5Ba%5D%5B0%5D=1&ids=1,2", "t=a%20b")


def test_a_written_tool_can_have_a_raw_body(api, shop):
    sent = sent_with(api, shop, {"note": "é"}, encoding="raw", body="Note: {{ args.note }}")

    assert (sent.headers["Content-Type"], sent.body) == ("text/plain; charset=utf-8", "Note: é".encode())


def test_a_tool_with_no_styles_keeps_its_definition_and_its_bytes(api, shop):
    before = api.get("/tools/refund")["http"]
    arguments = {"o": {"a b": 1e-7}, "l": [[1], None, "x y"]}

    sent = sent_with(api, shop, arguments, encoding="form", styles=[], cookies={})

    assert api.get("/tools/refund")["http"] == {**before, "encoding": "form"}
    assert sent.body == b"o=%7B%22a+b%22%3A1e-07%7D&l=%5B1%5D&l=x+y"


@pytest.mark.parametrize(
    ("http", "reported"),
    [
        ({"query": {"tags": "{{ args.tags }}"}}, "tags"),
        ({"cookies": {"tags": "{{ args.tags }}"}}, "tags"),
        ({"encoding": "form"}, "*"),
        ({"encoding": "multipart"}, "*"),
        ({"method": "GET"}, "*"),
    ],
)
def test_an_empty_list_that_cannot_be_sent_is_reported(api, shop, http, reported):
    api.patch("/tools/refund", {"http": http})

    done = api.invoke("refund", {**ORDER, "tags": []}).json()

    [step] = api.record({"id": done["run_id"]})["steps"]
    assert (done["status"], step["decisions"]["left_out"]) == ("succeeded", [reported])
    assert done["ignored"] == [reported]
    assert "nothing is sent for an empty list" in api.pages.get(f"/console/runs/{done['run_id']}/").text


def test_an_agents_model_is_told_of_an_empty_list_that_was_not_sent(api, model):
    api.patch("/tools/refund", {"http": {"query": {"tags": "{{ args.tags }}"}}})
    model.will(calls(("refund", {**ORDER, "tags": []})))

    run = api.run()
    api.run(thread_id=run["thread_id"])

    told = [
        one["content"] for sent in model.received for one in sent.json["messages"] if one["role"] == "tool"
    ]
    assert [one.endswith("The call was made without: tags.]") for one in told] == [True, True]
    assert api.steer(run, "replay", mode="recorded")["status"] == "succeeded"
    api.steer(run, "replay", mode="live", from_step="turn-2/model")
    assert model.received[-1].json["messages"][-1]["content"] == told[0]


def test_a_json_body_carries_a_null_and_an_empty_list(api, shop):
    for value, body in ((None, b"null"), ([], b"[]")):
        sent = sent_with(api, shop, {"value": value}, body="{{ args.value }}")
        assert (sent.body, sent.headers["Content-Type"]) == (body, "application/json")
