"""Joins the files and folders that `soit apply` is given into one manifest."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apps.core.data import variables, yaml_files
from apps.core.errors import Invalid
from soit_site.cli.output import Problem, note

STANDARD_INPUT = "-"
SUFFIXES = (".yaml", ".yml", ".json")

_VERSION = "soit"
_PLACE = re.compile(r"\w+(\[\d+\])?")


@dataclass
class Manifest:
    content: bytes = b""
    #: For a place in the joined manifest, such as `tools[7]`: its file, and its place there.
    origins: dict[str, tuple[str, str]] = field(default_factory=dict)

    def set_variables(self, files: list[str], assignments: list[str]) -> None:
        """Puts their values in the place of the defaults, so that they are in no URL."""
        if not (files or assignments):
            return
        manifest = _parsed("The manifest", self.content)
        try:
            given = variables.assigned(manifest, assignments)
            for values in [*map(_values_in, files), given]:
                manifest = variables.with_values(manifest, values)
        except Invalid as error:
            raise Problem(error.message) from None
        self.content = _as_json(manifest)

    def located(self, text: str) -> str:
        """Rewrites a place at the start of a message as a place in the file that it came from."""
        match = _PLACE.match(text)
        if match is None or match[0] not in self.origins:
            return text
        file, place = self.origins[match[0]]
        return f"{file}: {place}{text[match.end() :]}"

    def located_problem(self, problem: Problem) -> Problem:
        body, details = problem.body, problem.body["details"]
        if not self.origins or "field" not in details:
            return problem
        errors = [{**error, "field": self.located(error["field"])} for error in details.get("errors", [])]
        lines = [f"{error['field']}: {error['message']}" for error in errors] or [
            self.located(body["message"])
        ]
        details = {
            **details,
            "field": self.located(details["field"]),
            **({"errors": errors} if errors else {}),
        }
        message = lines[0] if len(lines) == 1 else "".join(f"\n  {line}" for line in lines)
        return Problem(f"{body['code']}: {message}", {**body, "message": " ".join(lines), "details": details})


def read(names: list[str]) -> Manifest:
    try:
        files = _contents_of(names)
    except OSError as error:
        raise Problem(f"{error.filename} cannot be read: {error.strerror}.") from None
    if len(files) == 1:
        return Manifest(next(iter(files.values())))
    manifest = Manifest()
    sections: dict[str, Any] = {}
    for file, content in files.items():
        for key, value in _parsed(file, content).items():
            _add(sections, manifest.origins, file=file, key=key, value=value)
    _require_distinct_names(sections, manifest.origins)
    manifest.content = _as_json(sections)
    return manifest


def _as_json(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, ensure_ascii=False).encode(errors="backslashreplace")


def _values_in(file: str) -> dict[str, Any]:
    try:
        values = yaml_files.read(Path(file).read_bytes())
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None
    except Invalid as error:
        raise Problem(f"{file}: {error.message}") from None
    if not isinstance(values, dict):
        raise Problem(f"{file} is no mapping. Give each variable a line, as NAME: VALUE.")
    return values


def _contents_of(names: list[str]) -> dict[str, bytes]:
    """Each file once, however many of the names lead to it."""
    files: dict[str, bytes] = {}
    seen: set[Path] = set()
    for name in dict.fromkeys(names):
        if name == STANDARD_INPUT:
            files["standard input"] = sys.stdin.buffer.read()
            continue
        paths = list(_files_in(Path(name), set())) if Path(name).is_dir() else [Path(name)]
        if not paths:
            raise Problem(f"The folder {name} has no file whose name ends in {', '.join(SUFFIXES)}.")
        for path in paths:
            if path.resolve() not in seen:
                seen.add(path.resolve())
                files[str(path)] = path.read_bytes()
    return files


def _files_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if path.is_dir():
            yield from () if path.resolve() in visited else _files_in(path, visited)
        elif path.suffix.lower() in SUFFIXES:
            yield path
        else:
            note(f"Skipped {path}: it is neither YAML nor JSON.")


def _parsed(file: str, content: bytes) -> dict[str, Any]:
    try:
        parsed = yaml_files.read(content)
    except Invalid as error:
        raise Problem(f"{file}: {error.message}") from None
    if not isinstance(parsed, dict) or parsed.get(_VERSION) is None:
        raise Problem(f"{file} is not a manifest: each file starts with 'soit: 1'.")
    return parsed


def _add(
    sections: dict[str, Any], origins: dict[str, tuple[str, str]], *, file: str, key: str, value: Any
) -> None:
    present = sections.get(key)
    if present is None:
        sections[key], origins[key] = [] if isinstance(value, list) else value, (file, key)
    elif key == _VERSION:
        if str(value).removesuffix(".0") != str(present).removesuffix(".0"):
            raise Problem(f"{origins[key][0]} has 'soit: {present}' and {file} has 'soit: {value}'. Use one.")
        return
    elif value is not None and not (isinstance(value, list) and isinstance(present, list)):
        raise Problem(
            f"{key} is in both {origins[key][0]} and {file}. Only lists are joined, so keep it in one."
        )
    for index, item in enumerate(value if isinstance(value, list) else ()):
        origins[f"{key}[{len(sections[key])}]"] = file, f"{key}[{index}]"
        sections[key].append(item)


def _require_distinct_names(sections: dict[str, Any], origins: dict[str, tuple[str, str]]) -> None:
    """Refuses a name that is in two files. The server reports one that is twice in the same file."""
    for key, items in sections.items():
        first_files: dict[str, str] = {}
        for index, item in enumerate(items if isinstance(items, list) else ()):
            name = str(item.get("name", "")).strip() if isinstance(item, dict) else ""
            file = origins[f"{key}[{index}]"][0]
            if name and first_files.setdefault(name, file) != file:
                raise Problem(f"{key}: {name!r} is in both {first_files[name]} and {file}. Keep one.")
