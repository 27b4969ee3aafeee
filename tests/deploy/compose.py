"""Does with processes what `docker compose up` does with containers, from what Compose itself renders."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

from tests.deploy import dockerfile
from tests.deploy.containers import VENV, Container, other_ports
from tests.support import programs

#: For each image, a program that it holds. The project's own is an environment.
PROGRAMS = {
    "soit": None,
    "pgvector/pgvector": "initdb",
    "redis": "redis-server",
    "caddy": "caddy",
    "hashicorp/vault": "vault",
    "chrislusf/seaweedfs": "weed",
}
PORTS = (5432, 6379, 9200, 9201, 9202, 9080, 9443, 8080, 8443, 8200, 8201)
S3_PORTS = (9333, 19333, 8380, 18380, 8888, 18888, 8333, 18333)


def render(folder, dot_env="", *options):
    """The file alone is copied to `folder`, since a release ships it alone."""
    shutil.copy(dockerfile.ROOT / "deploy/compose.yaml", folder)
    if dot_env:
        (folder / ".env").write_text(dot_env, newline="")
    command = [programs.find("docker-compose"), *options, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    # Its output is a Compose file again, so a dollar is still doubled.
    return json.loads(done.stdout.replace("$$", "$"))


def documented(word):
    """The `exec` and `run` lines of the one block of docs/guides/operate/deploy.md that holds `word`."""
    blocks = re.findall(
        r"```sh\n(.*?)```", (dockerfile.ROOT / "docs/guides/operate/deploy.md").read_text(), re.DOTALL
    )
    [block] = (block for block in blocks if word in block)
    return re.findall(r"^docker compose (?:exec|run) .*", block, re.MULTILINE)


class Stack(ExitStack):
    def __init__(self, dot_env="", venv=VENV):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="soit-compose-")))
        self.folder.chmod(0o755)
        self.services = render(self.folder, dot_env)["services"]
        self.ports = other_ports(*PORTS, *S3_PORTS)
        self.containers = {name: self._create(service, venv) for name, service in self.services.items()}

    def __getitem__(self, name):
        return self.containers[name]

    def volume(self, name):
        (path := self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return path

    def key(self, name):
        return self["web"].run("cat", f"/keys/{name}", expect=0).stdout.strip()

    def leave_root(self):
        """Every service then runs as one user, who owns nothing but the volumes."""
        for name, service in self.services.items():
            self[name].leave_root(*(self.volume(mount["source"]) for mount in service["volumes"]))

    def up(self, *names):
        """Starts those, or all, each once what it depends on is healthy or has ended well."""
        names = names or self.services
        order = TopologicalSorter({name: self.services[name].get("depends_on", ()) for name in names})
        order.prepare()
        while order.is_active():
            ready = order.get_ready()
            for name in (chosen := [name for name in ready if name in names]):
                self.start(name)
            for name in chosen:
                self._await(name)
            order.done(*ready)

    def start(self, name):
        service = self.services[name]
        if name == "postgres":
            self[name].leave_root(self.volume("postgres"))
        command = [*(service["entrypoint"] or dockerfile.entrypoint()), *service["command"]]
        self[name].start(command, signal.Signals[service.get("stop_signal", "SIGTERM")])

    def stop(self):
        """By service, its exit status."""
        order = TopologicalSorter({name: one.get("depends_on", ()) for name, one in self.services.items()})
        return {name: self[name].stop() for name in [*order.static_order()][::-1] if name in self.services}

    def follow(self, lines, folder):
        """Does a manual's `docker compose exec` and `run` lines, with their files in `folder`."""
        said = []
        for line in lines:
            words = shlex.split(line, comments=True)
            [docker, compose, verb], words = words[:3], words[3:]
            assert (docker, compose, verb) in {("docker", "compose", "exec"), ("docker", "compose", "run")}
            variables = []
            while words[0].startswith("-"):
                if (option := words.pop(0)) == "-e":
                    variables.append(words.pop(0))
                assert option in ("-e", "-T", "--rm")
            name, *command = words
            if verb == "run":
                if needed := self.services[name].get("depends_on"):
                    self.up(*(other for other in needed if other in self.services))
                command = [*(self.services[name]["entrypoint"] or dockerfile.entrypoint()), *command]
            with ExitStack() as files:
                streams = {}
                if command[-1].startswith(">"):
                    streams["stdout"] = files.enter_context((folder / command.pop()[1:]).open("wb"))
                elif command[-1].startswith("<"):
                    # An engine hands on standard input through a pipe.
                    feeder = subprocess.Popen(["cat", folder / command.pop()[1:]], stdout=subprocess.PIPE)
                    streams["stdin"] = files.enter_context(feeder).stdout
                said.append(self[name].run("env", *variables, *command, expect=0, **streams).stdout)
        return said

    def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        return self[name].run(*(["sh", "-c", *command] if kind == "CMD-SHELL" else command)).returncode == 0

    def _await(self, name):
        if self.services[name]["restart"] == "no":
            self[name].finish()
        elif "healthcheck" in self.services[name]:
            self[name].until(lambda: self.is_healthy(name) or time.sleep(0.2))

    def _create(self, service, venv):
        moved = {mount["target"]: self.volume(mount["source"]) for mount in service["volumes"]}
        moved |= self.ports | {"172.16.0.0/12": "127.0.0.0/8"}
        for name in self.services:
            for port, ours in self.ports.items():
                moved |= {f"{name}{mark}{port}": f"127.0.0.1{mark}{ours}" for mark in ": "}
        program = PROGRAMS[service["image"].partition(":")[0]]
        return self.enter_context(Container(moved, service.get("environment", {}), program, venv))
