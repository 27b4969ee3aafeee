import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.policy.detectors import KINDS
from apps.policy.screening import Screen

REDACT = Screen("inbound", dict.fromkeys(KINDS, "redact"))
FOUND = {
    "credentials": [
        "AKIA" + "IOSFODNN7EXAMPLE",
        "sk-proj-" + "a1B2" * 10,
        "ghp_" + "a1" * 18,
        "xoxb-" + "1234-5678-abcdef",
        "soit_" + "a1-_" * 11,
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
        "Bearer " + "a1" * 60,
        "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIE " * 40 + "\n-----END RSA PRIVATE KEY-----",
    ],
    "email": ["jane.doe+shop@mail.example.co.uk"],
    "phone": ["+44 20 7946 0958", "+1 (202) 555-0143", "+4930901820", "(202) 555-0143", "202-555-0143"],
    "card": ["4111111111111111", "4111 1111 1111 1111", "5500-0000-0000-0004", "3782 822463 10005"],
    "iban": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "de89 3704 0044 0532 0130 00"],
}
SAMPLES = [(kind, text) for kind, texts in FOUND.items() for text in texts]


@pytest.mark.parametrize(("kind", "text"), SAMPLES, ids=lambda value: value[:12])
@pytest.mark.parametrize("around", ["{}", "Use {} or not.", "请用{}付款", "({}), then"])
def test_what_is_found(kind, text, around):
    screened = REDACT.apply(around.format(text))

    assert screened.value == around.format(f"[redacted {kind}]")
    assert [found["kind"] for found in screened.findings] == [kind]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "DE89370400440532013001",
        "order 1234567890, at 1766650000000",
        "2026-12-25 08:30:00+01:00",
        "0.4111111111111111",
        "the task-management-system-for-everyone",
        "192.168.100.1000",
        "@jane and a@b",
        "Bearer tokens are sent in a header",
        "run_01MAP46DG26WAY3RTP51N593HS",
    ],
)
def test_what_is_not(text):
    assert REDACT.apply(text).findings == []


@pytest.mark.parametrize(
    ("value", "screened"),
    [
        ("12 4111 1111 1111 1111 123", "12 [redacted card] 123"),
        ("postgres://app:hunter2@db/x", "postgres://[redacted credentials]db/x"),
        ('```\n{"a": "Card:\\n4111111111111111"}', '```\n{"a": "Card:\\n[redacted card]"}'),
        ({"card": 4111111111111111}, {"card": "[redacted card]"}),
        ({"a@x.io": 1, "b@x.io": 2}, {"[redacted email]": 1, "[redacted email] 2": 2}),
        (json.dumps({"to": "line\na@x.io"}), json.dumps({"to": "line\n[redacted email]"})),
        ('{"to": "a\\u0040x.io"}', '{"to": "[redacted email]"}'),
        ('{"to": "a@x.io", "to": 1}', '{"to": "[redacted email]", "to": 1}'),
    ],
)
def test_where_it_is_found(value, screened):
    assert REDACT.apply(value).value == screened


@given(
    st.lists(
        st.sampled_from([*(text for _, text in SAMPLES), "word", "1234", "語" * 70, "x" * 70]), max_size=8
    ),
    st.sampled_from([" ", ", ", "\n"]),
    st.integers(1, 40),
)
def test_a_stream_is_screened_as_its_whole_would_be_however_it_is_cut(parts, gap, size):
    text, shown, held = gap.join(parts), "", ""

    for start in range(0, len(text), size):
        screened, held = REDACT.split(held + text[start : start + size])
        shown += screened.value

    assert REDACT.apply(text).value.startswith(shown)


@pytest.mark.parametrize(
    "piece", ["a", "a@", "4", "4111 ", "+1", "sk-", "eyJ", "://a:", "DE89 ", "a.", "Bearer "]
)
def test_a_long_run_of_near_misses_is_got_through(piece):
    """A pattern that backtracks would run into the suite's timeout."""
    assert len(REDACT.apply(piece * (200_000 // len(piece))).value) > 0
