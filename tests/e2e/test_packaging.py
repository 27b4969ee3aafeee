"""Installs the project outside the checkout. Its dependencies are borrowed, so that nothing is downloaded."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.api import Pages, links_in
from tests.support.instances import EMAIL, PASSWORD, Instance

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(300)]

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def from_a_wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    git = programs.find("git")
    for name in run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        run(git, *arguments, cwd=folder)
    return f"git+file://{folder}"


@pytest.mark.parametrize("source", [from_a_wheel, pytest.param(from_git, marks=pytest.mark.lengthy)])
def test_an_installed_copy_serves_its_pages_and_runs_the_demo(tmp_path, source):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    # A path in a .pth file is not searched for further ones, so the checkout stays out of reach.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, offline = environment / "bin" / "python", ["--no-index", "--no-deps", "--no-build-isolation"]
    run(
        python,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--ignore-installed",
        *offline,
        source(tmp_path / "source"),
        cwd=tmp_path,
    )
    assert run(python, "-c", "import apps; print(apps.__file__)", cwd=tmp_path).startswith(str(environment))

    with Instance(tmp_path, program=environment / "bin" / "soit") as instance:
        instance.serve("--demo")
        pages = Pages.signed_in(instance.url, EMAIL, PASSWORD)
        html = pages.get("/console/").raise_for_status().text + pages.get("/admin/").raise_for_status().text
        files = [link for link in links_in(html) if link.startswith("/static/")]

        assert "/static/soit/console.css" in files
        assert {pages.get(file).status_code for file in files} == {200}
        assert instance.admin().run("Ticket 101?")["status"] == "succeeded"
