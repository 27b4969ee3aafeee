"""What the commands refuse, and that a restore which fails leaves nothing to serve."""

import base64
import gzip
import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.backup.scenes import (
    furnished,
    instance_in,
    manifest_of,
    members_of,
    query,
    rewritten,
    sealed,
    tables_of,
)
from tests.support import openai
from tests.support.api import Api
from tests.support.instances import EMAIL, PASSWORD
from tests.support.network import eventually
from tests.support.upstream import Answer, Upstream

pytestmark = pytest.mark.lengthy

RELEASES = sorted((Path(__file__).parents[1] / "e2e" / "releases").glob("*.json.gz"))


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A stopped instance, with its backup in `file`."""
    with instance_in(tmp_path_factory.mktemp("old")) as instance, Upstream() as shop, Upstream() as model:
        instance.serve()
        model.default = openai.says("Done.")
        shop.will(Answer({"long": "x" * 140_000}))
        (api := furnished(instance, shop, model)).invoke("lookup", {"order": "1"})
        sealed(instance, api)
    instance.file = instance.folder / "soit.backup"
    instance.command("backup", instance.file)
    return instance


def copy_of(old, folder):
    shutil.copytree(old.folder / "data", folder / "data")
    return instance_in(folder)


def test_only_a_sound_backup_replaces_one_and_no_other_file(old, tmp_path):
    database, empty = old.folder / "data" / "soit.sqlite3", instance_in(tmp_path)
    before = old.file.read_bytes()

    assert "is not a backup" in old.command("backup", database, expect=1).stderr
    assert "is not a file" in old.command("backup", tmp_path, expect=1).stderr
    assert "cannot be written" in old.command("backup", tmp_path / "no" / "folder", expect=1).stderr
    assert "database is empty" in empty.command("backup", old.file, expect=1).stderr
    for variable in ("SOIT_STORAGE_URL", "SOIT_ENCRYPTION_KEYS", "SOIT_SIGNING_KEY"):
        assert variable in old.command("backup", old.file, expect=1, **{variable: str(tmp_path)}).stderr
    assert old.file.read_bytes() == before
    assert list(old.folder.glob("*.partial")) == []


def test_only_an_unused_and_stopped_database_is_restored_into(old, tmp_path):
    assert "is in use: it has rows in" in old.command("restore", old.file, expect=1).stderr

    with instance_in(tmp_path) as new:
        new.serve()
        new.admin()
        assert "SOIT is running" in new.command("restore", old.file, expect=1).stderr
    own_key = (keys := tmp_path / "data" / "keys").joinpath("encryption").read_text()
    new.command("restore", old.file)

    assert [path.read_text() for path in keys.glob("encryption.before-restore-*")] == [own_key]
    assert query(new, "SELECT id FROM accounts_user") == query(old, "SELECT id FROM accounts_user")
    assert "is in use" in new.command("restore", old.file, expect=1).stderr


def test_keys_that_do_not_fit_are_refused_before_anything_is_written(old, tmp_path):
    said = old.command("backup", file := tmp_path / "bare", "--without-keys").stdout
    keys = {path.name: path.read_text() for path in (old.folder / "data" / "keys").iterdir()}
    assert "cannot be restored without SOIT_ENCRYPTION_KEYS and SOIT_SIGNING_KEY" in said
    assert not any(key.encode() in file.read_bytes() for key in keys.values())
    new = instance_in(tmp_path, SOIT_ENCRYPTION_KEYS=keys["encryption"], SOIT_SIGNING_KEY=keys["signing"])

    for variable in ("SOIT_ENCRYPTION_KEYS", "SOIT_SIGNING_KEY"):
        refusal = new.command("restore", file, expect=1, **{variable: "another key"}).stderr
        assert (variable in refusal, refusal.count("SOIT_")) == (True, 1)
    assert (tables_of(new), (tmp_path / "data" / "artifacts").exists()) == ([], False)

    said = new.command("restore", file, "--lost-keys", SOIT_SIGNING_KEY="another key").stdout
    assert "faults in its seal" in said
    new.command("backup", file, "--accept-faults", SOIT_SIGNING_KEY="another key")
    assert [name for name in members_of(file) if name.startswith("keys/")] == ["keys/secret"]


def test_a_file_that_was_rewritten_or_is_from_a_later_release_is_refused(old, tmp_path):
    new, file = instance_in(tmp_path), tmp_path / "changed"
    with rewritten(old.file, file) as (members, _):
        name = next(name for name in members if name.startswith("files/"))
        members["files/added"] = replace(members[name], name="files/added")
    assert "was changed after it was signed" in new.command("restore", file, expect=1).stderr

    with rewritten(old.file, file) as (members, _):
        del members["tables/ledger_run/1.jsonl.gz"]
    assert "rows of ledger_run" in new.command("restore", file, expect=1).stderr

    with rewritten(old.file, file) as (_, manifest):
        manifest.migrations.append("ledger.9999_later")
    assert "from a later release" in new.command("restore", file, expect=1).stderr
    assert tables_of(new) == []


def test_a_faulty_seal_is_restored_only_when_its_faults_are_accepted(old, tmp_path):
    faulty, new, file = copy_of(old, tmp_path / "faulty"), instance_in(tmp_path / "new"), tmp_path / "backup"
    [(run_id,)] = query(faulty, "UPDATE ledger_run SET principal = 'someone else' RETURNING id")
    [(stray,)] = query(
        faulty,
        "INSERT INTO ledger_feedback "
        "(id, created_at, workspace_id, run_id, rating, comment, author_id, author) "
        "SELECT 'fbk_1', created_at, workspace_id, id, 1, '', '', '' FROM ledger_run RETURNING id",
    )
    query(faulty, "DELETE FROM observe_unsealed")
    next(path for path in (faulty.folder / "data" / "artifacts").rglob("art_*")).unlink()
    assert "Storage lacks 1 file:" in faulty.command("backup", file, "--accept-faults").stderr

    refusal = new.command("restore", file, expect=1).stderr
    assert (f"{run_id} was edited" in refusal, f"{stray} is not in the log" in refusal) == (True, True)
    assert (tables_of(new), list((new.folder / "data").glob("*.restoring*"))) == ([], [])

    assert "with 2 faults" in new.command("restore", file, "--accept-faults").stdout
    with new:
        new.serve()
        [hold] = (api := new.admin()).all("/holds")
        assert api.get(f"/holds/{hold['id']}")["restore"]["seal_faults"] == 2


def test_a_restore_that_is_killed_leaves_nothing_and_can_be_run_again_through_a_pipe(old, tmp_path):
    with instance_in(tmp_path) as new:
        process = new.start("restore", old.file)
        eventually(lambda: "Verifying its seal" in new.log, seconds=180)
        process.send_signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    assert tables_of(new) == []

    piped = subprocess.run([old.program, "backup", "-"], env=old.environment, capture_output=True, check=True)
    subprocess.run([new.program, "restore", "-"], env=new.environment, input=piped.stdout, check=True)

    assert query(new, "SELECT target FROM policy_hold") == [("restore",)]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name.removesuffix(".json.gz"))
def test_an_earlier_release_is_backed_up_unmigrated_and_restores_up_to_date(tmp_path, release, shop):
    saved = json.loads(gzip.decompress(release.read_bytes()))
    # Behind a proxy, the names of its upstreams are not looked up.
    variables = {**saved["keys"], "SOIT_PROXY_URL": shop.url}
    earlier, new = (instance_in(tmp_path / name, **variables) for name in ("earlier", "new"))
    (data := earlier.folder / "data").mkdir()
    with closing(sqlite3.connect(data / "soit.sqlite3")) as database:
        database.executescript(saved["database"] + "UPDATE tenancy_apikey SET expires_at = '2999-01-01';")
    for name, content in saved["files"].items():
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_bytes(base64.b64decode(content))
    applied = query(earlier, "SELECT app || '.' || name FROM django_migrations ORDER BY 1")

    earlier.command("backup", file := tmp_path / "backup")
    new.command("restore", file)

    assert manifest_of(file)["migrations"] == [name for (name,) in applied]
    with new:
        new.serve()
        key = Api(new.url, saved["api_key"])
        [hold] = (hold for hold in key.all("/holds") if hold["is_of_a_restore"])
        Api.signed_in(new.url, EMAIL, PASSWORD).ok("DELETE", f"/holds/{hold['id']}")
        # The clock indexes the runs that the release stored.
        words = key.get(f"/runs/{saved['run_id']}")["input"]
        eventually(lambda: saved["run_id"] in [run["id"] for run in key.all(f"/runs?q={words}")])
        assert key.steer({"id": saved["run_id"]}, "replay", mode="recorded")["status"] == "succeeded"
    assert "Verified" in new.command("verify", "--ledger").stdout
