"""`make release`, in clones of the project, with real git, hatchling and syft."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import pytest
import yaml

from deploy.release import compose, sboms
from deploy.release.programs import Refused
from deploy.release.source import Source
from tests.release import bundles
from tests.release.repositories import (
    ROOT,
    clone,
    commit,
    copy_of_the_project,
    digest,
    git,
    make,
    workflow,
    write_image,
)
from tests.support import programs

pytestmark = pytest.mark.release

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
TAG, NAME = f"v{VERSION}", "registry.example.com/team/soit"
WHEEL, ARCHIVE = f"soit_site-{VERSION}-py3-none-any.whl", f"soit-{VERSION}-source.tar.gz"
MODULES = [f"shop/module_{number}.py" for number in range(50)]
IN_THE_IMAGE = {
    "site-packages/shop-2.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: shop\nVersion: 2.0\n",
    "site-packages/shop-2.0.dist-info/RECORD": "".join(f"{name},,\n" for name in MODULES).encode(),
    **{f"site-packages/{name}": b"pass\n" for name in MODULES},
}


class Built:
    def __init__(self, scratch):
        programs.find("syft")
        self.origin = copy_of_the_project(scratch / "origin")
        self.commit = commit(self.origin, TAG)
        self.archive = scratch / "image.tar"
        self.digest = write_image(self.archive, IN_THE_IMAGE)
        others = compose.other_images((self.origin / "deploy/compose.yaml").read_text())
        self.pins = {name: f"{name}@{digest(name.encode())}" for name in others}
        self.image = ["--image", f"{NAME}@{self.digest}", "--image-archive", self.archive]
        self.arguments = [*self.image, *(f"--pin={pin}" for pin in self.pins.values())]
        self.checkout = clone(self.origin, scratch / "checkout")
        done = make(self.checkout, "release", *self.arguments, TZ="UTC")
        assert done.returncode == 0, done.stderr
        self.folder = self.checkout / "dist/release"

    def json(self, name):
        return json.loads((self.folder / name).read_bytes())

    def packages(self, name):
        return {(one["name"], one.get("versionInfo")) for one in self.json(name)["packages"]}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("release"))


def digests_in(folder):
    return {path.name: digest(path.read_bytes()) for path in folder.iterdir()}


def test_the_manifest_binds_the_tag_and_commit_to_every_file_and_image(built):
    manifest, files = built.json("release.json"), digests_in(built.folder)
    del files["release.json"], files["SHA256SUMS"]

    assert (manifest["tag"], manifest["commit"]) == (TAG, built.commit)
    assert {one["name"]: one["digest"] for one in manifest["files"]} == files
    assert [f"{one['name']}@{one['digest']}" for one in manifest["images"]] == [
        f"{NAME}@{built.digest}",
        *built.pins.values(),
    ]
    assert {one["name"]: one["sbom"] for one in manifest["files"] + manifest["images"] if "sbom" in one} == {
        WHEEL: "wheel.spdx.json",
        ARCHIVE: "source.spdx.json",
        NAME: "image.spdx.json",
    }
    assert git(built.checkout, "status", "--porcelain") == b""


def test_the_wheel_and_the_archive_hold_the_project(built):
    tracked = git(built.origin, "ls-files", "-z").decode().split("\0")[:-1]

    with tarfile.open(built.folder / ARCHIVE) as archive, zipfile.ZipFile(built.folder / WHEEL) as wheel:
        assert archive.getnames() == [f"soit-{VERSION}/{name}" for name in tracked]
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
            name if name.startswith(("apps/", "soit_client/", "soit_site/")) else f"soit_site/{name}"
            for name in tracked
            if name.startswith(("apps/", "soit_client/", "soit_site/", "static/", "templates/"))
            and name != "soit_client/pyproject.toml"
        }


def test_the_sboms_name_what_is_pinned_and_installed_and_not_each_file(built):
    pinned = set(re.findall(r"(?m)^(\S+)==(\S+)", (built.origin / "deploy/requirements.txt").read_text()))

    assert len(pinned) > 50
    assert built.packages("wheel.spdx.json") == {*pinned, ("soit-site", VERSION), (WHEEL, VERSION)}
    assert built.packages("source.spdx.json") > pinned
    assert built.packages("image.spdx.json") == {("shop", "2.0"), (NAME, VERSION)}
    assert "module_7" not in (built.folder / "image.spdx.json").read_text()


def test_compose_reads_the_released_file_as_the_projects_with_digests_and_no_build(built, tmp_path):
    def read(path):
        shutil.copy(path, tmp_path)
        command = [programs.find("docker-compose"), "--profile=*", "config", "--format=json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env={"HOME": str(tmp_path)}))

    expected, released = read(built.origin / "deploy/compose.yaml"), read(built.folder / "compose.yaml")
    for service in expected["services"].values():
        service.pop("build", None)
        service["image"] = {"soit:local": f"{NAME}@{built.digest}", **built.pins}[service["image"]]

    assert released["services"] == expected["services"]


def test_helm_takes_the_released_values(built):
    chart, values = built.origin / "deploy/helm/soit", built.folder / "helm-values.yaml"
    required = "--set=publicUrl=https://soit.example.com,storage.url=s3://soit"
    command = [programs.find("helm"), "template", chart, "--values", values, required]

    images = re.findall(r"(?m)^\s*(?:- )?image: (.*)", subprocess.check_output(command, text=True))

    assert set(map(yaml.safe_load, images)) == {f"{NAME}@{built.digest}"}


def test_with_the_workflows_attestations_added_every_file_is_summed_and_it_verifies(built, tmp_path):
    folder, files = shutil.copytree(built.folder, tmp_path / "release"), digests_in(built.folder)
    del files["SHA256SUMS"]
    attested = {
        "FILES": bundles.provenance(files, TAG, built.commit),
        "IMAGE": bundles.provenance({NAME: built.digest}, TAG, built.commit),
        "WHEEL_SBOM": bundles.sbom({WHEEL: files[WHEEL]}, built.json("wheel.spdx.json")),
        "SOURCE_SBOM": bundles.sbom({ARCHIVE: files[ARCHIVE]}, built.json("source.spdx.json")),
        "IMAGE_SBOM": bundles.sbom({NAME: built.digest}, built.json("image.spdx.json")),
    }
    for name, bundle in attested.items():
        (tmp_path / name).write_text(bundle)
    (step,) = (one for one in workflow("release.yml")["jobs"]["attest"]["steps"] if "run" in one)
    paths = {name: str(tmp_path / name) for name in step["env"]}
    subprocess.run(["bash", "-ec", step["run"]], cwd=folder, env=os.environ | paths, check=True)

    summed = subprocess.check_output(
        ["sha256sum", "--strict", "--check", "SHA256SUMS"], cwd=folder, text=True
    )
    verify = [sys.executable, "-X", "importtime", "-m", "soit_site", "release", "verify", folder]
    expected = ["--tag", TAG, "--commit", built.commit, "--image", f"{NAME}@{built.digest}"]
    done = subprocess.run([*verify, *expected], capture_output=True, text=True, check=False)

    assert set(summed.splitlines()) == {f"{name}: OK" for name in digests_in(folder) if name != "SHA256SUMS"}
    assert (done.returncode, done.stdout.splitlines()[1]) == (0, "Files: 8 of 8. Attestations: 5.")
    assert not re.search(r"\| +django\b", done.stderr)


def test_a_changed_tree_builds_nothing(built, tmp_path):
    (stray := built.checkout / "apps/stray.py").touch()
    done = make(built.checkout, "release", "--to", tmp_path / "release")
    stray.unlink()

    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "clean tree only. Commit or remove these:\n?? apps/stray.py" in done.stderr


@pytest.mark.lengthy
def test_a_refused_build_says_why_and_leaves_nothing(built, tmp_path):
    before, other = digests_in(built.folder), f"{NAME}@{digest(b'another')}"
    for arguments, said in [
        (["--tag", "v99"], f"the tag is {TAG}, not v99"),
        (["--to", built.folder], "exists. Remove it"),
        (built.image, "Give --pin NAME@DIGEST once for each"),
        (built.image[:2], "--image and --image-archive together"),
        ([*built.arguments, "--image", f"{NAME}:{VERSION}"], "then @sha256:"),
        ([*built.arguments, "--image", f"{NAME}:{VERSION}@{built.digest}"], "with no tag"),
        ([*built.arguments, "--image", other], f"holds the image {built.digest}"),
    ]:
        done = make(built.checkout, "release", "--to", tmp_path / "release", *arguments)

        assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
        assert said in done.stderr
    assert digests_in(built.folder) == before


def test_an_sbom_is_refused_from_the_first_byte_that_cannot_be_attested():
    def padded(length):
        document = {"name": NAME, "creationInfo": {}, "comment": "a" * length}
        return sboms.attestable(document, Source("1", "commit", 0, {}))

    room = 16 * 1024 * 1024 - len(padded(0))

    assert len(padded(room)) == 16 * 1024 * 1024
    with pytest.raises(Refused, match="has 16,777,217 bytes, and no more than 16,777,216 can be attested"):
        padded(room + 1)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("settings", "umask", "zone"),
    [
        (["core.autocrlf=true"], 0o077, "NZST-12"),
        (["core.autocrlf=input", "core.eol=crlf"], 0o002, "PST8"),
    ],
)
def test_every_file_is_the_same_whatever_the_line_ends_umask_and_time_zone(
    built, tmp_path, settings, umask, zone
):
    checkout = clone(built.origin, tmp_path / "checkout", *settings, umask=umask)
    # This wins over the project's own attributes.
    (checkout / ".git/info/attributes").write_text("*.py !eol text\n*.html !eol text\n*.txt eol=crlf\n")
    git(checkout, "rm", "--quiet", "-r", "apps", "deploy", "templates")
    git(checkout, "checkout", "HEAD", "--", ".", umask=umask)
    assert b"\r\n" in (checkout / "deploy/requirements.txt").read_bytes()

    done = make(
        checkout, "release", *built.arguments, umask=umask, TZ=zone, SYFT_FILE_METADATA_SELECTION="all"
    )

    assert done.returncode == 0, done.stderr
    assert digests_in(checkout / "dist/release") == digests_in(built.folder)


@pytest.mark.lengthy
def test_with_no_image_it_builds_the_same_packages_and_no_deployment_files(built, tmp_path):
    assert make(built.checkout, "release", "--to", tmp_path / "release").returncode == 0

    alone, whole = digests_in(tmp_path / "release"), digests_in(built.folder)

    assert whole.keys() - alone.keys() == {"compose.yaml", "helm-values.yaml", "image.spdx.json"}
    assert {name for name in alone if alone[name] != whole[name]} == {"release.json", "SHA256SUMS"}
