import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.core.data.decoding import decode
from apps.core.errors import Invalid


@pytest.mark.parametrize(
    "text",
    [
        "",
        "é",
        "plain words " * 100_000 + "café",
        "a +AGEAYgBj- b",
        "~{<:Ky2;S{#,NpJ)l6HK!#~}",
        '<meta charset="gbk">é',
        '<?xml encoding="cp037"?>',
        "# coding: latin-1\né",
    ],
    ids=lambda text: text[:12],
)
def test_utf8_is_not_taken_for_what_it_resembles_or_claims(text):
    assert decode(text.encode(), warnings := [], declared="koi8-r") == decode(text.encode(), warnings) == text
    assert warnings == []


def test_a_text_may_start_like_a_binary_format():
    text = "ID3 tags, déjà vu"
    assert decode(text.encode(), []) == decode(text.encode("cp1252"), [], declared="latin-1") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\x00\x1b\ufeff")))
def test_any_utf8_text_is_read_as_it_is(text):
    assert decode(text.encode(), warnings := []) == text
    assert warnings == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_warning(encoding):
    assert decode("name: Größe 张伟\r\n".encode(encoding)) == "name: Größe 张伟\r\n"


def test_an_older_encoding_is_guessed_only_where_that_can_be_reported():
    data = "Preis\nMüller, Hauptstraße 5: 3,50 €".encode("cp1252")
    assert decode(data, warnings := []).endswith("Hauptstraße 5: 3,50 €")
    assert ["was read as cp1252. Check its text" in one for one in warnings] == [True]
    with pytest.raises(Invalid, match="Line 2 is not valid UTF-8"):
        decode(data)


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [("José “x” €", "cp1252", "ISO-8859-1"), ("张伟", "gbk", "gb2312"), ("①田中", "cp932", "shift_jis")],
)
def test_a_servers_word_settles_a_short_text(text, encoding, declared):
    assert (decode(text.encode(encoding), warnings := [], declared=declared), warnings) == (text, [])


@pytest.mark.parametrize(
    ("data", "declared", "text"),
    [
        ("退货\n政策".encode()[:-1], "", "退货\n政\ufffd"),
        ("Größe\n".encode() + b"caf\xe9 au lait", "UTF-8", "Größe\ncaf\ufffd au lait"),
    ],
    ids=["cut short", "declared"],
)
def test_a_broken_character_spoils_nothing_around_it_and_is_reported(data, declared, text):
    assert decode(data, warnings := [], declared=declared) == text
    assert warnings == ["Line 2 is not valid UTF-8. Each broken character was read as \ufffd."]
    with pytest.raises(Invalid, match="Line 2"):
        decode(data)


def test_a_short_text_with_a_nul_is_not_taken_for_utf_16_in_silence():
    text, warnings = "Die Größe der Lieferung für München ändert sich..\0\n", []

    assert decode(text.encode(), warnings) == text or "was read as utf-16" in warnings[0]
