"""Reads a zip or a folder as files by path, in memory, and writes a zip that is the same each time."""

import io
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from apps.core.errors import Code, Invalid, SoitError
from apps.core.limits import MIB

MAX_ARCHIVE_BYTES = 4 * MIB
MAX_UNPACKED_BYTES = 16 * MIB
MAX_FILES = 1000
MAX_ENTRIES = 3 * MAX_FILES

Files = dict[str, bytes]

_LITTER = re.compile(r"(^|/)(__MACOSX/|\._|(\.DS_Store|Thumbs\.db|desktop\.ini|Icon\r)$)")
_NAMED_IN_UTF8 = 0x800


@dataclass(frozen=True)
class Entry:
    """A file of a zip or a folder, not yet read."""

    path: str
    size: int
    #: Reads up to so many bytes.
    read: Callable[[int], bytes]
    is_link: bool = False


def is_litter(path: str) -> bool:
    """Whether a desktop left it behind."""
    return bool(_LITTER.search(path))


def is_hidden(path: str) -> bool:
    return path.startswith(".") or "/." in path


def is_safe_path(path: str) -> bool:
    is_plain = path.isprintable() and len(path) <= 255 and not re.search(r"\\|^[A-Za-z]:", path)
    return is_plain and not {"", ".", ".."} & set(path.split("/"))


def unzip(data: bytes, marker: str) -> Files:
    """Unpacks a zip. If everything is in one folder with `marker` at its top, that folder is stripped."""
    if len(data) > MAX_ARCHIVE_BYTES:
        raise _too_large(f"The archive is over {MAX_ARCHIVE_BYTES // MIB} MiB.")
    for entry in (entries := zip_entries(data)):
        if entry.is_link or not is_safe_path(entry.path):
            raise Invalid(
                {"file": f"The entry {entry.path[:100]!r} leads out of the archive, or is a link. Remove it."}
            )
    if len(entries) > MAX_ENTRIES:
        raise _too_large(f"The archive has over {MAX_FILES} files.")
    files = _read_all(entries)
    folder = next(iter(files), "").partition("/")[0] + "/"
    if folder + marker in files and all(path.startswith(folder) for path in files):
        return {path.removeprefix(folder): content for path, content in files.items()}
    return files


def read_folder(folder: Path) -> Files:
    return _read_all(folder_entries(folder))


def zip_entries(data: bytes) -> list[Entry]:
    with _reading_a_zip():
        archive = zipfile.ZipFile(io.BytesIO(data))
    entries: dict[str, Entry] = {}
    for member in archive.infolist():
        if not (path := _path_of(member)) or path.endswith("/"):
            continue
        if path in entries:
            raise Invalid({"file": f"The archive has {path[:100]!r} twice. Keep one."})
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        entries[path] = Entry(path, member.file_size, partial(_read_member, archive, member), is_link)
    return list(entries.values())


def folder_entries(folder: Path, prefix: str = "") -> list[Entry]:
    return [
        Entry(
            prefix + file.relative_to(folder).as_posix(),
            file.lstat().st_size,
            partial(_read_file, file),
            file.is_symlink(),
        )
        for file in sorted(folder.rglob("*"))
        if file.is_symlink() or file.is_file()
    ]


def entries_of(files: Mapping[str, bytes]) -> list[Entry]:
    return [Entry(path, len(data), io.BytesIO(data).read) for path, data in files.items()]


def _path_of(member: zipfile.ZipInfo) -> str:
    name = member.orig_filename
    # macOS writes names in UTF-8 without saying so, and some of Windows' tools write backslashes.
    if not member.flag_bits & _NAMED_IN_UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    # Python inflates the other methods without a bound.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Invalid({"file": "The archive uses a compression other than deflate. Pack it again."})
    with _reading_a_zip(), archive.open(member) as file:
        return file.read(most)


def _read_file(file: Path, most: int) -> bytes:
    with file.open("rb") as opened:
        return opened.read(most)


@contextmanager
def _reading_a_zip() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError, OverflowError):
        raise Invalid(
            {"file": "This is not a zip file that can be read. It may be damaged or encrypted."}
        ) from None


def _read_all(entries: Sequence[Entry]) -> Files:
    """Reads all but hidden files, which may hold credentials."""
    files: Files = {}
    room = MAX_UNPACKED_BYTES
    for entry in entries:
        if is_litter(entry.path) or is_hidden(entry.path):
            continue
        if entry.is_link:
            raise Invalid({entry.path: "This is a link. Copy what it points to."})
        files[entry.path] = entry.read(room + 1)
        if (room := room - len(files[entry.path])) < 0 or len(files) > MAX_FILES:
            raise _too_large(f"Unpacked, it is over {MAX_UNPACKED_BYTES // MIB} MiB or {MAX_FILES} files.")
    return files


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(files):
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, files[path], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _too_large(what: str) -> SoitError:
    return SoitError(Code.TOO_LARGE, f"{what} Leave some of it out.", {"field": "file"})
