"""Empty databases with the present schema. Copying one spares a test the migrations.

Each is made when it is first needed, or beforehand by `python -m tests.support.schema sqlite postgres`.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import programs

ROOT = Path(__file__).parents[2]


def copy_into(data_folder):
    data_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy(_sqlite_template(), data_folder / "soit.sqlite3")


def postgres(port=None):
    return programs.Postgres(port, copy_of=_postgres_template())


def _sqlite_template():
    return _template("sqlite3", _on_sqlite)


def _postgres_template():
    return _template(f"postgres-{programs.postgres_version()}", _on_postgres)


def _template(kind, make):
    sources = [*sorted(ROOT.glob("apps/*/migrations/*.py")), ROOT / "deploy" / "requirements.txt"]
    sources += [ROOT / "apps" / "observe" / name for name in ("sqlite_stats.py", "seal/triggers.py")]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    (template := ROOT / ".cache" / "schemas" / f"{digest}.{kind}").parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{template}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=template.parent) as folder:
                make(Path(folder)).replace(template)
    return template


def _on_sqlite(folder):
    _migrate(folder)
    return folder / "soit.sqlite3"


def _on_postgres(folder):
    with programs.Postgres() as server:
        _migrate(folder, SOIT_DATABASE_URL=server.url)
        server.stop()
        return shutil.copytree(server.folder, folder / "postgres")


def _migrate(folder, **variables):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SOIT_", "DJANGO_"))
    }
    command = [sys.executable, "-m", "soit_site", "manage", "migrate", "--verbosity", "0"]
    subprocess.run(command, env={**environment, "SOIT_DATA_DIR": str(folder), **variables}, check=True)


if __name__ == "__main__":
    for database in sys.argv[1:]:
        {"sqlite": _sqlite_template, "postgres": _postgres_template}[database]()
