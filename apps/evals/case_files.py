"""Reads cases from CSV and JSON Lines, as spreadsheets and editors save them. No I/O."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from io import StringIO
from typing import Any

from apps.core.data.decoding import decode
from apps.core.data.documents import read_json, read_loosely
from apps.core.errors import Invalid

COLUMNS = [
    "name",
    "description",
    "input",
    "earlier",
    "expect",
    "contains",
    "rubric",
    "recorded",
    "may_fail",
    "source_run_id",
]

_LISTS = ("expect", "contains")
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_NUMBERED = re.compile(r"(expect|contains)[ _.-]?\d+")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d{1,2}")
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_FENCED = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_JSON_LINES = re.compile(r"\s*+(?:(?:#|//).*+\s*+)*+\{")
_ROWS_ABOVE_THE_HEADER = 10

#: Pairs of a position in the file, such as `row 3`, and its case, or an `Invalid` if that is unreadable.
Entries = Iterator[tuple[str, Any]]

csv.field_size_limit(2**31 - 1)


def read(data: bytes, schema: Mapping[str, Any] | None, warnings: list[str]) -> Entries:
    """Parses a file into cases. `schema` is the workflow's input schema, or None for an agent."""
    text = re.sub("\r\n?", "\n", _text_in(data, warnings)).rstrip("\x00\x1a")
    text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
    if text.lstrip().startswith("["):
        return ((f"entry {number}", item) for number, item in enumerate(read_json(text), 1))
    return _lines(text) if _JSON_LINES.match(text) else _rows(text, schema, warnings)


def _text_in(data: bytes, warnings: list[str]) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Invalid({"file": "This is a workbook. Save its sheet as CSV, and import that."})
    problem = "This is neither CSV nor JSON Lines."
    with suppress(Invalid):
        if "\x00" not in (text := decode(data, warnings)).rstrip("\x00"):
            return text
        if text.count("\x00") == 1:
            line = text.count("\n", 0, text.index("\x00")) + 1
            problem = f"Line {line} has a NUL character, which CSV and JSON Lines do not. Remove it."
    raise Invalid({"file": problem})


def _lines(text: str) -> Entries:
    for number, line in enumerate(text.split("\n"), 1):
        # Files that were joined have a byte order mark in the middle.
        line = line.strip().lstrip("\ufeff").removesuffix(",")
        if line and not line.startswith(("#", "//")):
            try:
                yield f"line {number}", read_json(line, unique_keys=True)
            except Invalid as error:
                yield f"line {number}", Invalid({"": error.message.replace(" line 1,", "")})


def _rows(text: str, schema: Mapping[str, Any] | None, warnings: list[str]) -> Entries:
    hint = _EXCELS_HINT.match(text)
    text = text[hint.end() if hint else 0 :]
    delimiter, start = _find_header(text, hint[1] if hint else ",;\t|")
    header, number = [], 0
    try:
        for number, cells in enumerate(_reader(text, delimiter, strict=True), 1):
            if number == start:
                header = _checked_header(cells, number, warnings)
            elif number > start and any(map(str.strip, cells)) and list(map(_column, cells)) != header:
                try:
                    yield f"row {number}", _case_in(header, cells, schema, delimiter)
                except Invalid as error:
                    yield f"row {number}", error
    except csv.Error:
        message = 'A quote is out of place. Put the whole cell in quotes, and write each " inside it as "".'
        yield f"row {number + 1}", Invalid({"": message})


def _reader(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(text: str, delimiters: str) -> tuple[str, int]:
    """Returns the delimiter and number of the first row with an input column. A title may precede it."""
    found = [
        (number, -len(cells), delimiter)
        for delimiter in delimiters
        for number, cells in zip(range(1, _ROWS_ABOVE_THE_HEADER + 2), _reader(text, delimiter), strict=False)
        if any(re.fullmatch(r"input(\.[^,;\t|]+)?", _column(cell)) for cell in cells)
    ]
    if not found:
        message = "No header has an input column. Begin with a row such as: name,input,expect"
        raise Invalid({"row 1": message})
    number, _, delimiter = min(found)
    return delimiter, number


def _column(cell: str) -> str:
    name, dot, field = cell.replace("\ufeff", "").strip().partition(".")
    if name.lower() == "input":
        return f"input{dot}{field}"
    name = f"{name}{dot}{field}".lower()
    return numbered[1] if (numbered := _NUMBERED.fullmatch(name)) else name


def _checked_header(cells: Sequence[str], number: int, warnings: list[str]) -> list[str]:
    header = list(map(_column, cells))
    fields = [name for name in header if name.startswith("input.")]
    unknown = [name[:100] for name in header if name and name not in (*COLUMNS, *fields)]
    problems = [
        f"The column {name!r} appears twice. Keep one."
        for name in header
        if header.count(name) > 1 and name in (*COLUMNS, *fields) and name not in _LISTS
    ]
    # Ignoring a misspelt expectation column would let its cases pass unchecked.
    for name in unknown:
        for meant in get_close_matches(name, COLUMNS, n=1, cutoff=0.6):
            hint = "Name it expect for CEL, or contains for text." if meant == "expect" else ""
            problems.append(f"There is no column {name!r}. {hint or f'Did you mean {meant!r}?'}")
    if unknown and not {*header} & {*_LISTS, "rubric"}:
        problems.append("No column says what is expected. Name one contains, expect or rubric.")
    if fields and "input" in header:
        problems.append("Give input, or a column for each of its fields, and not both.")
    if problems:
        raise Invalid({f"row {number}": problems[0]})
    warnings += [f"The column {name!r} was left out, since a case has no such field." for name in unknown]
    return header


def _case_in(
    header: Sequence[str], cells: Sequence[str], schema: Mapping[str, Any] | None, delimiter: str
) -> dict[str, Any]:
    case: dict[str, Any] = {}
    lists: dict[str, list[str]] = {name: [] for name in _LISTS}
    for place, text in enumerate(map(str.strip, cells)):
        name = header[place] if place < len(header) else ""
        if not text:
            continue
        if not name:
            message = f"Cell {place + 1} is under no column. If a cell holds the separator, put it in quotes."
            raise Invalid({"": message})
        try:
            if name in _LISTS:
                lists[name] += filter(None, map(str.strip, text.split("\n")))
            elif name.startswith("input."):
                field, kinds = _field_in(schema, name.removeprefix("input."))
                case.setdefault("input", {})[field] = _typed(text, kinds, delimiter)
            elif name == "may_fail":
                case[name] = text.replace(",", " ").split()
            elif name in COLUMNS:
                is_json = name in ("recorded", "earlier") or (name == "input" and schema is not None)
                case[name] = read_json(text) if is_json else text
        except Invalid as error:
            raise error.under(name) from None
    contained = [f"output.contains({json.dumps(text, ensure_ascii=False)})" for text in lists["contains"]]
    return {**case, "expect": expect} if (expect := [*lists["expect"], *contained]) else case


def _field_in(schema: Mapping[str, Any] | None, given: str) -> tuple[str, list[Any]]:
    """Returns an input field's name as the schema spells it, and its declared types."""
    properties = (schema or {}).get("properties", {})
    alike = (name for name in properties if name.lower() == given.lower())
    rule = properties.get(field := given if given in properties else next(alike, given))
    declared = rule.get("type") if isinstance(rule, dict) else None
    return field, declared if isinstance(declared, list) else [declared]


def _typed(text: str, kinds: Sequence[Any], delimiter: str) -> Any:
    if "string" in kinds:
        return text
    if delimiter == ";" and _THOUSANDS_POINT.fullmatch(text):
        raise Invalid({"": f"{text} could mean two numbers. Write it with no separator of thousands."})
    if "number" in kinds and _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    value = text.lower() == "true" if text.lower() in ("true", "false") else read_loosely(text)
    if isinstance(value, str) and any(kind in kinds for kind in ("number", "integer")):
        message = f"{text[:50]!r} is not a plain number. Write it with no unit or separator of thousands."
        raise Invalid({"": message})
    return value
