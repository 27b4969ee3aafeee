import codecs
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from soit_site import environment
from soit_site.cli.operator.key_files import PLUGIN_KEY, RANDOM_SETTINGS, generate_keys
from soit_site.cli.output import Problem


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def is_a_pair(folder, monkeypatch):
    monkeypatch.setenv("TRUSTED", (folder / "SOIT_PLUGIN_KEYS").read_text())
    private = load_pem_private_key((folder / PLUGIN_KEY).read_bytes(), None)
    return environment.public_keys("TRUSTED") == [private.public_key().public_bytes_raw()]


def test_the_command_writes_owner_only_files_without_django_and_shows_no_key(tmp_path, monkeypatch):
    script = "import sys, soit_site.cli as c; c.app(standalone_mode=False)"
    script += "; assert 'django.conf' not in sys.modules"
    command = [sys.executable, "-c", script, "generate-keys", "new/keys", "--password", "redis-password"]

    said = subprocess.check_output(command, cwd=tmp_path, env={"SOIT_ENV": "wrong"}, umask=0, text=True)

    made = contents(folder := tmp_path / "new/keys")
    assert set(made) == {*RANDOM_SETTINGS, "SOIT_PLUGIN_KEYS", PLUGIN_KEY, "redis-password"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))} == {0o600, 0o700}
    assert re.fullmatch(rb"[0-9a-f]{64}\n", made["redis-password"])
    assert [name for name, value in made.items() if value.decode().strip() in said] == []
    assert is_a_pair(folder, monkeypatch)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_no_two_keys_are_the_same(tmp_path):
    generate_keys(tmp_path / "one")
    generate_keys(tmp_path / "two")

    assert len(set(contents(tmp_path).values())) == 14


def test_a_second_time_it_makes_only_what_is_missing(tmp_path, capsys):
    generate_keys(tmp_path)
    (tmp_path / "SOIT_ENCRYPTION_KEYS").write_bytes(codecs.BOM_UTF8 + b"new,old\r\n")
    (tmp_path / "SOIT_METRICS_TOKEN").unlink()
    (tmp_path / PLUGIN_KEY).unlink()
    before = contents(tmp_path)
    capsys.readouterr()

    generate_keys(tmp_path)

    assert re.findall(r"Wrote .*/(.*)", capsys.readouterr().out) == ["SOIT_METRICS_TOKEN"]
    assert (after := contents(tmp_path)).pop("SOIT_METRICS_TOKEN")
    assert after == before


def test_a_private_key_that_is_there_gets_its_own_public_half(tmp_path):
    generate_keys(tmp_path)
    before = contents(tmp_path)
    (tmp_path / "SOIT_PLUGIN_KEYS").unlink()

    generate_keys(tmp_path)

    assert contents(tmp_path) == before


def test_several_at_once_agree_on_one_set(tmp_path, monkeypatch):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(generate_keys, [tmp_path] * 8))

    assert len(contents(tmp_path)) == 7
    assert is_a_pair(tmp_path, monkeypatch)


@pytest.mark.parametrize("content", [b"", b"\r\n", codecs.BOM_UTF8])
def test_an_emptied_key_is_reported_and_not_replaced(tmp_path, content):
    (tmp_path / "SOIT_SIGNING_KEY").write_bytes(content)

    with pytest.raises(Problem, match=r"SOIT_SIGNING_KEY holds no key\. Put its key back"):
        generate_keys(tmp_path)

    assert contents(tmp_path) == {"SOIT_SIGNING_KEY": content}


def test_a_link_to_nowhere_is_not_written_through(tmp_path):
    (tmp_path / "SOIT_SECRET_KEY").symlink_to(tmp_path / "elsewhere")

    with pytest.raises(Problem, match="SOIT_SECRET_KEY holds no key"):
        generate_keys(tmp_path)

    assert contents(tmp_path) == {}


def test_a_broken_private_key_is_kept(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / PLUGIN_KEY).write_text("notes")

    with pytest.raises(Problem, match="is not an Ed25519 private key"):
        generate_keys(tmp_path)

    assert (tmp_path / PLUGIN_KEY).read_text() == "notes"


@pytest.mark.parametrize("name", ["../outside", "/absolute", "", ".", "private", "SOIT_PLUGIN_KEYS"])
def test_a_password_needs_a_plain_name_of_its_own(tmp_path, name):
    with pytest.raises(Problem, match="--password takes a file name"):
        generate_keys(tmp_path / "keys", [name])

    assert list(tmp_path.iterdir()) == []


def test_a_file_in_place_of_the_folder_is_explained(tmp_path):
    (tmp_path / "keys").write_text("notes")

    with pytest.raises(Problem, match="Name a folder that you can write to"):
        generate_keys(tmp_path / "keys")
