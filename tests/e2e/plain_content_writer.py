"""Writes the data set of the last version that stored content plain, with a marker in every kind of input.

python -m tests.e2e.plain_content_writer PATH_TO_THAT_VERSIONS_SOIT
"""

import base64
import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.furniture import furnish
from tests.support.instances import Instance
from tests.support.markers import END_USER, plant_elsewhere, plant_in_runs
from tests.support.openai import says
from tests.support.providers import Provider
from tests.support.upstream import Upstream

FILE = Path(__file__).with_name("plain_content.json.gz")
KEYS = {name: f"{name.lower()}-of-a-test-data-set" for name in ("SOIT_ENCRYPTION_KEYS", "SOIT_SIGNING_KEY")}


def write(folder, program):
    with Instance(folder, program, **KEYS) as instance, Upstream() as shop, Provider() as model:
        model.default, server = says("Done."), instance.serve()
        furnish(api := instance.admin(), shop, model)
        run = plant_in_runs(api, shop, model, attaches=False)
        plant_elsewhere(api)
        bundle = api.send("GET", "/exports/evidence").raise_for_status().content
        paths = [f"/observe/runs/{one['id']}/replay" for one in api.all("/runs")]
        paths += [f"/reports/{one['id']}" for one in api.all("/reports")]
        paths += ["/suites", "/schedules", "/me/notes", "/conversations", f"/runs?end_user={END_USER}"]
        saved = {"run_id": run["id"], "answers": {path: api.get(path) for path in paths}}
        server.terminate()
        server.wait()
        instance.command("backup", "backup")
    data = folder / "data"
    with closing(sqlite3.connect(data / "soit.sqlite3")) as database:
        saved["database"] = "\n".join(database.iterdump())
    files = [path for path in (data / "artifacts").rglob("*") if path.is_file()]
    saved["files"] = {str(path.relative_to(data)): as_text(path.read_bytes()) for path in files}
    saved |= {"bundle": as_text(bundle), "backup": as_text((folder / "backup").read_bytes())}
    FILE.write_bytes(gzip.compress(json.dumps(saved).encode(), mtime=0))


def as_text(data):
    return base64.b64encode(data).decode()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        write(Path(made), Path(sys.argv[1]))
