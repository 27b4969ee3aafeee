import base64
import json
import textwrap
import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import overwritten

SECRET = "abab-c/d+9"
LONG = "sk-live/9f8E7d6c5b4a3210+Zyx=="


def wrapped(text, width, separator="\n"):
    return separator.join(textwrap.wrap(text, width, break_on_hyphens=False))


def in_base64(data):
    return base64.b64encode(b"Bearer " + data + b" and so on").decode()


#: How a server may write a secret.
ECHOES = {
    "base64 in lines": lambda value: wrapped(in_base64(value.encode()), 8),
    "base64 in indented lines": lambda value: wrapped(in_base64(value.encode()), 7, "\r\n    "),
    "base64 in lines, in JSON": lambda value: json.dumps(wrapped(in_base64(value.encode()), 9, "\r\n")),
    "base64 in lines, in HTML": lambda value: wrapped(in_base64(value.encode()), 9, "<br />"),
    "base64 in lines, in a URL": lambda value: quote(wrapped(in_base64(value.encode()), 9)),
    "base64 of UTF-16": lambda value: in_base64(value.encode("utf-16-le")),
    "base64 of big-endian UTF-16": lambda value: in_base64(value.encode("utf-16-be")),
    "UTF-16": lambda value: value.encode("utf-16-le").decode(),
    "UTF-16 in JSON": lambda value: json.dumps(value.encode("utf-16-be").decode()),
    "UTF-16 in Python": lambda value: repr(value.encode("utf-16")),
    "UTF-32": lambda value: value.encode("utf-32-le").decode(),
    "hex with colons": lambda value: value.encode().hex(":").upper(),
    "hex of UTF-16": lambda value: value.encode("utf-16-le").hex(" "),
    "a list of bytes": lambda value: str(list(value.encode())),
    "lines": lambda value: wrapped(value, 6),
    "all in percent signs": lambda value: "".join(f"%{ord(c):02X}" for c in value),
    "all in JSON's escapes": lambda value: "".join(f"\\u{ord(c):04x}" for c in value),
    "all in entities": lambda value: "".join(f"&#{ord(c)};" for c in value),
    "after a backslash": lambda value: f"C:\\n\\{value}",
}


def streamed(scrubber, text, size):
    stream = scrubber.stream()
    return "".join(stream.feed(text[at : at + size]) for at in range(0, len(text), size)) + stream.rest()


@pytest.mark.parametrize("value", [SECRET, LONG, "token-that-starts-like-a-tab"])
@pytest.mark.parametrize("echo", ECHOES)
def test_a_secret_is_found_however_a_server_wraps_or_widens_it(value, echo):
    scrubber, text = Scrubber([value]), f"Got: {ECHOES[echo](value)} (end)"

    scrubbed = scrubber.text(text)

    assert (scrubbed[:5], scrubbed.count("[secret]"), scrubbed[-6:]) == ("Got: ", 1, " (end)")
    for size in (1, 3, 11):
        # In a stream, up to three of its first letters may have gone before anything could tell.
        start, _, end = streamed(scrubber, text, size).partition("[secret]")
        assert (end, len(start) <= scrubbed.index("[secret]") + 30) == (
            scrubbed.partition("[secret]")[2],
            True,
        )


@given(
    st.lists(
        st.sampled_from([SECRET, "abab-c\\/d%2B9", LONG, LONG[:12], "ab", "a", "-c", " ", "9"]), max_size=12
    ),
    st.integers(1, 7),
)
def test_a_stream_cut_anywhere_is_scrubbed_like_the_whole_text(parts, size):
    scrubber, text = Scrubber([SECRET, LONG]), "".join(parts)

    shown = streamed(scrubber, text, size)

    assert shown == scrubber.text(text)
    assert SECRET not in shown
    assert LONG not in shown


@pytest.mark.parametrize("value", ["пароль", "pässwörd-of-some-length", "密码密码"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_keeps_its_length_and_loses_the_secret(value, encoding):
    data = f"It is {value}, you see.".encode(encoding)

    scrubbed = Scrubber([value]).text(data.decode("latin-1"), overwritten).encode("latin-1")

    text = scrubbed.decode(encoding, "replace")
    assert (len(scrubbed), value[:3] in text, text[:5], text[-8:]) == (len(data), False, "It is", "you see.")


def test_texts_that_a_reader_would_join_are_scrubbed_as_one():
    blocks = [{"type": "text", "text": f"It is {LONG[:9]}"}, {"type": "note", "text": "Hm"}]
    blocks.append({"type": "text", "text": f"{LONG[9:]}."})

    scrubbed = Scrubber([LONG]).value(
        {"blocks": blocks, "lines": [LONG[:5], LONG[5:]], "bytes": [*LONG.encode()]}
    )

    assert [block["text"] for block in scrubbed["blocks"]] == ["It is [secret]", "Hm", "."]
    assert (scrubbed["lines"], scrubbed["bytes"][0]) == (["[secret]", ""], "[secret]")


def test_what_only_looks_like_a_secret_is_left_alone():
    value = {"said": "What extra? Ab, ab: c d 9.", "ids": [*range(1, 20)], "vector": [0.12345678] * 3}

    assert Scrubber(["text", "12345678", SECRET]).value(value) is value


def test_an_ordinary_word_stays_where_a_protocol_uses_it():
    message = {"type": "text", "text": "Some text", "tokens": 1234, "pin": 12345678}

    assert Scrubber(["text", "1234", "12345678"]).message(message) == {
        **message,
        "text": "Some [secret]",
        "pin": "[secret]",
    }


@pytest.mark.parametrize(
    "unit", ["An ordinary sentence. ", "a", "\\", "&amp;", " ", "sk-live/9f8E", f"{LONG} "]
)
def test_scrubbing_takes_time_in_proportion_to_the_text(unit):
    scrubber = Scrubber([LONG, SECRET, "a" * 4000 + "b"])

    def seconds(length):
        text, started = LONG[:12] + unit * (length // len(unit)), time.thread_time()
        scrubber.text(text)
        streamed(scrubber, text, 40)
        return time.thread_time() - started

    seconds(100)
    assert seconds(64_000) < 24 * seconds(8000) + 0.05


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
