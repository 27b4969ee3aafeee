"""Texts that were said in a conversation, and finding a value in them as whole tokens. No I/O."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from apps.core.data.documents import read_loosely
from apps.core.data.redaction import is_sensitive, redact
from apps.core.data.text import ELLIPSIS, HANGUL, UNSPACED, clip, storable
from apps.history.copies import Suspicion
from apps.policy.past import Provenance

# An address, a host or a decimal is one token, so its punctuation joins what is on both sides.
_TOKEN_GOES_BACK = re.compile(rf"[^\W{UNSPACED}][.@+'-]?\Z")
_TOKEN_GOES_ON = re.compile(rf"[.@+-]?[^\W{UNSPACED}{HANGUL}]|(?<=[{HANGUL}])\w")
#: Such as 1,500 and 12,50, but not the cells of a CSV file's row.
_NUMBER_WITH_COMMAS = re.compile(
    r"(?<!\w)(?<!\w,)(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d[\d.]*,\d\d?)(?!,?\w)", re.ASCII
)
_LONGEST_NUMBER = 30
#: In JSON, the n of \n would pass for the start of a word, and [1,200] for one number.
_MISLEADING_IN_JSON = re.compile(r"\\|\d,\d")
_AROUND = 100


@dataclass(slots=True)
class Passage:
    text: str
    origin: Provenance
    at: datetime
    run_id: str
    #: The ref of the tool that returned it, or else what it is, such as "the instructions".
    source: str
    #: If it arrives as the user's, how readily it is taken for a copy of earlier text.
    suspicion: Suspicion = Suspicion.REPLY
    #: For the opening of a conversation with no name, the answers elsewhere that it may have copied.
    earlier_answers: Sequence["Passage"] = ()
    #: It is from a model request that offered no tools, or is the answer to one.
    is_toolless: bool = False
    #: For a result in a client's request. Its tool's present settings say whether it is trusted.
    client_tool: str | None = None
    #: If a model wrote it in another conversation, the id of the step there.
    written_in: str = ""
    folded: str = field(init=False)

    def __post_init__(self) -> None:
        self.text = tidy(self.text)
        self.folded = self.text.lower()


def tidy(text: str) -> str:
    """Leaves one space between words, and no empty line."""
    return "\n".join(filter(None, (" ".join(line.split()) for line in storable(text).splitlines())))


def places_of(needle: str, text: str) -> Iterator[tuple[int, bool]]:
    """Yields each index of `needle` in `text`, with whether it is made of whole tokens there."""
    at = text.find(needle)
    while at != -1:
        yield at, _is_whole(text, at, at + len(needle))
        at = text.find(needle, at + 1)


def _is_whole(text: str, start: int, end: int) -> bool:
    if _TOKEN_GOES_BACK.search(text, max(start - 2, 0), start) or _TOKEN_GOES_ON.match(text, end):
        return False
    if "," not in (text[start - 1 : start], text[end : end + 1]):
        return True
    numbers = _NUMBER_WITH_COMMAS.finditer(text, max(start - _LONGEST_NUMBER, 0), end + _LONGEST_NUMBER)
    return not any(one.start() < edge < one.end() for one in numbers for edge in (start, end))


def spellings_of(value: Any) -> list[str]:
    """The ways in which a text may have a value that is not a list or an object, in lower case."""
    if type(value) in (int, float):
        number = Decimal(repr(value))
        forms = [f"{number.normalize():f}"] if isinstance(value, float) else [str(value)]
        forms += [text for places in (0, 1, 2) if Decimal(text := f"{number:.{places}f}") == number]
        with_a_comma = [form.replace(".", ",") for form in forms if form[-3:-2] == "."]
        return list(dict.fromkeys([*forms, *(f"{Decimal(form):,f}" for form in forms), *with_a_comma]))
    return [] if value is None else list(filter(None, [tidy(str(value)).lower()]))


def leaves_of(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the values in a JSON value that are not lists or objects, each after its path."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves_of(item, f"{path}.{name}" if path else str(name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves_of(item, f"{path}[{index}]")
    else:
        yield path, value


def excerpt_of(passage: Passage, value: Any) -> tuple[str, str, str] | None:
    """The value as the passage has it, between the text before and after. None if it is hidden there."""
    text = redact(passage.text)
    # A few letters grow in lower case, and then the places are not the same in both.
    text = text if len(folded := text.lower()) == len(text) else folded
    for needle in spellings_of(value):
        for start in (at for at, is_whole in places_of(needle, folded) if is_whole):
            end = start + len(needle)
            before = (ELLIPSIS if start > _AROUND else "") + text[max(start - _AROUND, 0) : start]
            after = text[end : end + _AROUND] + (ELLIPSIS if end + _AROUND < len(text) else "")
            return before, clip(text[start:end], 4 * _AROUND), after
    return None


def text_of_arguments(arguments: Any) -> str:
    """Only the values. Each has lines of its own, so that it is recognised if it is passed on."""
    if isinstance(arguments, dict):
        lines = (_to_hide(*pair) or text_of_arguments(pair[1]) for pair in arguments.items())
        return "\n".join(lines)
    if isinstance(arguments, list):
        return "\n".join(map(text_of_arguments, arguments))
    return "" if arguments is None else str(arguments)


def text_of_keys(value: Any) -> str:
    """What `text_of_arguments` leaves out. A key may be an id or an address too."""
    if isinstance(value, dict):
        return "\n".join(f"{name} {text_of_keys(item)}" for name, item in value.items())
    return "\n".join(map(text_of_keys, value)) if isinstance(value, list) else ""


def _to_hide(name: str, value: Any) -> str:
    """Writes a field with a sensitive name in a form that `redact` knows. Returns "" for any other."""
    if not is_sensitive(name):
        return ""
    words = " ".join(str(leaf) for _, leaf in leaves_of(value)).replace('"', " ").replace("\\", " ")
    return '"secret": "' + " ".join(words.split()) + '"'


def text_of_result(result: Any) -> str:
    """The keys too, since some results have ids there."""
    if isinstance(result, str):
        is_to_parse = result.lstrip().startswith(("{", "[", '"')) and _MISLEADING_IN_JSON.search(result)
        parsed = read_loosely(result) if is_to_parse else result
        return parsed if isinstance(parsed, str) else text_of_result(parsed)
    if isinstance(result, dict):
        return "\n".join(
            _to_hide(name, item) or f"{name}: {text_of_result(item)}" for name, item in result.items()
        )
    if isinstance(result, list):
        return "\n".join(map(text_of_result, result))
    return "" if result is None else str(result)
