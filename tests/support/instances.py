"""The product as real processes, started with the `soit` command."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support import programs, schema
from tests.support.api import Api
from tests.support.network import eventually, free_port, is_listening

EMAIL, PASSWORD = "admin@example.com", "a long test password"
SOIT = Path(sys.executable).with_name("soit")


class Instance(ExitStack):
    def __init__(self, folder, program=SOIT, **variables):
        super().__init__()
        self.folder, self.program, self.port = folder, program, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        unwanted = ("SOIT_", "DJANGO_", "PYTHONPATH")
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(unwanted)
        }
        self.environment |= {
            "SOIT_DATA_DIR": str(folder / "data"),
            "SOIT_ADMIN_PASSWORD": PASSWORD,
            "SOIT_URL": self.url,
            "XDG_CONFIG_HOME": str(folder / "config"),
            **variables,
        }

    def start(self, *arguments, **variables):
        log = self.enter_context((self.folder / "log").open("a"))
        options = {"env": self.environment | variables, "cwd": self.folder, "stdout": log, "stderr": log}
        return self.enter_context(programs.running([self.program, *arguments], **options))

    def serve(self, *arguments, migrates=False):
        """Unless it `migrates`, a new SQLite database has its tables already."""
        data = self.folder / "data"
        is_plain = self.program == SOIT and not self.environment.keys() & {"SOIT_DATABASE_URL", "SOIT_ENV"}
        if is_plain and not (migrates or (data / "soit.sqlite3").exists()):
            schema.copy_into(data)
        process = self.start("serve", "--port", self.port, *arguments)
        eventually(lambda: is_listening(self.port) or process.poll() is not None)
        assert process.poll() is None, self.log
        assert Api(self.url).http.get(f"{self.url}/health/live", timeout=120).is_success
        return process

    def command(self, *arguments, stdin="", expect=0, **variables):
        options = {
            "env": self.environment | variables,
            "cwd": self.folder,
            "text": True,
            "capture_output": True,
        }
        done = subprocess.run([self.program, *map(str, arguments)], input=stdin, check=False, **options)
        assert expect in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def admin(self):
        return Api.signed_in(self.url, EMAIL, PASSWORD)

    @property
    def log(self):
        return (self.folder / "log").read_text()


def install_package(folder, source, entry_points):
    """Lays out the module `extra` as pip would, and returns the folder to put on PYTHONPATH."""
    (metadata := folder / "packages" / "extra-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(entry_points)
    (metadata.parent / "extra.py").write_text(source)
    return str(metadata.parent)
