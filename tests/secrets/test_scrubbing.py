import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.secrets.scrubber import Scrubber

SECRET = "abab-c/d+9"


@given(
    st.lists(st.sampled_from([SECRET, "abab-c\\/d%2B9", "ab", "a", "-c", " ", "9"]), max_size=12),
    st.integers(1, 7),
)
def test_a_stream_cut_anywhere_is_scrubbed_like_the_whole_text(parts, size):
    scrubber, text, shown, held = Scrubber([SECRET]), "".join(parts), "", ""
    for start in range(0, len(text), size):
        safe, held = scrubber.split(held + text[start : start + size])
        shown += safe

    assert shown + scrubber.text(held) == scrubber.text(text)
    assert SECRET not in shown


@given(st.binary(max_size=5), st.binary(max_size=5))
def test_a_secret_is_found_at_any_offset_of_base64(before, after):
    assert "[secret]" in Scrubber([SECRET]).text(base64.b64encode(before + SECRET.encode() + after).decode())


def test_a_numeric_secret_that_returns_as_a_number_is_scrubbed():
    assert Scrubber(["123456"]).value({"pin": 123456, "n": 7}) == {"pin": "[secret]", "n": 7}


@pytest.mark.parametrize(
    "echo",
    [
        r"k\u002Bey\/é 1\u003d",
        r"k+ey\\\/\\u00e9 1\\u003D",
        "k&#43;ey&#x2F;&eacute; 1&equals;",
        r"k&amp;#43;ey/é 1\u0026#61;",
        "k%2bey%2F%C3%A9+1%253D",
    ],
    ids=["Gson and .NET", "JSON inside JSON", "HTML", "HTML twice", "URL"],
)
def test_a_secret_is_found_however_a_server_escapes_it(echo):
    assert Scrubber(["k+ey/é 1="]).value({"said": [f"<{echo}>"]}) == {"said": ["<[secret]>"]}
