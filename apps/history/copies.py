"""Tells a value that the user gave from one that their client copied from a model or a tool. No I/O.

A client sends a summary, or a task for another agent, as if the user had written it. So the words around the
value are compared with those around it in the earlier text. A user who confirms a value often repeats a few
of them, but seldom a whole line.
"""

import re
from collections.abc import Sequence
from enum import Enum
from itertools import takewhile
from typing import NamedTuple

from apps.core.data.text import UNSPACED

#: So many shared words make a copy, even if the rest of the line differs.
LONG_RUN = 8
#: How far from the value those words are looked for.
_REACH = 200
# Thai, Japanese and Chinese have no spaces, so two characters count as a word.
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W{UNSPACED}]+(?:[.@][^\W{UNSPACED}]+)*")
#: A client takes a summary out of its tags.
_TAG = re.compile(r"</?[\w-]+>")


class Suspicion(Enum):
    """How many words a text must share with an earlier one to be a copy, if it has that one's whole line.

    The first number applies if the line is a line of its own here too.
    """

    #: Instructions and first messages, which a program often puts together.
    OPENING = 0, 1
    #: A run's input, or an opening that is compared with another conversation.
    INPUT = 1, 3
    REPLY = 3, 3


class Side(NamedTuple):
    """The words on one side of a value, the nearest first."""

    words: Sequence[str]
    #: How many of them are on the value's line.
    on_line: int


def sides_of(text: str, start: int, end: int) -> tuple[Side, Side]:
    before = _TAG.sub("\n", text[max(start - _REACH, 0) : start])[::-1]
    after = _TAG.sub("\n", text[end : end + _REACH])
    return _side(before), _side(after)


def _side(text: str) -> Side:
    return Side(_WORD.findall(text), len(_WORD.findall(text.partition("\n")[0])))


def is_copy(said: Sequence[Side], earlier: Sequence[Side], suspicion: Suspicion) -> bool:
    """Takes the `sides_of` one value in two texts."""
    shared = [_shared(one.words, other.words) for one, other in zip(said, earlier, strict=True)]
    if any(count < side.on_line for count, side in zip(shared, earlier, strict=True)):
        return sum(shared) >= LONG_RUN
    as_its_own_line, within_a_line = suspicion.value
    is_its_own_line = [side.on_line for side in said] == [side.on_line for side in earlier]
    return sum(shared) >= (as_its_own_line if is_its_own_line else within_a_line)


def _shared(words: Sequence[str], others: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(words, others, strict=False))))
