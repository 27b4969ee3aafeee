"""Reads a zip or a folder as files by path, in memory, and writes a zip that is the same each time."""

import io
import re
import stat
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from apps.core.errors import Code, Invalid, SoitError
from apps.core.limits import MIB

MAX_ARCHIVE_BYTES = 4 * MIB
MAX_UNPACKED_BYTES = 16 * MIB
MAX_FILES = 1000

Files = dict[str, bytes]

# Files that desktops leave behind, and hidden files, which may hold credentials.
_IGNORED_PATHS = re.compile(r"(^|/)(\.|__MACOSX/|Thumbs\.db$|desktop\.ini$)")


def is_safe_path(path: str) -> bool:
    is_plain = path.isprintable() and len(path) <= 255 and not re.search(r"\\|^[A-Za-z]:", path)
    return is_plain and not {"", ".", ".."} & set(path.split("/"))


def unzip(data: bytes, marker: str) -> Files:
    """Unpacks a zip. If everything is in one folder with `marker` at its top, that folder is stripped."""
    if len(data) > MAX_ARCHIVE_BYTES:
        raise _too_large(f"The archive is over {MAX_ARCHIVE_BYTES // MIB} MiB.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = _unpack(archive)
    except (
        zipfile.BadZipFile,
        zlib.error,
        NotImplementedError,
        RuntimeError,
        EOFError,
        OSError,
        ValueError,
        OverflowError,
    ):
        raise Invalid(
            {"file": "This is not a zip file that can be read. It may be damaged or encrypted."}
        ) from None
    folder = next(iter(files), "").partition("/")[0] + "/"
    if folder + marker in files and all(path.startswith(folder) for path in files):
        return {path.removeprefix(folder): content for path, content in files.items()}
    return files


def _unpack(archive: zipfile.ZipFile) -> Files:
    if len(archive.infolist()) > 3 * MAX_FILES:
        raise _too_large(f"The archive has over {MAX_FILES} files.")
    files: Files = {}
    room = MAX_UNPACKED_BYTES
    for entry in archive.infolist():
        # Some of Windows' tools write backslashes.
        path = entry.orig_filename.replace("\\", "/").removeprefix("./")
        if (path and not is_safe_path(path.removesuffix("/"))) or stat.S_ISLNK(entry.external_attr >> 16):
            raise Invalid(
                {"file": f"The entry {path[:100]!r} leads out of the archive, or is a link. Remove it."}
            )
        if not path or path.endswith("/") or _IGNORED_PATHS.search(path):
            continue
        if path in files:
            raise Invalid({"file": f"The archive has {path[:100]!r} twice. Keep one."})
        # Python inflates the other methods without a bound.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Invalid({"file": "The archive uses a compression other than deflate. Pack it again."})
        with archive.open(entry) as file:
            files[path] = file.read(room + 1)
        room = _room_after(room, files, path)
    return files


def read_folder(folder: Path) -> Files:
    files: Files = {}
    room = MAX_UNPACKED_BYTES
    for file in sorted(folder.rglob("*")):
        path = file.relative_to(folder).as_posix()
        if _IGNORED_PATHS.search(path):
            continue
        if file.is_symlink():
            raise Invalid({path: "This is a link. Copy what it points to."})
        if file.is_file():
            with file.open("rb") as opened:
                files[path] = opened.read(room + 1)
            room = _room_after(room, files, path)
    return files


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(files):
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, files[path], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _room_after(room: int, files: Files, path: str) -> int:
    if len(files[path]) > room or len(files) > MAX_FILES:
        raise _too_large(f"Unpacked, it is over {MAX_UNPACKED_BYTES // MIB} MiB or {MAX_FILES} files.")
    return room - len(files[path])


def _too_large(what: str) -> SoitError:
    return SoitError(Code.TOO_LARGE, f"{what} Leave some of it out.", {"field": "file"})
