"""Makes the keys that production must be given. It loads neither Django nor any setting."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from soit_site.cli.output import Problem, say

commands = typer.Typer()

#: Each file is named for its setting, so the folder is also the content of a Kubernetes Secret.
RANDOM_SETTINGS = (
    "SOIT_SECRET_KEY",
    "SOIT_ENCRYPTION_KEYS",
    "SOIT_SIGNING_KEY",
    "SOIT_ADMIN_PASSWORD",
    "SOIT_METRICS_TOKEN",
)
TRUSTED_PLUGIN_KEYS = "SOIT_PLUGIN_KEYS"
#: No server needs it, and `kubectl create secret --from-file` leaves subfolders out.
PLUGIN_KEY = "private/plugin-key.pem"


@commands.command()
def generate_keys(
    folder: Annotated[Path, typer.Argument(help="It is created if need be.")],
    password: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also make a file of that name, with a password that fits a URL."),
    ] = None,
) -> None:
    """Write production's keys, each in a file named for its setting. A file that exists is kept."""
    for name in password or []:
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or name in (TRUSTED_PLUGIN_KEYS, "private"):
            raise Problem(f"--password takes a file name of its own, such as redis-password, not {name!r}.")
    names = list(dict.fromkeys([*RANDOM_SETTINGS, *(password or [])]))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept = [name for name in (*names, TRUSTED_PLUGIN_KEYS) if _is_there(folder / name)]
        for name in (name for name in names if name not in kept):
            _write_once(folder / name, f"{secrets.token_hex(32)}\n".encode())
        # Trusted keys without a private key are normal: its owner has taken it away. Do not make another.
        if TRUSTED_PLUGIN_KEYS not in kept:
            _write_once(folder / TRUSTED_PLUGIN_KEYS, _public_half(folder / PLUGIN_KEY))
    except OSError as error:
        raise Problem(
            f"Cannot use {error.filename or folder}: {error.strerror}. Name a folder that you can write to."
        ) from None
    for name in (*names, TRUSTED_PLUGIN_KEYS):
        say(f"{'Kept' if name in kept else 'Wrote'} {folder / name}")
    if (folder / PLUGIN_KEY).exists():
        say(f"{folder / PLUGIN_KEY} signs plugins. No server needs it.")
    say("Keep a copy of these files apart from the backups, which cannot be opened without them.")


def _is_there(file: Path) -> bool:
    if not os.path.lexists(file):
        return False
    if not file.is_file() or not file.read_text("utf-8-sig", "replace").strip():
        raise Problem(f"{file} holds no key. Put its key back, or remove it to have a new one made.")
    return True


def _public_half(file: Path) -> bytes:
    """Returns the public half of the private key in `file`, generating that key if there is none."""
    file.parent.mkdir(mode=0o700, exist_ok=True)
    new = Ed25519PrivateKey.generate()
    _write_once(file, new.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := pem.load_pem_private_key(file.read_bytes(), None), Ed25519PrivateKey):
            return key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    raise Problem(f"{file} is not an Ed25519 private key in PEM. Move it away to have a new one made.")


def _write_once(file: Path, content: bytes) -> None:
    """Creates the file atomically, readable only by its owner, unless it already exists."""
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".draft-") as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, file)
    parent = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)
