import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.core.data.yaml_files import read, write
from apps.core.errors import Invalid
from tests.support.strategies import json_values


@given(json_values | st.sampled_from(["no", "1e3", "007", "1:30", "2026-01-01", "<<", "~", " a\n b \n"]))
def test_what_is_written_is_read_back(value):
    manifest = {"value": value, "<<": 1}

    assert read(write(manifest).encode()) == manifest


def test_plain_words_stay_text():
    assert read(b"[no, on, 1:30, 010, 2026-01-01, true, 1e3]") == [
        "no",
        "on",
        "1:30",
        "010",
        "2026-01-01",
        True,
        1000,
    ]


def test_anchors_and_merges_work():
    assert read(b"a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}")["b"] == {"p": 1, "q": 3}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (BOMB.encode(), "aliases"),
        (b"a: &a [*a]", "alias"),
        (b"a: " + b"[" * 100_000, "nest"),
        (b'{"a":' * 100_000, "nested"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b"```yaml\na: 1\n```", "Markdown"),
        ("a:\u00a01\nb: 2".encode(), "no-break"),
        (b"a: 1\n---\nb: 2", "several"),
        (b"a: {{ input }}", "quotes"),
        ("a: 1\nb: café".encode("cp1252"), "Line 2"),
        (b"a: 1\nb: \x07", "Line 2"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_a_hostile_or_broken_file_gets_a_plain_error(text, hint):
    with pytest.raises(Invalid, match=hint):
        read(text)
