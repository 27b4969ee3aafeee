"""Checks a folder, and the images that are about to be deployed, against a release's manifest."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from pydantic import ValidationError

from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from soit_site.release.attestations import Claim, claims_in
from soit_site.release.manifest import (
    ATTESTATION_SUFFIX,
    CHECKSUMS,
    COMPOSE,
    MANIFEST,
    Artifact,
    Image,
    Manifest,
    digest_of,
)

_FILE_MANAGERS = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier")
_CHECKSUM_LINE = re.compile(r"([0-9a-fA-F]{64})\s+\*?(?:\./)?(.+)")
_AGAIN = "Download it again, and do not save it from an editor."


class NotARelease(Exception):
    pass


class Download:
    """A folder with a release's files. Its methods yield problems, and raise OSError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = _manifest_in(folder)
        #: The digest of each file, by name. None for a subfolder.
        self.digests = {
            path.name: digest_of(path) if path.is_file() else None
            for path in sorted(folder.iterdir())
            if not (_FILE_MANAGERS.fullmatch(path.name) and path.is_file())
        }
        self.attestations = [
            name for name, digest in self.digests.items() if digest and name.endswith(ATTESTATION_SUFFIX)
        ]
        self.intact = [
            file.name for file in self.manifest.files if self.digests.get(file.name) == file.digest
        ]

    def problems(
        self,
        *,
        tag: str | None = None,
        commit: str | None = None,
        images: Sequence[str] = (),
        attestations: Sequence[Path] = (),
        ignore_missing: bool = False,
    ) -> Iterator[str]:
        if tag is not None and tag != self.manifest.tag:
            yield f"This is release {self.manifest.tag}, and not {tag!r}."
        if commit is not None and commit.lower() != self.manifest.commit:
            yield f"It was built from {self.manifest.commit}, and not {commit!r}. Give the whole hash."
        if ignore_missing and not (images or self.digests.keys() & {one.name for one in self.manifest.files}):
            yield "There is nothing to check. Download a file of the release, or give --image."
        yield from self._files(ignore_missing)
        yield from self._checksums(ignore_missing)
        for reference in dict.fromkeys([*images, *self._images_in_compose()]):
            yield from self._image(reference)
        for path in (*(self.folder / name for name in self.attestations), *attestations):
            yield from self._attestation(path)

    def listed(self, reference: str) -> Image | None:
        """Finds the manifest's image by digest alone, so that a copy in another registry matches."""
        asked = Image.pinned_by(reference)
        return next((one for one in self.manifest.images if asked and one.digest == asked.digest), None)

    def _files(self, ignore_missing: bool) -> Iterator[str]:
        listed = [file.name for file in self.manifest.files]
        for name in listed:
            if name in self.digests and name not in self.intact:
                yield f"{name} is not the file that was released. {_AGAIN}"
            elif name not in self.digests and not ignore_missing:
                yield f"{name} is missing. Download it, or give --ignore-missing."
        for name in self.digests:
            if name not in (*listed, *self.attestations, MANIFEST, CHECKSUMS):
                yield f"{name} is not part of this release. Move it out of the folder."

    def _checksums(self, ignore_missing: bool) -> Iterator[str]:
        if not self.digests.get(CHECKSUMS):
            if not ignore_missing:
                yield f"{CHECKSUMS} is missing. Download it, or give --ignore-missing."
            return
        try:
            text = decode((self.folder / CHECKSUMS).read_bytes())
        except Invalid:
            yield f"{CHECKSUMS} is not text. {_AGAIN}"
            return
        expected = {name: self.digests[name] for name in (MANIFEST, *self.attestations)}
        expected |= {file.name: file.digest for file in self.manifest.files}
        seen = set()
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip() or line.startswith("#"):
                continue
            if not (found := _CHECKSUM_LINE.fullmatch(line.strip())):
                yield f"Line {number} of {CHECKSUMS} is not a digest and a file's name. {_AGAIN}"
                continue
            seen.add(name := found[2])
            if name in expected:
                if expected[name] != f"sha256:{found[1].lower()}":
                    yield f"{CHECKSUMS} has another digest for {name}. Download both again."
            elif not name.endswith(ATTESTATION_SUFFIX):
                yield f"{CHECKSUMS} lists {name}, and the manifest does not. Download both again."
            elif not ignore_missing:
                yield f"{name} is missing. Download it, or give --ignore-missing."
        for name in sorted(expected.keys() - seen):
            yield f"{CHECKSUMS} does not cover {name}. Download both again."

    def _images_in_compose(self) -> list[str]:
        if COMPOSE not in self.intact:
            return []
        try:
            services = yaml.safe_load((self.folder / COMPOSE).read_bytes())["services"].values()
            return [str(service["image"]) for service in services]
        except (yaml.YAMLError, LookupError, TypeError, AttributeError):
            raise NotARelease(f"{COMPOSE} does not name an image for each service. Do not use it.") from None

    def _image(self, reference: str) -> Iterator[str]:
        if self.listed(reference):
            return
        images = self.manifest.images
        remedy = f"SOIT's image is {images[0].reference}" if images else "This release has no image."
        if Image.pinned_by(reference):
            yield f"The manifest does not list {reference}, whatever attests it. {remedy}"
        elif "@" in reference:
            yield f"{reference} does not end in a whole digest. {remedy}"
        else:
            yield f"{reference!r} names an image by tag, and a tag can be moved. {remedy}"

    def _attestation(self, path: Path) -> Iterator[str]:
        try:
            claims = claims_in(path.read_bytes())
        except (ValueError, Invalid):
            yield f"{path.name} is not a Sigstore bundle with an attestation. {_AGAIN}"
            return
        for claim in claims:
            yield from (f"{path.name} {problem}." for problem in self._claim(claim))

    def _claim(self, claim: Claim) -> Iterator[str]:
        manifest = self.manifest
        itself = Artifact(name=MANIFEST, digest=digest_of(self.folder / MANIFEST))
        listed = {one.digest: one for one in (itself, *manifest.files, *manifest.images)}
        if claim.source and claim.source != (f"refs/tags/{manifest.tag}", manifest.commit):
            yield f"attests a build of {claim.source[0]} at {claim.source[1]}, which is not this release"
        for name, digest in claim.subjects:
            if not (artifact := listed.get(digest)):
                yield f"attests {name} at {digest}, which the manifest does not list"
            elif claim.sbom is not None and self._is_another_sbom(artifact, claim):
                yield f"attests an SBOM of {name} that is not the released one"

    def _is_another_sbom(self, artifact: Artifact, claim: Claim) -> bool:
        if artifact.sbom not in self.intact:
            # A missing or changed SBOM is already reported by the check of the files.
            return artifact.sbom is None
        try:
            return bool(json.loads((self.folder / str(artifact.sbom)).read_bytes()) != claim.sbom)
        except (ValueError, RecursionError):
            return True


def _manifest_in(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise NotARelease(f"There is no {path}. Give the folder that holds the release's files.")
    try:
        return Manifest.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",) and first["type"] == "literal_error":
            raise NotARelease(
                f"{path} is in a format that this soit does not know. Use a later one."
            ) from None
        fault = f"{'.'.join(map(str, first['loc'])) or 'its top'}: {first['msg']}"
    except (ValueError, RecursionError):
        fault = "it is not JSON"
    raise NotARelease(f"{path} is not a release's manifest ({fault}). {_AGAIN}")
