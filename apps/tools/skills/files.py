"""A skill as a folder: a `SKILL.md` with front matter, and the files beside it."""

import re
from collections.abc import Mapping
from typing import Any

from apps.core.data import yaml_files
from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from apps.tools import archives

MARKER = "SKILL.md"

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<facts>.*?)\n---[ \t]*(?:\n(?P<body>.*))?", re.DOTALL)


def files_in(upload: bytes) -> archives.Files:
    """The files of an upload, which is a zip or a lone SKILL.md."""
    return archives.unzip(upload, MARKER) if upload.startswith(b"PK") else {MARKER: upload}


def read_skill(files: Mapping[str, bytes]) -> tuple[dict[str, Any], list[str]]:
    """The definition, and the paths that were left out for not being text."""
    if MARKER not in files:
        raise Invalid({MARKER: "A skill needs this file, at the top of its folder."})
    try:
        parts = _FRONT_MATTER.fullmatch(_text(files[MARKER]))
        named = {part: _entry(parts["facts"], part) for part in ("name", "description") if parts}
    except Invalid as error:
        raise error.under(MARKER) from None
    if not parts:
        raise Invalid({MARKER: "Start it with `name:` and `description:`, between two lines of ---."})
    texts, left_out = {}, []
    for path in sorted(files.keys() - {MARKER}):
        try:
            texts[path] = _text(files[path])
        except Invalid:
            left_out.append(path)
    return {**named, "instructions": parts["body"] or "", "files": texts}, left_out


def _entry(front_matter: str, key: str) -> Any:
    """Reads one front matter value. Authors seldom quote, so an unquoted value keeps any `: ` or `#`."""
    entry = re.search(
        rf"""^["']?{key}["']?[ \t]*:(?P<value>.*(?:\n(?:[ \t].*)?$)*)""", front_matter, re.MULTILINE
    )
    if entry is None:
        return None
    if (value := entry["value"].strip()).startswith(("'", '"', "|", ">")):
        lines_before = "\n" * (1 + front_matter.count("\n", 0, entry.start()))
        return yaml_files.read(f"{lines_before}{key}: {value}\n".encode())[key]
    return " ".join(value.split())


def _text(data: bytes) -> str:
    if "\x00" in (text := decode(data)):
        raise Invalid({"": "This is not text."})
    return text.replace("\r\n", "\n").replace("\r", "\n")
