"""Reads a SKILL.md as its author meant it, which is often not as valid YAML."""

import json
import re
import textwrap
import unicodedata
from contextlib import suppress

from apps.core.data import yaml_files
from apps.core.errors import Invalid
from apps.tools.skills.limits import listed

_PARTS = re.compile(
    r"\s*+(?:<!--.*?-->\s*+)*+---[ \t]*\n(?P<facts>.*?)\n(?:---|\.\.\.)[ \t]*(?:\n(?P<body>.*))?",
    re.DOTALL,
)
_KEY = re.compile(r"""^["']?([\w.-]++)["']?[ \t]*:(?!//)""", re.MULTILINE)
_USED = ("name", "description")


def definition_in(text: str, folder: str, warnings: list[str]) -> dict[str, str]:
    """The skill's name, description and instructions. `folder` is the name of its folder, if it has one."""
    if not (parts := _PARTS.fullmatch(text)):
        raise Invalid({"": "Start it with `name:` and `description:`, between two lines of ---."})
    stray, *pieces = _KEY.split(re.sub(r"(?m)^#.*", "", _one_key_a_line(parts["facts"])))
    written: dict[str, str] = {}
    ignored = stray.strip().splitlines()
    for key, value in zip(pieces[::2], pieces[1::2], strict=True):
        if key.lower() in _USED and key.lower() not in written:
            written[key.lower()] = value.strip()
        else:
            ignored.append(f"a second {key}" if key.lower() in _USED else key)
    if ignored:
        warnings.append(
            f"Ignored in the front matter, where only name and description count: {listed(ignored)}."
        )
    if not (description := _value_of(written.get("description", ""))):
        if "\x1b[" in parts["facts"]:
            raise Invalid({"": "Its front matter has a terminal's colour codes. Remove them."})
        raise Invalid(
            {"description": "Add one to the front matter. It tells a model when to load the skill."}
        )
    if not (instructions := (parts["body"] or "").strip()):
        warnings.append("It has no instructions below its front matter, so its description stands for them.")
    name = _name(_value_of(written.get("name", "").partition(" #")[0]), folder, warnings)
    return {"name": name, "description": description, "instructions": instructions or description}


def _one_key_a_line(facts: str) -> str:
    """Rewrites front matter that is one object in braces, as YAML and JSON allow."""
    if not re.match(r"(\s|#.*\n)*+\{", facts):
        return textwrap.dedent(facts)
    if not isinstance(given := yaml_files.read(facts.encode()), dict):
        return facts
    values = {str(key): "" if one is None else str(one) for key, one in given.items()}
    return "\n".join(f"{key}: {json.dumps(one, ensure_ascii=False)}" for key, one in values.items())


def _value_of(written: str) -> str:
    """Authors seldom quote, so a value that is not a quoted string or a block keeps any `: ` or `#`."""
    if written.startswith(("'", '"', "|", ">")):
        with suppress(Invalid):
            return str(yaml_files.read(f"value: {written}\n".encode())["value"]).strip()
    return " ".join(re.sub(r"^[|>][+-]?\s", "", written).split())


def _name(given: str, folder: str, warnings: list[str]) -> str:
    if not (name := _plain(given) or _plain(folder)):
        raise Invalid({"name": "Give it one of Latin letters, digits and dashes, in the front matter."})
    if not given:
        warnings.append(f"It has no name, so it is named {name}, after its folder.")
    elif name != given:
        warnings.append(f"{given[:100]!r} cannot be a name, so it is named {name}.")
    return name


def _plain(name: str) -> str:
    """The name in the characters that a name may have, or "" if it would lose a letter."""
    if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        return name
    bare = "".join(one for one in unicodedata.normalize("NFKD", name) if not unicodedata.combining(one))
    plain = "-".join(re.findall(r"[^\W_]+", bare.casefold()))[:64]
    return plain if plain.isascii() else ""
