"""A skill as a folder: a `SKILL.md` and the files beside it. The CLI uses this without Django."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from apps.core.data import yaml_files
from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from apps.tools import archives
from apps.tools.archives import Entry, Files
from apps.tools.skills import front_matter, limits

MARKER = "SKILL.md"

_MAX_BYTES = 4 * limits.MAX_TEXT
_NOT_TEXT = "a skill holds only UTF-8 text"


def read_upload(upload: bytes, warnings: list[str]) -> dict[str, Any]:
    """The definition in a zip or a lone SKILL.md."""
    is_zip = upload.startswith(b"PK")
    return read_skill(
        archives.zip_entries(upload) if is_zip else archives.entries_of({MARKER: upload}), warnings
    )


def read_skill(entries: Sequence[Entry], warnings: list[str]) -> dict[str, Any]:
    """The definition, without what cannot be used. `warnings` gets what that is."""
    folder, inside = _skills_folder(entries, warnings)
    if len(data := inside.pop(MARKER).read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise Invalid({MARKER: f"It is over {limits.MAX_TEXT:,} characters. Move some to files beside it."})
    try:
        definition = front_matter.definition_in(_text(data, warnings), folder, warnings)
    except Invalid as error:
        raise error.under(MARKER) from None
    return dict(limits.within_limits({**definition, "files": _texts(inside, warnings)}, warnings))


def as_files(definition: dict[str, Any]) -> Files:
    """A folder that `read_skill` reads as this definition."""
    facts = yaml_files.write({key: definition[key] for key in ("name", "description")})
    texts = {**definition["files"], MARKER: f"---\n{facts}---\n{definition['instructions']}"}
    return {path: text.encode() for path, text in texts.items()}


def _skills_folder(entries: Sequence[Entry], warnings: list[str]) -> tuple[str, dict[str, Entry]]:
    """The name of the folder that has the SKILL.md, at any depth, and its entries by their paths in it."""
    entries = [entry for entry in entries if not archives.is_litter(entry.path)]
    markers = [
        one for one in entries if one.path.rpartition("/")[2].lower() == MARKER.lower() and not one.is_link
    ]
    if not markers:
        raise Invalid({MARKER: "A skill needs this file in its folder, and not as a link."})
    marker = min(markers, key=lambda entry: (entry.path.count("/"), entry.path))
    root = marker.path[: -len(MARKER)]
    if not all(one.path.startswith(root) for one in markers):
        found = limits.listed(sorted(one.path.rpartition("/")[0] for one in markers))
        raise Invalid({"file": f"This holds {len(markers):,} skills. Add each folder by itself: {found}."})
    if outside := [entry.path for entry in entries if not entry.path.startswith(root)]:
        warnings += limits.warnings_about({"only the skill's own folder is read": outside})
    # macOS decomposes the accents in a file's name, and instructions do not.
    inside = {
        unicodedata.normalize("NFC", entry.path.removeprefix(root)): entry
        for entry in entries
        if entry.path.startswith(root) and entry is not marker
    }
    return root.removesuffix("/").rpartition("/")[2], {**inside, MARKER: marker}


def _texts(entries: dict[str, Entry], warnings: list[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    left_out, room = defaultdict(list), archives.MAX_UNPACKED_BYTES
    for number, path in enumerate(sorted(entries, key=limits.by_importance)):
        if (entry := entries[path]).is_link or not archives.is_safe_path(path):
            left_out["links and unusual paths are not followed"].append(path)
        elif archives.is_hidden(path):
            left_out["hidden files may hold credentials"].append(path)
        elif entry.size > _MAX_BYTES:
            left_out[limits.TOO_LONG].append(path)
        elif entry.size > room or number >= archives.MAX_ENTRIES:
            left_out[limits.NO_ROOM].append(path)
        else:
            room -= len(data := entry.read(entry.size))
            try:
                texts[path] = _text(data)
            except Invalid:
                left_out[_NOT_TEXT].append(path)
    warnings += limits.warnings_about(left_out)
    return dict(sorted(texts.items()))


def _text(data: bytes, warnings: list[str] | None = None) -> str:
    if "\x00" in (text := decode(data, warnings)):
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise Invalid({"": f"Line {line} has a NUL character, which text does not. Remove it."})
    return re.sub("\r\n?", "\n", text)
