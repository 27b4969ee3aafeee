import base64

from hypothesis import given
from hypothesis import strategies as st

from apps.secrets.scrubbing import Scrubber

SECRET = "abab-c/d+9"


@given(st.lists(st.sampled_from([SECRET, "ab", "a", "-c", " ", "9"]), max_size=12), st.integers(1, 7))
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
