"""A call's arguments as labelled values, for a reader who does not program.

Nothing is left out, reordered or rounded, and values that differ in type, or in characters that do not
show, never read the same. Letters of different alphabets may still look alike.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from apps.core.data.text import clip, with_escapes

#: A list or an object that is deeper, or that would add more rows, is given whole as JSON.
MOST_DEPTH, MOST_ROWS = 4, 300
_MOST_LABEL_BYTES, _MOST_DESCRIPTION_BYTES = 100, 300
_MOST_TITLE_BYTES_IN_A_LINE = 50
_MOST_REFERENCES = 5

_SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_CAMEL_CASE = re.compile(r"[a-z][a-z0-9]*([A-Z][a-z0-9]+)+")
_WORDS = {"true": "Yes", "false": "No", "null": "None", "[]": "Empty list", "{}": "No fields"}
_LIKE_WORDS = {*_WORDS, *map(str.lower, _WORDS.values()), "nan", "infinity", "-infinity"}
_LIKE_OTHER_VALUES = re.compile(r'-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z|["\[{]')


@dataclass(frozen=True)
class Labelled:
    #: Its key in the object that holds it. Empty for a list's item, and for the whole value.
    key: str = ""
    label: str = ""
    #: The key as written, if the label does not tell it.
    exact_key: str = ""
    description: str = ""
    #: `object` and `list` have `parts`. `text`, `number`, `word` and `json` have `text`.
    kind: str = "text"
    text: str = ""
    parts: Sequence["Labelled"] = ()


def labelled(value: Any, schema: Any = None) -> Labelled:
    """Labels and descriptions come from the JSON Schema, which may be missing or malformed."""
    return _Labeller(schema).label(value, schema, 0)


def label_for(key: str, schema: Any) -> str:
    """The label of one of a call's arguments, on one line, with its key if the label does not tell it."""
    [one] = labelled({key: None}, schema).parts
    if not (one.label and one.exact_key):
        return one.label or one.exact_key
    # Callers shorten a long line from its end, where the key is.
    return f"{clip(one.label, _MOST_TITLE_BYTES_IN_A_LINE)} ({one.exact_key})"


def on_one_line(value: Any) -> str:
    """A value as `labelled` words it, but with line breaks escaped, and a list or an object as JSON."""
    if isinstance(value, str) and _is_plain(value) and "\n" not in value:
        return value
    written = json.dumps(value, ensure_ascii=False)
    return _WORDS.get(written) or with_escapes(written)


def _is_plain(text: str) -> bool:
    """Whether the text needs no quotes: all of it shows, and it cannot be taken for another value."""
    is_mistakable = text.lower() in _LIKE_WORDS or _LIKE_OTHER_VALUES.match(text)
    shows_whole = text == text.strip() == with_escapes(text) and " \n" not in text
    return bool(text) and shows_whole and not is_mistakable


def _quoted(text: str) -> str:
    # Backslashes are doubled, so that a typed `\t` differs from an escaped tab.
    escaped = with_escapes(text.replace("\\", "\\\\"))
    # A space at the end of a line does not show, and after a backslash it changes what a shell runs.
    return '"' + escaped.replace(" \n", "\\u0020\n") + '"'


def _letters_of(name: str) -> str:
    return "".join(filter(str.isalnum, name[:_MOST_LABEL_BYTES])).casefold()


def _names_for(key: str, title: str) -> tuple[str, str]:
    """Returns a label, and the key as written unless the label tells it."""
    if _SNAKE_CASE.fullmatch(key):
        own = key.replace("_", " ").capitalize()
        # A title is the tool's own word, so it never stands in for the key.
        return (title, key) if title and title.lower() != own.lower() else (own, "")
    if _CAMEL_CASE.fullmatch(key):
        return title or re.sub("([A-Z])", r" \1", key).capitalize(), key
    return title, with_escapes(json.dumps(key, ensure_ascii=False))


class _Labeller:
    def __init__(self, root: Any) -> None:
        self._root, self._rows_left = root, MOST_ROWS

    def label(self, value: Any, schema: Any, depth: int) -> Labelled:
        if isinstance(value, str):
            return Labelled(kind="text", text=value if _is_plain(value) else _quoted(value))
        if not (value and isinstance(value, dict | list)):
            written = json.dumps(value)
            kind = "word" if written in _WORDS else "number"
            return Labelled(kind=kind, text=_WORDS.get(written, written))
        if depth >= MOST_DEPTH or len(value) > self._rows_left:
            text = with_escapes(json.dumps(value, indent=2, ensure_ascii=False))
            return Labelled(kind="json", text=text)
        self._rows_left -= len(value)
        if isinstance(value, list):
            of_items = self._keyword(schema, "items", dict)
            items = [self.label(item, of_items, depth + 1) for item in value]
            return Labelled(kind="list", parts=items)
        known = self._keyword(schema, "properties", dict)
        names = set(map(_letters_of, [*islice(known, MOST_ROWS), *value]))
        fields = [
            self._field(key, item, schema=known.get(key), depth=depth + 1, names=names)
            for key, item in value.items()
        ]
        return Labelled(kind="object", parts=fields)

    def _field(self, key: str, value: Any, *, schema: Any, depth: int, names: set[str]) -> Labelled:
        title = self._prose(schema, "title", _MOST_LABEL_BYTES)
        # `from` under the title "To" would be read as the argument `to`.
        is_anothers = _letters_of(title) in names and _letters_of(title) != _letters_of(key)
        label, exact_key = _names_for(key, "" if is_anothers else title)
        description = self._prose(schema, "description", _MOST_DESCRIPTION_BYTES)
        shown = self.label(value, schema, depth)
        return replace(shown, key=key, label=label, exact_key=exact_key, description=description)

    def _prose(self, schema: Any, keyword: str, most_bytes: int) -> str:
        return with_escapes(" ".join(clip(self._keyword(schema, keyword, str), most_bytes).split()))

    def _keyword(self, schema: Any, keyword: str, kind: type) -> Any:
        """A keyword's value, looked for through local references and "this or null", or else an empty one."""
        for _ in range(_MOST_REFERENCES):
            if not isinstance(schema, dict):
                break
            if isinstance(schema.get(keyword), kind):
                return schema[keyword]
            schema = self._behind(schema)
        return kind()

    def _behind(self, schema: dict[str, Any]) -> Any:
        if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#/"):
            found = self._root
            for name in reference.split("/")[1:MOST_ROWS]:
                found = found.get(name) if isinstance(found, dict) else None
            return found
        choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        others = [one for one in choices[:3] if one != {"type": "null"}] if isinstance(choices, list) else []
        return others[0] if len(others) == 1 else None
