"""Signed notes and checkpoints, in the C2SP formats that transparency logs use. No I/O."""

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

_SIGNATURE = re.compile(r"\u2014 ([^\s+]+) ([A-Za-z0-9+/]+=*)")
_CHECKPOINT = re.compile(r"([^\s+]+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n")
_MOST_SIGNATURES = 100


class InvalidNote(ValueError):
    """A note or a key is invalid. The message has no subject, as in "is not a checkpoint"."""


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    def signed(self, keys: Iterable[Ed25519PrivateKey]) -> str:
        return sign(f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n", self.origin, keys)

    @classmethod
    def opened(cls, note: str, keys: Sequence[Ed25519PublicKey]) -> "Checkpoint":
        if (lines := _CHECKPOINT.match(note)) is None:
            raise InvalidNote("is not a checkpoint")
        verified(note, keys)
        return cls(lines[1], int(lines[2]), b64decode(lines[3]))


def sign(text: str, name: str, keys: Iterable[Ed25519PrivateKey]) -> str:
    """Signs a text with every key, so that anyone who trusts one of them can verify it."""
    signatures = (_key_id(name, key.public_key()) + key.sign(text.encode()) for key in keys)
    return f"{text}\n" + "".join(f"\u2014 {name} {b64encode(one).decode()}\n" for one in signatures)


def verified(note: str, keys: Sequence[Ed25519PublicKey]) -> str:
    """Returns a note's text if one of `keys` signed it.

    Other signatures, such as a witness's, are ignored.
    """
    text, blank, lines = note.rpartition("\n\n")
    signatures = [_SIGNATURE.fullmatch(line) for line in lines.removesuffix("\n").split("\n")]
    if not (blank and all(signatures)) or len(signatures) > _MOST_SIGNATURES:
        raise InvalidNote("is not a signed note")
    is_named = False
    for line in filter(None, signatures):
        with suppress(binascii.Error):
            signature = b64decode(line[2])
            for key in (key for key in keys if _key_id(line[1], key) == signature[:4]):
                is_named = True
                with suppress(InvalidSignature):
                    key.verify(signature[4:], f"{text}\n".encode(errors="replace"))
                    return f"{text}\n"
    raise InvalidNote("was changed after it was signed" if is_named else "is not signed by a trusted key")


def as_pem(keys: Iterable[Ed25519PublicKey]) -> str:
    return "".join(key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode() for key in keys)


def keys_in(pem: str) -> list[Ed25519PublicKey]:
    bodies = re.findall(r"-----BEGIN PUBLIC KEY-----(.*?)-----END PUBLIC KEY-----", pem, re.DOTALL)
    # A key pasted from mail or a document may be indented or rewrapped.
    blocks = (
        f"-----BEGIN PUBLIC KEY-----\n{''.join(one.split())}\n-----END PUBLIC KEY-----\n" for one in bodies
    )
    try:
        keys = [load_pem_public_key(block.encode()) for block in blocks]
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    if not (found := [key for key in keys if isinstance(key, Ed25519PublicKey)]):
        raise InvalidNote("holds no Ed25519 public key in PEM")
    return found


def _key_id(name: str, key: Ed25519PublicKey) -> bytes:
    return sha256(name.encode(errors="replace") + b"\n\x01" + key.public_bytes_raw()).digest()[:4]
