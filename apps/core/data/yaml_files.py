"""Reads and writes the YAML or JSON of a manifest, a plugin or an API's description.

Scalars follow YAML 1.2. PyYAML's own rules would read `no` as false, `1:30` as 90 and `010` as 8.
"""

import math
import re
from typing import Any

import yaml

from apps.core.data.decoding import decode
from apps.core.data.documents import check_nesting, read_json, require_few_values, too_deep
from apps.core.errors import Invalid
from apps.core.limits import MAX_BODY_BYTES, MAX_NESTING, MAX_YAML_VALUES

_NULL = re.compile(r"~|null|Null|NULL|")
_BOOLEAN = re.compile(r"true|True|TRUE|false|False|FALSE")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRING_TAG = "tag:yaml.org,2002:str"
_MERGE = "<<"
_HINTS = {
    "```": "Remove the Markdown fence.",
    "\t": "Indent with spaces, not tabs.",
    "\u00a0": "Replace the no-break space here, or on the line before, with a plain one.",
}


def read(data: bytes) -> Any:
    text = decode(data)
    if text.lstrip().startswith("{"):
        require_few_values(text)
        try:
            return read_json(text, unique_keys=True)
        except Invalid as not_json:
            # YAML's flow style starts the same way.
            try:
                return _read_yaml(text)
            except Invalid:
                raise not_json from None
    return _read_yaml(text)


def write(manifest: dict[str, Any]) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def _read_yaml(text: str) -> Any:
    try:
        documents = _Builder(text).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        nearby = "".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1] if mark else [])
        hint = next((f" {hint}" for sign, hint in _HINTS.items() if sign in nearby), "")
        if text.lstrip().startswith(("//", "/*")):
            hint = " Remove the comment at the top: JSON has none, and YAML's start with #."
        raise _problem(mark, f"not valid YAML: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise Invalid({"": f"Line {number} has a control character. Remove it."}) from None
    if len(documents) > 1:
        raise Invalid(
            {"": "The file holds several YAML documents. Join them into one, or apply each by itself."}
        )
    check_nesting(documents[0] if documents else None)
    return documents[0] if documents else None


class _Builder:
    """Builds values from the parser's events, so that depth and aliases are bounded as they arrive."""

    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        #: Each anchor's value, with the values and the characters that it stands for.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._characters = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        return [document for event in starts if (document := self._value(event, 0)) is not None]

    def _value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        if depth > MAX_NESTING:
            raise too_deep()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _problem(
                    event.start_mark, "a value that starts with * must be in quotes, unless it is an alias."
                )
            value, values, characters = self._anchors[event.anchor]
            self._count(values, characters)
            return value
        if event.tag not in (None, "!", _STRING_TAG):
            raise _problem(event.start_mark, "YAML tags are not read. Put the value in quotes.")
        before = self._values, self._characters
        self._count(1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if is_key or event.style or event.tag else _plain(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before[0], self._characters - before[1]
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            key, value = (
                self._value(event, depth + 1, is_key=True),
                self._value(next(self._events), depth + 1),
            )
            if not isinstance(key, str):
                raise _problem(
                    event.start_mark, "a value that starts with {{ must be in quotes, and a key must be text."
                )
            if key in own:
                raise _problem(event.start_mark, f"{key[:100]!r} appears twice in one mapping. Keep one.")
            if key != _MERGE or getattr(event, "style", None):
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _problem(event.start_mark, "<< merges only mappings.")
                merged = {**source, **merged}
        return {**merged, **own}

    def _until(self, end: type[yaml.Event]) -> Any:
        while not isinstance(event := next(self._events), end):
            yield event

    def _count(self, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_YAML_VALUES or self._characters > MAX_BODY_BYTES:
            raise Invalid(
                {"": f"With aliases written out, this is over {MAX_YAML_VALUES} values or 8 MiB. Split it."}
            )


def _plain(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if _NULL.fullmatch(text):
        return None
    if _BOOLEAN.fullmatch(text):
        return text.lower() == "true"
    if _INTEGER.fullmatch(text):
        # A name such as 007 keeps its zeros. Numeric fields read digits from text as well.
        return int(text) if str(int(text)) == text.removeprefix("+") else text
    return number if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)) else text


def _problem(mark: Any, message: str) -> Invalid:
    return Invalid({"": f"Line {mark.line + 1}, column {mark.column + 1}: {message}" if mark else message})


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # PyYAML quotes what YAML 1.1 would misread. This adds what only YAML 1.2 would.
    needs_escapes = _FLOAT.fullmatch(text) or re.search("[\x85\u2028\u2029]", text)
    return dumper.represent_scalar(_STRING_TAG, text, '"' if needs_escapes else "|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)
