"""Puts a release's files together. It needs no registry and no container engine."""

import os
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from deploy.release import compose, sboms
from deploy.release.programs import Refused, output_of
from deploy.release.source import Source
from soit_site.release.manifest import CHECKSUMS, COMPOSE, MANIFEST, File, Image, Manifest, digest_of
from soit_site.release.verifier import Download

REQUIREMENTS = "requirements.txt"
WHEEL_SBOM, SOURCE_SBOM, IMAGE_SBOM = "wheel.spdx.json", "source.spdx.json", "image.spdx.json"


@dataclass(frozen=True)
class Images:
    own: Image
    #: The OCI archive that holds it.
    archive: Path
    others: Sequence[Image]


def build(source: Source, images: Images | None, destination: Path) -> None:
    """The folder appears whole, or not at all."""
    if destination.exists():
        raise Refused(f"{destination} exists. Remove it, or give another folder with --to.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=destination.parent) as staging,
        tempfile.TemporaryDirectory() as scratch,
    ):
        (folder := Path(staging, "release")).mkdir()
        listed = _write_deployment(source, images, folder) if images else []
        described = _write_packages(source, Path(scratch), folder)
        files = [
            File(name=path.name, digest=digest_of(path), sbom=described.get(path.name))
            for path in sorted(folder.iterdir())
        ]
        manifest = Manifest(format=1, tag=source.tag, commit=source.commit, files=files, images=listed)
        (folder / MANIFEST).write_bytes(
            manifest.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"
        )
        _write_checksums(folder)
        if problems := list(Download(folder).problems()):
            raise Refused("\n".join(["What was built does not verify:", *problems]))
        folder.rename(destination)


def _write_packages(source: Source, scratch: Path, folder: Path) -> dict[str, str]:
    """Returns the name of each one's SBOM."""
    tree, installed = scratch / "tree", scratch / "installed"
    archive = folder / f"soit-{source.version}-source.tar.gz"
    source.write_archive(archive)
    source.write_tree(tree)
    (folder / SOURCE_SBOM).write_bytes(sboms.of_folder(tree, archive.name, source))

    hatchling = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    environment = {**os.environ, "SOURCE_DATE_EPOCH": str(source.epoch)}
    output_of(*hatchling, "--directory", folder.resolve(), cwd=tree, env=environment)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as zipped:
        zipped.extractall(installed, [name for name in zipped.namelist() if ".dist-info/" in name])
    # The wheel itself names only ranges of versions.
    for place in (folder, installed):
        (place / REQUIREMENTS).write_bytes(source.files["deploy/requirements.txt"].data)
    (folder / WHEEL_SBOM).write_bytes(sboms.of_folder(installed, wheel.name, source))
    return {archive.name: SOURCE_SBOM, wheel.name: WHEEL_SBOM}


def _write_deployment(source: Source, images: Images, folder: Path) -> list[Image]:
    own, text = images.own, source.files["deploy/compose.yaml"].data.decode()
    (folder / COMPOSE).write_bytes(compose.pinned(text, own, images.others).encode())
    values = {"image": {"repository": own.name, "digest": own.digest}}
    (folder / "helm-values.yaml").write_bytes(yaml.safe_dump(values).encode())
    (folder / IMAGE_SBOM).write_bytes(sboms.of_image(images.archive, own, source))
    return [own.model_copy(update={"sbom": IMAGE_SBOM}), *sorted(images.others, key=lambda one: one.name)]


def _write_checksums(folder: Path) -> None:
    lines = [f"{digest_of(path).removeprefix('sha256:')}  {path.name}\n" for path in sorted(folder.iterdir())]
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())
