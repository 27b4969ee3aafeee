"""Texts that were said in a conversation, and finding a value in them as whole tokens. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from apps.core.data.documents import read_loosely
from apps.core.data.redaction import is_sensitive, redact
from apps.core.data.text import ELLIPSIS, clip, storable
from apps.policy.past import Provenance

#: Letters and digits, but for those of Thai, Japanese and Chinese, which have no spaces between words.
_WORD = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
# An address, a host or a decimal is one token, so its punctuation joins what is on both sides.
_TOKEN_GOES_BACK = re.compile(rf"{_WORD}[.@+'-]?\Z")
_TOKEN_GOES_ON = re.compile(rf"[.@+-]?{_WORD}")
_AROUND = 100


@dataclass(slots=True)
class Passage:
    text: str
    origin: Provenance
    at: datetime
    run_id: str
    #: The ref of the tool that returned it, or else what it is, such as "the instructions".
    source: str
    #: It opens a request or a run, so a program may have put it together from earlier text.
    is_opening: bool = False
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
        is_cut = _TOKEN_GOES_BACK.search(text, max(at - 2, 0), at) or _TOKEN_GOES_ON.match(
            text, at + len(needle)
        )
        yield at, not is_cut
        at = text.find(needle, at + 1)


def spellings_of(value: Any) -> list[str]:
    """The ways in which a text may have a value that is not a list or an object, in lower case."""
    if type(value) in (int, float):
        number = Decimal(repr(value))
        forms = [f"{number.normalize():f}"] if isinstance(value, float) else [str(value)]
        forms += [text for places in (0, 1, 2) if Decimal(text := f"{number:.{places}f}") == number]
        return list(dict.fromkeys([*forms, *(f"{Decimal(form):,f}" for form in forms)]))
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


def _to_hide(name: str, value: Any) -> str:
    """Writes a field with a sensitive name in a form that `redact` knows. Returns "" for any other."""
    if not is_sensitive(name):
        return ""
    words = " ".join(str(leaf) for _, leaf in leaves_of(value)).replace('"', " ").replace("\\", " ")
    return '"secret": "' + " ".join(words.split()) + '"'


def text_of_result(result: Any) -> str:
    """The keys too, since some results have ids there."""
    if isinstance(result, str):
        # In JSON, the n of \n would pass for the start of the next word.
        has_escapes = result.lstrip().startswith(("{", "[", '"')) and "\\" in result
        parsed = read_loosely(result) if has_escapes else result
        return parsed if isinstance(parsed, str) else text_of_result(parsed)
    if isinstance(result, dict):
        return "\n".join(
            _to_hide(name, item) or f"{name}: {text_of_result(item)}" for name, item in result.items()
        )
    if isinstance(result, list):
        return "\n".join(map(text_of_result, result))
    return "" if result is None else str(result)
