"""What a request to /v1 gives is kept, refused or named in X-Soit-Ignored."""

import pytest

from apps.gateway.router import ENTRY_POINTS
from tests.support import openai
from tests.support.dialects import use, use_current
from tests.support.doors import run_of

CHAT = "chat/completions"


def ignored_in(response):
    return set(filter(None, response.headers.get("X-Soit-Ignored", "").split(", ")))


@pytest.fixture
def lenient(api, shop):
    """A provider that takes any request."""
    api.patch("/providers/local", {"base_url": shop.url, "credential": {"secret_id": "shop-token"}})
    shop.default = openai.says("Done.")


def test_metadata_that_is_not_text_is_kept_as_json(api, doors, lenient):
    response = doors.post(CHAT, metadata={"tags": ["a"], "tries": 2, "team": "red"}, user=7)

    run = run_of(api, response)
    assert (run["metadata"], run["end_user"]) == ({"tags": '["a"]', "tries": "2", "team": "red"}, "7")
    assert ignored_in(response) == set()


def test_labels_that_a_run_cannot_hold_are_named(api, doors, lenient):
    given = {"long": "x" * 513, "": "x", **{f"k{number}": "x" for number in range(16)}}

    response = doors.post(CHAT, metadata=given, end_user="u" * 257)

    assert ignored_in(response) == {"metadata.long", "metadata.", "metadata.k15", "end_user"}
    assert len(run_of(api, response)["metadata"]) == 16
    assert ignored_in(doors.post(CHAT, metadata=["a"])) == {"metadata"}


def test_a_list_that_is_too_long_says_how_many_more_there_are(doors, lenient):
    assert "+10" in ignored_in(doors.post(CHAT, **{f"aws_{number}": 1 for number in range(60)}))


def test_every_route_names_a_parameter_or_a_providers_header_that_it_does_not_use(doors):
    routes = [
        (method, entry.path.replace("(?P<name>[^/]+)", "x").replace("(?P<name>.+)", "x"))
        for entry in ENTRY_POINTS
        for method in entry.handlers
        if entry.path.startswith("/v1")
    ]

    answers = [
        doors.http.request(method, f"{path}?limit=1", headers={"OpenAI-Project": "p"})
        for method, path in routes
    ]

    assert [ignored_in(answer) for answer in answers] == [{"limit", "openai-project"}] * len(routes)
    assert len(routes) > 10


def test_a_stream_that_a_route_does_not_have_is_named(doors):
    assert ignored_in(doors.post("responses/input_tokens", model="fast", input="Hi", stream=True)) == {
        "stream"
    }


def said(**part):
    return [{"role": "user", "content": [{"text": "Hi", "colour": "red", **part}]}]


@pytest.mark.parametrize(
    ("door", "kind", "fields", "names"),
    [
        (CHAT, "gemini", {"messages": said(type="text")}, {"content.colour"}),
        (
            CHAT,
            "gemini",
            {"stream_options": {"include_obfuscation": True}},
            {"stream_options.include_obfuscation"},
        ),
        ("messages", "deepseek", {"messages": said(type="text")}, {"content.colour"}),
        (
            "messages",
            "deepseek",
            {"thinking": {"type": "adaptive", "display": "omitted"}},
            {"thinking.display"},
        ),
        ("responses", "deepseek", {"input": said(type="input_text")}, {"content.colour"}),
        (
            "responses",
            "deepseek",
            {"input": [{"role": "user", "content": "Hi", "phase": "x"}]},
            {"input.phase"},
        ),
    ],
)
def test_a_translation_names_the_inner_fields_that_it_leaves_out(
    api, model, doors, door, kind, fields, names
):
    use_current(api, model, kind)

    assert ignored_in(doors.post(door, **fields)) == names


def test_a_setting_that_cannot_be_honoured_as_given_is_named(api, model, doors):
    api.apply(safety={"inbound": {"email": "redact"}})
    assert ignored_in(doors.post(CHAT, logprobs=True, headers={"anthropic-beta": "x"})) == {
        "logprobs",
        "anthropic-beta",
    }

    use(api, model, "anthropic")
    assert ignored_in(doors.post(CHAT, temperature=1.5)) == {"temperature"}
