"""The backup file: a plain tar that ends with a signed digest of everything before it. No Django needed.

| Member | Holds |
|---|---|
| `format` | `soit backup 1` |
| `keys/NAME` | A key from the data folder |
| `files/PATH` | A stored file, encrypted as it was. Its user name is the id of the row that it is bound to |
| `tables/TABLE/N.jsonl.gz` | The names of some columns, and then rows |
| `manifest.json` | Versions, time, migrations and checkpoints, and each table's count and digest |
| `signature` | A signed note with the SHA-256 |

Every later release must read version 1 as it is.
"""

import hashlib
import json
import re
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import IO, Any

from apps.core.errors import Code, SoitError

FORMAT = 1
#: The size limit for one member, packed or unpacked, since each is read into memory.
MOST_BYTES = 512 << 20

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(2 * _BLOCK)
_WORD = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_NAMES = re.compile(
    rf"manifest\.json|signature|keys/[a-z]+|files(/{_WORD})+|tables/\w+/[0-9]+\.jsonl\.gz", re.ASCII
)


class Refused(SoitError):
    def __init__(self, message: str) -> None:
        super().__init__(Code.CONFLICT, message)


class Damaged(Refused):
    def __init__(self, how: str) -> None:
        super().__init__(f"The backup is damaged: {how}. Copy it again, or use another.")


@dataclass
class Manifest:
    product_version: str
    made_at: str
    database: str
    #: Each as `app.name`.
    migrations: list[str]
    #: By table: `rows` and `sha256`.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Each log's latest checkpoint, if the signing keys could verify it.
    checkpoints: list[str] = field(default_factory=list)
    #: The kinds of record that triggers were queueing for the seal.
    sealed_kinds: list[str] = field(default_factory=list)
    files: int = 0
    #: How many encrypted values and files the keys could decrypt.
    opened: int = 0
    format: int = FORMAT


@dataclass(frozen=True)
class Member:
    name: str
    data: bytes
    owner: str = ""

    def under(self, folder: str) -> str:
        """Returns the member's path inside `folder`, or an empty string if it is not in that folder."""
        return self.name.removeprefix(f"{folder}/") if self.name.startswith(f"{folder}/") else ""


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    #: The keys, by their file name in the data folder.
    keys: dict[str, str]
    signature: str


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._digest, self._time = file, hashlib.sha256(), int(time.time())
        self._write(Member("format", f"soit backup {FORMAT}\n".encode()))

    def add(self, member: Member) -> None:
        if not _NAMES.fullmatch(member.name) or len(member.data) > MOST_BYTES:
            raise Refused(f"A backup cannot hold {member.name!r}: its name or its size is not SOIT's own.")
        self._write(member)

    def finish(self, manifest: Manifest, sign: Callable[[str], str]) -> None:
        self.add(Member("manifest.json", json.dumps(asdict(manifest), indent=1).encode()))
        self.add(Member("signature", sign(_statement(self._digest.hexdigest())).encode()))
        self._file.write(_END)

    def _write(self, member: Member) -> None:
        header = tarfile.TarInfo(member.name)
        header.size, header.mode, header.mtime = len(member.data), 0o600, self._time
        header.uname = member.owner
        for part in (header.tobuf(tarfile.USTAR_FORMAT), member.data, bytes(-header.size % _BLOCK)):
            self._digest.update(part)
            self._file.write(part)


def is_a_backup(file: IO[bytes]) -> bool:
    return _format_of(file.read(2 * _BLOCK)) is not None


def members(file: IO[bytes]) -> Iterator[Member]:
    """Yields the members from the start of the file. Trust none until the last, the signature, is yielded."""
    file.seek(0)
    start = file.read(2 * _BLOCK)
    digest = hashlib.sha256(start)
    if (version := _format_of(start)) is None:
        raise Refused("That is not a file which `soit backup` wrote. If it was compressed since, unpack it.")
    if version > FORMAT:
        raise Refused("This backup is from a later release. Upgrade SOIT, and then restore it.")
    while (header := _header(block := _exactly(file, _BLOCK))).name != "signature":
        data, padding = _exactly(file, header.size), _exactly(file, -header.size % _BLOCK)
        for part in (block, data, padding):
            digest.update(part)
        yield Member(header.name, data, header.uname)
    signature = _exactly(file, header.size)
    if not signature.startswith(_statement(digest.hexdigest()).encode()):
        raise Damaged("it does not match its digest")
    if _exactly(file, -header.size % _BLOCK + len(_END)).strip(b"\0") or file.read(_BLOCK).strip(b"\0"):
        raise Damaged("something was added at its end")
    yield Member("signature", signature)


def inspect(file: IO[bytes]) -> Contents:
    """Reads the whole file and returns its manifest, keys and signature. Raises if it is damaged."""
    texts: dict[str, str] = {}
    for member in members(file):
        if not (member.under("tables") or member.under("files")):
            texts[member.name] = member.data.decode(errors="replace")
            if len(texts) > 20:
                raise Damaged("it has more keys than SOIT makes")
    keys = {name.removeprefix("keys/"): text for name, text in texts.items() if name.startswith("keys/")}
    return Contents(_manifest(texts.get("manifest.json", "")), keys, texts["signature"])


def _manifest(text: str) -> Manifest:
    model = Manifest("", "", "", [])
    try:
        given = json.loads(text)
        manifest = Manifest(**{name: given[name] for name in vars(model)})
        is_sound = all(type(given[name]) is type(value) for name, value in vars(model).items())
        is_sound &= all(isinstance(one, str) for one in (*manifest.migrations, *manifest.checkpoints))
        is_sound &= all({"rows", "sha256"} <= one.keys() for one in manifest.tables.values())
        time.strptime(manifest.made_at[:19], "%Y-%m-%dT%H:%M:%S")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        is_sound = False
    if not is_sound:
        raise Damaged("its manifest cannot be read")
    return manifest


def _statement(sha256: str) -> str:
    return f"soit backup\n{sha256}\n"


def _format_of(start: bytes) -> int | None:
    found = start.startswith(b"format\0") and re.match(rb"soit backup ([0-9]{1,9})\n", start[_BLOCK:])
    return int(found[1]) if found else None


def _header(block: bytes) -> tarfile.TarInfo:
    """Parses a tar header. tarfile itself would follow links and extended headers, and keep every member."""
    try:
        header = tarfile.TarInfo.frombuf(block, "ascii", "replace")
    except tarfile.HeaderError:
        raise Damaged("a part of it cannot be read") from None
    if header.type != tarfile.REGTYPE or not _NAMES.fullmatch(header.name):
        raise Damaged(f"it holds {header.name!r}, which no backup does")
    if not 0 <= header.size <= MOST_BYTES:
        raise Damaged(f"it gives {header.name!r} a size of {header.size} bytes")
    return header


def _exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise Damaged("it was cut short")
    return data
