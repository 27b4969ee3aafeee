"""The upgrade that encrypts content, on what the version before it stored."""

import base64
import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from apps.observe.seal.notes import keys_in
from tests.e2e.plain_content_writer import FILE, KEYS
from tests.e2e.test_upgrade import within
from tests.support import programs
from tests.support.api import Pages
from tests.support.instances import EMAIL, PASSWORD, Instance
from tests.support.markers import END_USER, found_in, said
from tests.support.network import eventually
from tests.support.seal import bundle, faults_of, files_in

SAVED = json.loads(gzip.decompress(FILE.read_bytes()))
_BOTH = f"new,{KEYS['SOIT_ENCRYPTION_KEYS']}"

# What a restore does before it migrates, which gives PostgreSQL the earlier version's tables and rows.
_LOAD = """
import django; django.setup()
from apps.observe.seal import triggers
from apps.ops import migration_runner
from apps.ops.backup import archive, restore, rows
with open("backup", "rb") as file:
    contents = archive.inspect(file)
    migration_runner.apply(nodes := rows.nodes_of(contents.manifest.migrations, ""))
    restore._load(file, contents, rows.tables_at(nodes))
triggers.install()
"""


def found_under(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): markers for path in files if (markers := found_in(path.read_bytes()))}


def check_that_all_is_as_it_was(instance):
    instance.serve()
    api = instance.admin()
    assert {path: within(api.get(path), old) for path, old in SAVED["answers"].items()} == SAVED["answers"]
    trusted = keys_in(api.send("GET", "/audit/key").text)
    old, new = files_in(base64.b64decode(SAVED["bundle"])), bundle(api, {"id": SAVED["run_id"]})
    assert (faults_of(old, trusted), faults_of(new, trusted)) == ([], [])
    assert new[name := f"records/{SAVED['run_id']}.json"] == old[name]
    api.post("/service-accounts", {"name": "watcher", "role": "viewer"})
    viewer = api.with_key("read", service_account="watcher")
    for path in (f"/observe/runs/{SAVED['run_id']}/replay", f"/runs/{SAVED['run_id']}/stream"):
        assert said("skill") in api.send("GET", path).text
        assert said("skill") not in viewer.send("GET", path).raise_for_status().text
    return api


def test_sqlite_is_encrypted_despite_an_interruption_and_its_old_seal_limits_an_erasure(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, content in SAVED["files"].items():
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_bytes(base64.b64decode(content))

    def execute(sql):
        with closing(sqlite3.connect(data / "soit.sqlite3")) as database:
            database.executescript(sql)

    # Deleted rows leave their text in free pages.
    execute(f"{SAVED['database']} CREATE TABLE old AS SELECT * FROM ledger_step; DROP TABLE old")
    with Instance(tmp_path, **KEYS) as instance:
        refusal = instance.command("migrate", expect=1, SOIT_ENCRYPTION_KEYS="a mistake")
        assert "nothing was encrypted" in refusal.stderr
        execute("CREATE TRIGGER cut BEFORE UPDATE ON ledger_step BEGIN SELECT RAISE(ABORT, 'cut'); END")
        assert instance.start("migrate").wait() != 0
        assert found_under(data)
        execute("DROP TRIGGER cut")

        instance.command("migrate")

        assert found_under(data) == {}
        assert "Re-encrypted" in instance.command("rotate-keys", SOIT_ENCRYPTION_KEYS=_BOTH).stdout
        instance.environment["SOIT_ENCRYPTION_KEYS"] = "new"
        api = check_that_all_is_as_it_was(instance)
        path = f"/erasures/{api.post('/erasures', {'end_user': END_USER})['id']}"
        erasure = eventually(lambda: (found := api.get(path))["status"] == "done" and found)
        run = api.get(f"/runs/{SAVED['run_id']}")
        assert (run["input"], run["end_user"], erasure["erased_cases"]) == (None, END_USER, 1)
        assert (erasure["kept_runs"], erasure["erased_labels"]) == (erasure["erased_runs"], 0)
        assert erasure["kept_events"] > 0
        assert said("message") not in repr([api.get(f"/reports/{one['id']}") for one in api.all("/reports")])
        page = Pages.signed_in(instance.url, EMAIL, PASSWORD).get(
            f"/admin/observe/erasure/{erasure['id']}/change/"
        )
        assert ("they stay, encrypted" in page.text, SAVED["run_id"] in page.text) == (True, True)
        assert "Verified" in instance.command("verify", "--ledger").stdout
        assert found_under(data) == {}


@pytest.mark.postgres
def test_postgres_is_encrypted_and_keeps_no_old_rows(tmp_path):
    (tmp_path / "backup").write_bytes(base64.b64decode(SAVED["backup"]))
    with programs.Postgres() as server, Instance(tmp_path, SOIT_DATABASE_URL=server.url, **KEYS) as instance:

        def found_on_disk():
            with psycopg.connect(server.url, autocommit=True) as database:
                database.execute("CHECKPOINT")
            return found_under(Path(server.folder) / "base")

        environment = {**instance.environment, "DJANGO_SETTINGS_MODULE": "soit_site.settings"}
        subprocess.run([sys.executable, "-c", _LOAD], env=environment, cwd=tmp_path, check=True)
        assert found_on_disk()

        instance.command("migrate")

        assert found_on_disk() == {}
        instance.command("rotate-keys", SOIT_ENCRYPTION_KEYS=_BOTH)
        instance.environment["SOIT_ENCRYPTION_KEYS"] = "new"
        check_that_all_is_as_it_was(instance)
        assert "Verified" in instance.command("verify", "--ledger").stdout


def test_an_earlier_backup_is_restored_encrypted(tmp_path):
    (tmp_path / "backup").write_bytes(base64.b64decode(SAVED["backup"]))
    with Instance(tmp_path, **KEYS) as instance:
        assert "Restored. Verified" in instance.command("restore", "backup").stdout

    assert found_under(tmp_path / "data") == {}
