"""A plugin's zip: reading it, its digest, and its signature. The CLI uses this without Django."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from apps.core.data import yaml_files
from apps.core.errors import Invalid
from apps.tools import archives
from apps.tools.archives import Files
from apps.tools.skills import files as skills_files

FORMAT = 1
DESCRIPTOR, SIGNATURE = "plugin.yaml", "signature.json"

_BELONGS = re.compile(
    r"plugin\.yaml|signature\.json|(README|LICEN[CS]E|NOTICE|CHANGELOG)(\.md|\.txt)?|skills/[^/]+/.+"
)
# Prefixed to the signed bytes, so that a signature made for another purpose is not valid for a plugin.
_SIGNED_AS = b"soit plugin 1\n"


@dataclass(frozen=True)
class Package:
    files: Files
    descriptor: dict[str, Any]
    #: Skill definitions, by the path of their SKILL.md.
    skills: dict[str, dict[str, Any]]
    #: About what is left out of its skills.
    warnings: list[str]

    @property
    def digest(self) -> str:
        """The SHA-256 of what `sha256sum` prints for the files, sorted by path, without the signature."""
        paths = sorted(self.files.keys() - {SIGNATURE}, key=str.encode)
        lines = "".join(f"{hashlib.sha256(self.files[path]).hexdigest()}  {path}\n" for path in paths)
        return hashlib.sha256(lines.encode()).hexdigest()


def unpack(archive: bytes) -> Package:
    return package_of(archives.unzip(archive, DESCRIPTOR))


def package_of(files: Files) -> Package:
    if DESCRIPTOR not in files:
        raise Invalid({DESCRIPTOR: "A plugin needs this file, at the top of its folder."})
    if stray := next((path for path in files if not _BELONGS.fullmatch(path)), None):
        raise Invalid(
            {stray: f"A plugin holds only {DESCRIPTOR}, skills/NAME/, a README and a LICENSE. Remove this."}
        )
    try:
        descriptor = yaml_files.read(files[DESCRIPTOR])
    except Invalid as error:
        raise error.under(DESCRIPTOR) from None
    if not isinstance(descriptor, dict) or str(descriptor.get("plugin")) != str(FORMAT):
        raise Invalid({DESCRIPTOR: f"Start it with 'plugin: {FORMAT}', the format that this version reads."})
    skills, warnings = {}, []
    for folder in sorted(
        {"/".join(path.split("/")[:2]) + "/" for path in files if path.startswith("skills/")}
    ):
        own = {path: content for path, content in files.items() if path.startswith(folder)}
        found: list[str] = []
        try:
            skill = skills_files.read_skill(archives.entries_of(own), found)
        except Invalid as error:
            raise Invalid({folder + place: problem for place, problem in error.problems.items()}) from None
        skills[folder + skills_files.MARKER] = skill
        warnings += [f"The skill {skill['name']}: {warning}" for warning in found]
    return Package(files, descriptor, skills, warnings)


def signed(package: Package, key: Ed25519PrivateKey) -> Files:
    signature = {
        "digest": package.digest,
        "public_key": base64.b64encode(key.public_key().public_bytes_raw()).decode(),
        "signature": base64.b64encode(key.sign(_SIGNED_AS + package.digest.encode())).decode(),
    }
    return {**package.files, SIGNATURE: json.dumps(signature, indent=2).encode()}


def signer_of(package: Package) -> bytes | None:
    """The signer's raw public key, or None for an unsigned package. Raises if the signature is invalid."""
    if SIGNATURE not in package.files:
        return None
    try:
        signature = json.loads(package.files[SIGNATURE])
        if signature["digest"] != package.digest:
            raise Invalid(
                {SIGNATURE: "The package has been changed since it was signed: its digest is another."}
            )
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(signature["public_key"]))
        key.verify(base64.b64decode(signature["signature"]), _SIGNED_AS + package.digest.encode())
    except (ValueError, TypeError, KeyError, RecursionError, InvalidSignature):
        raise Invalid(
            {SIGNATURE: "The signature is not valid. Get the package from its maker again."}
        ) from None
    return key.public_bytes_raw()


def fingerprint(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()[:32]
