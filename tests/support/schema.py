"""An empty SQLite database with the present schema. Copying it spares each test the migrations."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_into(data_folder):
    sources = [*sorted(ROOT.glob("apps/*/migrations/*.py")), ROOT / "deploy" / "requirements.txt"]
    sources += [ROOT / "apps" / "observe" / name for name in ("planning.py", "seal/triggers.py")]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    (template := ROOT / ".cache" / "schemas" / f"{digest}.sqlite3").parent.mkdir(parents=True, exist_ok=True)
    with template.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not template.exists():
            _migrate(template)
    data_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy(template, data_folder / "soit.sqlite3")


def _migrate(template):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SOIT_", "DJANGO_"))
    }
    with tempfile.TemporaryDirectory(dir=template.parent) as folder:
        command = [sys.executable, "-m", "soit_site", "manage", "migrate", "--verbosity", "0"]
        subprocess.run(command, env={**environment, "SOIT_DATA_DIR": folder}, check=True)
        Path(folder, "soit.sqlite3").replace(template)
