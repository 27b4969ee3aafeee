import os
import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from apps.core.data import yaml_files
from soit_site.cli import app
from soit_site.cli.output import Problem

SAMPLES = Path(__file__).with_name("samples")


class Imported:
    """What one run of the command printed."""

    def __init__(self, done):
        assert done.exception is None or isinstance(done.exception, Problem), done.exception
        self.text, self.report, self.error = done.stdout, done.stderr, str(done.exception or "")
        self.manifest = yaml_files.read(done.stdout_bytes) or {}
        self.models, self.providers = (
            {one["name"]: one for one in self.manifest.get(section, ())}
            for section in ("models", "providers")
        )

    def lines(self, title):
        found = re.search(rf"^{title}.*:\n((?:  .*\n)+)", self.report, re.M)
        return [line.strip() for line in found[1].splitlines()] if found else []

    def paths(self, title="Not carried"):
        return {path for line in self.lines(title) for path in line.partition(": ")[0].split(", ")}

    @property
    def secrets(self):
        """By name, the hosts in each printed command."""
        commands = (
            shlex.split(line.partition("secrets set ")[2], comments=True) for line in self.lines("Set")
        )
        return {name: [host.removeprefix("--host=") for host in hosts] for name, *hosts in commands}

    def apply_to(self, api):
        for name, hosts in self.secrets.items():
            api.post("/secrets", {"name": name, "value": f"value-of-{name}", "hosts": hosts})
        return api.post("/apply", self.text.encode())


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a file, YAML text or a mapping, with none of the developer's own cloud variables set."""
    for name in [*os.environ]:
        if re.match(r"AWS_|AZURE_|VERTEXAI_|.*_API_(BASE|KEY)$", name):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)

    def run(source, **environment):
        if not isinstance(source, Path):
            text, source = source if isinstance(source, str) else yaml.safe_dump(source), Path("config.yaml")
            source.write_text(text)
        return Imported(CliRunner().invoke(app, ["import", "litellm", str(source)], env=environment))

    return run


def entry(name="chat", model="gpt-4o", **parameters):
    return {"model_name": name, "litellm_params": {"model": model, **parameters}}
