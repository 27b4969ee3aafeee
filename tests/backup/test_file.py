"""The file by itself: what is damaged or hostile is refused before anything is read from it."""

import gzip
import io
import tarfile

import pytest
from django.apps import apps

from apps.ops.backup import archive, rows
from apps.ops.backup.archive import Manifest, Member, Refused
from tests.backup.scenes import instance_in

MANIFEST = Manifest("1.0", "2026-01-02T03:04:05+00:00", "sqlite", ["audit.0001_initial"])


def written(*members, manifest=MANIFEST):
    writer = archive.Writer(file := io.BytesIO())
    for member in members:
        writer.add(member)
    writer.finish(manifest, lambda text: text)
    return file.getvalue()


WHOLE = written(Member("keys/signing", b"a key"), Member("files/wsp_1/run_1/art_1", b"x" * 700, "cnt_1"))


def refusal_of(data):
    with pytest.raises(Refused) as raised:
        archive.inspect(io.BytesIO(data))
    return raised.value.message


def test_it_is_a_plain_tar():
    with tarfile.open(fileobj=io.BytesIO(WHOLE)) as tar:
        assert tar.getnames() == [
            "format",
            "keys/signing",
            "files/wsp_1/run_1/art_1",
            "manifest.json",
            "signature",
        ]
    contents = archive.inspect(io.BytesIO(WHOLE))
    assert (contents.manifest, contents.keys) == (MANIFEST, {"signing": "a key"})


def test_every_changed_byte_and_every_cut_is_noticed():
    for place in range(0, len(WHOLE), 3):
        assert refusal_of(WHOLE[:place] + bytes([WHOLE[place] ^ 1]) + WHOLE[place + 1 :])
        assert refusal_of(WHOLE[:place])
    assert "cut short" in refusal_of(WHOLE[:-1])
    assert "added at its end" in refusal_of(WHOLE + WHOLE)


@pytest.mark.parametrize(
    "fields",
    [
        *(
            {"name": name}
            for name in ("files/../up", "/files/a", "files//a", "files/a\\b", "keys/../a", "other")
        ),
        {"type": tarfile.SYMTYPE, "linkname": "elsewhere"},
        {"type": tarfile.XHDTYPE},
        {"size": 2**32},
    ],
    ids=str,
)
def test_a_member_that_no_backup_has_is_refused(fields):
    header = tarfile.TarInfo("files/a").replace()
    for name, value in fields.items():
        setattr(header, name, value)

    refusal = refusal_of(WHOLE[:1024] + header.tobuf(tarfile.USTAR_FORMAT) + WHOLE[1024:])

    assert repr(header.name) in refusal


def test_other_files_are_told_apart():
    assert "unpack it" in refusal_of(gzip.compress(WHOLE))
    assert "later release" in refusal_of(WHOLE.replace(b"soit backup 1", b"soit backup 2", 1))
    assert "manifest cannot be read" in refusal_of(written(manifest=Manifest("1", "never", "sqlite", [])))


@pytest.mark.parametrize(
    "part",
    [
        b"plain",
        gzip.compress(b'["term","total"]\n[1]\n'),
        gzip.compress(b'["a"]\n'),
        gzip.compress(b" " * 2000),
    ],
    ids=["not gzip", "a short row", "other columns", "too large"],
)
def test_rows_that_do_not_fit_their_table_are_refused(part, monkeypatch):
    monkeypatch.setattr(rows, "MOST_BYTES", 1000)

    with pytest.raises(archive.Damaged, match="knowledge_term"):
        rows.Table(apps.get_model("knowledge.Term")).unpacked(part)


def test_every_column_is_of_a_kind_that_a_backup_can_spell():
    plain = ("Char", "Text", "JSON", "Boolean", "Float", "Integer", "Auto", "ForeignKey", "OneToOne")
    kinds = {
        field.get_internal_type()
        for model in apps.get_models(include_auto_created=True)
        for field in model._meta.local_concrete_fields
    }

    assert {kind for kind in kinds if not any(word in kind for word in plain)} == set(rows.CODECS)


def test_the_keys_are_written_out_and_no_other_is_overwritten(tmp_path):
    (file := tmp_path / "backup").write_bytes(WHOLE)
    instance, key = instance_in(tmp_path), tmp_path / "out" / "signing"

    said = instance.command("restore", file, "--keys-to", "out").stdout

    assert (f"SOIT_SIGNING_KEY_FILE={key}" in said, key.read_text()) == (True, "a key")
    assert key.stat().st_mode & 0o777 == 0o600
    assert not (tmp_path / "data").exists()
    key.write_text("another")
    assert "holds another key" in instance.command("restore", file, "--keys-to", "out", expect=1).stderr
