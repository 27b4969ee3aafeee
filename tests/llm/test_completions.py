import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.llm.completions import Completion
from apps.llm.pricing import Usage, read_usage
from tests.support.openai import delta
from tests.support.strategies import json_values


def piece(index=None, call_id=None, name=None, arguments=None):
    return delta(
        tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]
    )


@pytest.mark.parametrize(
    "pieces",
    [
        [
            piece(0, "a", "f", ""),
            piece(1, "b", "g", "{"),
            piece(0, arguments='{"x":1}'),
            piece(1, arguments="}"),
        ],
        [piece(0, "a", "f", '{"x"'), piece(0, arguments=":1}"), piece(0, "b", "g", "{}")],
        [piece(0, "a", "f", '{"x"'), piece(0, "b", "g", "{}"), piece(0, "a", arguments=":1}")],
        [piece(None, "a", "f", '{"x":1}'), piece(None, "b", "g", "{"), piece(arguments="}")],
        [piece(0, None, "f", '{"x":1}'), piece(0, None, "g", "{}")],
        [
            piece(0, "a", "f", '{"x"'),
            piece(0, "a", "f", ":1}"),
            piece(0, "a", "f", ""),
            piece(1, "a", "g", "{}"),
        ],
        [piece(0, "a", "f", '{"x"'), piece(0, "other", None, ":1}"), piece(1, "b", "g", "{}")],
    ],
    ids=[
        "interleaved",
        "one index",
        "one index, interleaved",
        "no index",
        "no id",
        "repeats",
        "new id each chunk",
    ],
)
def test_streamed_tool_calls_are_put_together(pieces):
    completion = Completion()
    for chunk in pieces:
        completion.add(chunk)

    assert [(call["name"], call["arguments"]) for call in completion.result()["tool_calls"]] == [
        ("f", '{"x":1}'),
        ("g", "{}"),
    ]


def test_an_emoji_split_between_chunks_is_whole():
    completion = Completion()
    completion.add(delta(content="\ud83d"))
    completion.add(delta(content="\ude00"))

    assert completion.result()["text"] == "😀"


@given(json_values, st.sampled_from(["content", "tool_calls", "reasoning_content"]))
def test_no_shape_of_chunk_breaks_it(value, part):
    completion = Completion()
    for chunk in (
        {"choices": value, "usage": value},
        delta(**{part: value}),
        piece(value, value, value, value),
    ):
        completion.add(chunk)

    assert isinstance(completion.result()["text"], str)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 4}, Usage(6, 4, 0, 5)),
        ({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 99}}, Usage(0, 10)),
        (
            {
                "prompt_tokens": 1,
                "completion_tokens": 9,
                "total_tokens": 10,
                "completion_tokens_details": {"reasoning_tokens": 7},
            },
            Usage(1, 0, 0, 9, 7),
        ),
        (
            {
                "prompt_tokens": 1,
                "completion_tokens": 2,
                "total_tokens": 10,
                "completion_tokens_details": {"reasoning_tokens": 7},
            },
            Usage(1, 0, 0, 9, 7),
        ),
        ({"prompt_tokens": -5, "completion_tokens": "many"}, None),
    ],
)
def test_usage_is_split_into_parts_that_do_not_overlap(usage, expected):
    assert read_usage(usage) == expected
