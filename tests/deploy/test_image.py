"""The Dockerfile, as far as it can be tried with no engine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy import dockerfile, visits
from tests.deploy.compose import Stack, documented, render
from tests.support import openai, programs
from tests.support.furniture import furnish

pytestmark = pytest.mark.deployment

_LOAD = "import soit_site.cli, soit_site.asgi, soit_site.server, soit_site.urls"


def test_shellcheck_finds_nothing_in_its_commands():
    script = "\n".join(rest for word, rest in dockerfile.instructions() if word == "RUN")

    subprocess.run([programs.find("shellcheck"), "--shell", "sh", "-"], input=script, text=True, check=True)


def test_the_build_is_sent_what_it_copies_and_nothing_else():
    lines = (dockerfile.ROOT / ".dockerignore").read_text().splitlines()
    first, *rules = (line for line in lines if not line.startswith("#"))
    copied = {source for line in dockerfile.said("COPY", "build") for source in line.split()[:-1]}

    assert first == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied


def test_by_default_it_runs_what_composes_web_process_does(tmp_path):
    assert json.loads(*dockerfile.said("CMD")) == render(tmp_path)["services"]["web"]["command"]


@pytest.fixture
def built(tmp_path):
    """The environment that the stage `build` makes. Its sources are gone again, as in the image."""
    with tempfile.TemporaryDirectory(prefix="soit-image-") as name:
        (folder := Path(name)).chmod(0o755)
        (source := folder / "source").mkdir()
        environment = os.environ | dockerfile.environment("build")
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        for word, rest in dockerfile.stage("build"):
            if word == "RUN":
                command = rest.replace("/opt/soit", str(folder / "soit"))
                subprocess.run(["sh", "-c", command], cwd=source, env=environment, umask=0o022, check=True)
            elif word == "COPY":
                *names, target = rest.split()
                (source / target).mkdir(exist_ok=True)
                for path in (dockerfile.ROOT / name for name in names):
                    if path.is_dir():
                        ignored = shutil.ignore_patterns("__pycache__")
                        shutil.copytree(path, source / target, ignore=ignored, dirs_exist_ok=True)
                    else:
                        shutil.copy(path, source / target)
            else:
                assert word in ("ENV", "WORKDIR")
        shutil.rmtree(source)
        # Under .ci/run pip compiles nothing, and the image's processes may not keep what they compile.
        loading = [folder / "soit" / "bin" / "python", "-c", _LOAD]
        subprocess.run(
            loading, cwd=folder, env={"SOIT_DATA_DIR": str(tmp_path / "loading")}, umask=0o022, check=True
        )
        yield folder / "soit"


@pytest.mark.postgres
@pytest.mark.redis
@pytest.mark.packaging
@pytest.mark.lengthy
@pytest.mark.timeout(1800)
def test_what_it_installs_serves_backs_up_and_restores_without_root(built, tmp_path, model, shop):
    settings = "SOIT_PRIVATE_NETWORKS=127.0.0.0/8\n"
    with Stack(settings, built) as stack:
        stack.leave_root()
        stack.up()
        web, password = stack["web"], stack.key("SOIT_ADMIN_PASSWORD")
        assert web.run("python", "-c", "import apps; print(apps.__file__)").stdout.startswith(str(built))
        url, tls = visits.way_in(stack, "local", "9443")
        visits.open_the_console(url, tls, password)
        furnish(api := visits.sign_in(url, tls, password), shop, model)
        visits.watch_a_run(api, tls, model, shop)
        model.will(openai.says(visits.LONG_TEXT))
        run = api.run()

        stack.follow(documented("soit backup"), tmp_path)

    with Stack(settings, built) as stack:
        stack.leave_root()
        assert "Verified" in stack.follow(documented("migrate restore"), tmp_path)[-1]
        stack.up("migrate", "web", "local")

        api = visits.sign_in(*visits.way_in(stack, "local", "9443"), password)
        assert api.get(f"/runs/{run['id']}")["output"] == visits.LONG_TEXT
