"""A body is text or a file by what it holds, and text is read in the charset that it declares."""

import gzip
import io
import random
import struct
import tarfile
import wave

import pytest

from apps.core.data import packed
from apps.egress import bodies
from apps.secrets import in_files
from apps.secrets.scrubber import Scrubber
from tests.support.files import png, zipped
from tests.support.furniture import SHOP_TOKEN


def read(data, content_type):
    quick, text = bodies.plain_text_in(data, content_type), bodies.text_in(data, content_type)
    assert quick in (None, text)
    return text


def silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(20))
    return file.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("a")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "encoding", "content_type"),
    [
        ("café", "latin-1", "text/plain; charset=ISO-8859-1"),
        ("“5 €”", "cp1252", "text/plain; charset=iso-8859-1"),
        ("Привет", "koi8-r", 'text/csv; charset="KOI8-R"'),
        ("Привет", "cp1251", "application/octet-stream; charset=windows-1251"),
        ("你好朱镕基", "gbk", "text/plain; charset=gb2312"),
        ("こんにちは", "shift_jis", "text/plain; charset=x-sjis"),
        ("髙橋①", "cp932", "text/plain; charset=Shift_JIS"),
        ("髙橋①", "cp932", "text/plain; charset=Windows-31J"),
        ("こんにちは", "iso2022_jp", "text/plain; charset=iso-2022-jp"),
        ("สวัสดี", "cp874", "text/plain; charset=windows-874"),
        ("Hello 你好", "utf-16-be", "text/plain; charset=utf-16be"),
        ("Hello 你好", "utf-16", ""),
        ("Hello 你好", "utf-32", "text/plain; charset=utf-8"),
        ('{"order": "seven"}', "utf-16-le", "application/json"),
        ("Hello, world", "cp037", "text/plain; charset=IBM037"),
        ("<?xml version='1.0' encoding='iso-8859-7'?><a>Γειά</a>", "iso-8859-7", "application/xml"),
        ("Grüße", "utf-8", "text/plain; charset=us-ascii"),
        ("Grüße", "utf-8", "text/plain; charset=nonsense"),
        ("<p>Schöne Grüße aus München, und viel Spaß", "cp1252", "text/html"),
        ("BMW à vendre", "latin-1", "text/plain; charset=latin-1"),
        ("ID3 tags", "utf-8", ""),
        ("\x1b[31mFailed\x1b[0m", "utf-8", "application/octet-stream"),
        ("a\0b", "utf-8", "text/plain"),
        ('{"error": "gone"}', "utf-8", "image/png"),
        ("<svg/>", "utf-8", "image/svg+xml"),
        ("", "utf-8", "application/pdf"),
    ],
)
def test_text_stays_right(text, encoding, content_type):
    assert read(text.encode(encoding), content_type) == text


def test_a_byte_of_no_known_charset_is_marked_and_not_guessed():
    assert read(b"caf\xe9 au lait", "text/plain") == "caf\ufffd au lait"


@pytest.mark.parametrize("content_type", ["application/json", "text/plain; charset=utf-8", "text/plain"])
def test_a_stray_byte_in_utf_8_spoils_only_itself(content_type):
    assert read('["Größe", "'.encode() + b'caf\xe9"]', content_type) == '["Größe", "caf\ufffd"]'


def test_utf_8_that_is_cut_in_a_character_loses_only_that():
    assert read("你好世界和平".encode()[:-1], "text/plain") == "你好世界和\ufffd"


@pytest.mark.parametrize(
    "content_type",
    [
        "",
        "application/octet-stream",
        "text/html; charset=iso-8859-1",
        "application/json",
        "text/plain; charset=utf-16",
    ],
)
@pytest.mark.parametrize(
    "data",
    [
        png(),
        b"\xff\xd8\xff\xe0\0\x10JFIF",
        b"%PDF-1.4\nall in ASCII",
        zipped(a=b"text"),
        gzip.compress(b"text", mtime=0),
        tarred(b"text"),
        silence(),
        b"\x08" + struct.pack("<8d", *range(8)) + random.Random(1).randbytes(600),
    ],
    ids=["png", "jpeg", "pdf", "zip", "gzip", "tar", "wav", "unknown"],
)
def test_a_binary_body_is_a_file_whatever_its_type_says(data, content_type):
    assert read(data, content_type) is None


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: zipped(other=b"x", a=data),
        lambda data: gzip.compress(tarred(data)),
        lambda data: zipped(inner=zipped(a=data)),
        lambda data: gzip.compress(data + random.Random(1).randbytes(500_000))[:-9],
    ],
    ids=["zip", "tar.gz", "zip in zip", "cut short"],
)
def test_a_secret_is_found_inside_an_archive(pack):
    scrubber = Scrubber([SHOP_TOKEN])

    assert any(in_files.search_packed(pack(f"token={SHOP_TOKEN}\n".encode() * 3), scrubber))
    assert not any(in_files.search_packed(pack(b"token=\n" * 3), scrubber))


def test_no_more_of_an_archive_is_unpacked_than_the_limit(monkeypatch):
    monkeypatch.setattr(packed, "MAX_UNPACKED_BYTES", 1000)
    pieces = in_files.search_packed(zipped(a=bytes(5_000_000)), Scrubber([SHOP_TOKEN]))

    with pytest.raises(in_files.Unsearchable):
        next(pieces)


@pytest.mark.parametrize(
    ("data", "content_type", "start"),
    [
        (b'{"name": "caf\xe9 noir"}', "", '{"name": "caf'),
        (b"name,size\ncaf\xe9,1\n", "application/csv", "name,size"),
        (b"name=caf\xe9", "application/x-www-form-urlencoded", "name=caf"),
        (b'{"name": "\xe9\x01"}', "application/json", '{"name": '),
        (b"Building \x07 \x08 done \xff", "text/plain", "Building"),
        (b"BMW \x01 sold more cars", "text/plain", "BMW"),
    ],
)
def test_a_few_odd_bytes_do_not_make_a_text_a_file(data, content_type, start):
    assert read(data, content_type).startswith(start)
