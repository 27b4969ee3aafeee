"""`release.json`, which binds a tag and a commit to the digest of each file and image."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

MANIFEST = "release.json"
CHECKSUMS = "SHA256SUMS"
COMPOSE = "compose.yaml"
#: Attestations are about the manifest too, so it cannot list them.
ATTESTATION_SUFFIX = ".sigstore.json"

_DIGEST = "sha256:[0-9a-f]{64}"
_IMAGE_NAME = r"[a-z0-9][A-Za-z0-9._:/-]*"

Digest = Annotated[str, Field(pattern=f"^{_DIGEST}$")]
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]*$")]


class Artifact(BaseModel):
    name: str
    digest: Digest
    sbom: FileName | None = None


class File(Artifact):
    name: FileName


class Image(Artifact):
    name: Annotated[str, Field(pattern=f"^{_IMAGE_NAME}$")]

    @classmethod
    def pinned_by(cls, reference: str) -> "Image | None":
        """Parses NAME@DIGEST, or returns None. A tag before the digest is harmless: engines ignore it."""
        found = re.fullmatch(f"({_IMAGE_NAME})@({_DIGEST})", reference.strip())
        return cls(name=found[1], digest=found[2]) if found else None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.digest}"


class Manifest(BaseModel):
    format: Literal[1]
    tag: Annotated[str, Field(pattern=r"^v\S+$")]
    commit: Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]
    files: Annotated[list[File], Field(min_length=1)]
    #: SOIT's own image comes first, and then those that the Compose file starts beside it.
    images: list[Image]


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
