import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.core.crypto import keyring
from apps.core.data.redaction import redact, summarise
from apps.core.data.text import clip
from apps.core.http.event_stream import EventReader

NAMES = (
    "api_key apikey access_token authorization client_secret cookie credential password private_key "
    "refresh_token secret secret_access_key session_token token x_api_key"
)


@pytest.mark.parametrize("name", NAMES.split())
def test_a_value_is_redacted_whatever_the_case_and_punctuation_of_its_key(name):
    for key in (name, name.upper().replace("_", "-"), name.title().replace("_", ""), name.replace("_", ".")):
        nested = {"a": [{key: "hunter22"}]}
        assert redact(nested) == {"a": [{key: "[redacted]"}]}
        assert "hunter22" not in summarise(
            [json.dumps(nested), f"https://x.example/?{key}=hunter22", json.dumps(nested)[:-3]]
        )


def test_references_and_similar_names_stay_readable():
    value = {"credential": {"secret_id": "k"}, "secret_id": "k", "max_tokens": 5, "token_count": 3}

    assert redact(value) == value


@given(st.text(st.characters(), max_size=30), st.integers(4, 40))
def test_clipped_text_fits_and_can_be_stored(text, size):
    clipped = clip(text, size)

    assert len(clipped.encode()) <= size
    assert "\x00" not in clipped


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_events_are_read_however_the_bytes_are_cut(line_end, size):
    data = ": ping\n\nevent: x\ndata: a\u2028é\n\ndata:b\ndata: c\n\ndata: last".replace(
        "\n", line_end
    ).encode()
    reader = EventReader()

    events = [
        event for start in range(0, len(data), size) for event in reader.feed(data[start : start + size])
    ]

    assert events + reader.finish() == ["a\u2028é", "b\nc", "last"]


def test_a_ciphertext_opens_only_for_its_own_row():
    sealed = keyring.encrypt(b"value", owner="a")

    assert keyring.decrypt(sealed, owner="a") == b"value"
    with pytest.raises(keyring.Undecryptable):
        keyring.decrypt(sealed, owner="b")


def test_a_summary_that_is_cut_hides_the_same_and_says_that_it_is_cut():
    inner = json.dumps({"credential": {"user": "ann", "word": "hunter22"}, "rest": "x" * 40_000})

    assert "hunter22" not in summarise({"text": " " * 200 + inner})
    assert summarise({"token": "x" * 40_000, "path": "/a"}) == '{"token": "[redacted]", "path": "/a"}'
    assert summarise({"url": "?token=" + "x" * 40_000, "path": "/a"}) == '{"url": "?token=[redacted]"}…'
