"""A manifest's variables: it declares them under `variables`, and uses them as `${var.NAME}`. No I/O."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from apps.core.data import yaml_files
from apps.core.data.text import suggest
from apps.core.errors import Invalid, join_place

SECTION = "variables"
#: In all, for what takes the variables' places.
MAX_CHARACTERS = 4_000_000

_NAME = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
_USE = re.compile(r"(\$?)\$\{var\.([^{}$]{0,100})\}")


def assigned(manifest: Any, assignments: Iterable[str]) -> dict[str, Any]:
    """Reads each `NAME=VALUE`. A value is text, unless the variable's default is not: then it is YAML."""
    defaults, values = _declared(manifest), {}
    for assignment in assignments:
        name, is_one, text = assignment.partition("=")
        if not is_one:
            raise Invalid({"var": "Give each as NAME=VALUE."})
        try:
            values[name] = (
                text if isinstance(defaults.get(name), str | None) else yaml_files.read(text.encode())
            )
        except Invalid as error:
            raise Invalid({join_place(SECTION, name): error.message}) from None
    return values


def with_values(manifest: Any, values: Mapping[str, Any]) -> Any:
    """The manifest with these values in place of its variables' defaults."""
    declared = _declared(manifest)
    for name in (name for name in values if name not in declared):
        raise Invalid({SECTION: _undeclared(name, declared)})
    return {**manifest, SECTION: declared | dict(values)} if values else manifest


def filled_in(manifest: Any) -> Any:
    """A manifest with no `variables` is left as it is, whatever its text has."""
    if not isinstance(manifest, dict) or SECTION not in manifest:
        return manifest
    values, problems, room = _declared(manifest), {}, MAX_CHARACTERS
    sizes = {name: len(json.dumps(value, default=str)) for name, value in values.items()}

    def value_of(name: str, place: str) -> Any:
        nonlocal room
        if name not in values:
            problems[place] = _undeclared(name, values)
        elif values[name] is None:
            problems[join_place(SECTION, name)] = f"It has no value. Give one with --var {name}=VALUE."
        elif (room := room - sizes[name]) < 0:
            raise Invalid({SECTION: f"Their uses add up to over {MAX_CHARACTERS:,} characters."})
        return values.get(name)

    def in_text(use: re.Match[str], place: str) -> str:
        if use[1]:
            return use[0][1:]
        if isinstance(value := value_of(use[2], place), list | dict):
            problems[place] = f"{use[2]} is a list or a mapping, so it must be all of a value."
        return json.dumps(value) if isinstance(value, bool) else str(value)

    def walk(value: Any, place: str) -> Any:
        if isinstance(value, dict):
            return {key: walk(item, join_place(place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, join_place(place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        if (whole := _USE.fullmatch(value)) and not whole[1]:
            return value_of(whole[2], place)
        return _USE.sub(lambda use: in_text(use, place), value)

    filled = walk({key: section for key, section in manifest.items() if key != SECTION}, "")
    if problems:
        raise Invalid(problems)
    return filled


def _declared(manifest: Any) -> dict[str, Any]:
    declared = manifest.get(SECTION) if isinstance(manifest, dict) else None
    if not isinstance(declared, dict | None):
        raise Invalid({SECTION: "Expected a mapping of names to their defaults."})
    for name in (name for name in declared or () if not _NAME.fullmatch(name)):
        raise Invalid(
            {join_place(SECTION, name[:64]): "Use letters, digits and underscores, and no digit first."}
        )
    return dict(declared or {})


def _undeclared(name: str, declared: Mapping[str, Any]) -> str:
    advice = suggest(name, list(declared)) or " Add it under variables."
    return f"The manifest has no variable {name[:64]!r}.{advice}"
