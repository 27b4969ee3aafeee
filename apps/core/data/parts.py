"""Splits a model request into parts: its tools, its instructions and each of its messages.

An agent sends its whole history with every call. A part has a digest that stays the same from turn to turn,
so it can be recognised, stored once, and examined once. What is left of the request is its *envelope*.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.utils.functional import cached_property

from apps.core.data import cache_marks
from apps.core.data.json_writer import compact

Path = tuple[str | int, ...]

#: Each of these fields is one part. They come first, as they do in the model's prompt.
_PREAMBLE = (("tools",), ("system",), ("instructions",))
#: Each item of these is a part. The first has the stored responses that a request refers to.
_HISTORY = (("soit", "earlier"), ("messages",), ("input",))
#: These fields of the envelope change how much of the parts a provider puts into the prompt.
_SHAPING = ("context_management", "truncation", "thinking", "reasoning", "tool_choice")
#: A longer list is one part.
MAX_MESSAGES = 5000
#: Work on a request within these limits takes a few milliseconds at most.
QUICK_BYTES, QUICK_VALUES, _QUICK_PARTS = 512 * 1024, 10_000, 500


@dataclass(slots=True)
class Part:
    path: Path
    #: As it came.
    value: Any
    #: Its JSON without what clients move from turn to turn, and the changes that put that back.
    data: bytes
    changes: cache_marks.Changes
    digest: bytes
    #: The start of its digest.
    number: int
    #: What this process has learned about an equal part. It may be forgotten, and must never hold content.
    notes: dict[Any, Any]

    @property
    def message(self) -> Any:
        """A message as an object, though the request may have given it as plain text."""
        return cache_marks.as_message(self.value)


class Parts(Sequence[Part]):
    """`key` makes the digests, so that they match only those of other requests with the same key."""

    def __init__(self, request: dict[str, Any], key: bytes) -> None:
        self.request, self.key = request, key
        self._parts = [self._part(path, value) for path, value in _fields(request, _PREAMBLE)]
        #: The index of the first message.
        self.start = len(self._parts)
        for path, value in _fields(request, _HISTORY):
            if isinstance(value, list) and len(value) <= MAX_MESSAGES:
                self._parts += [self._part((*path, index), item) for index, item in enumerate(value)]
            else:
                self._parts.append(self._part(path, value))

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    def __iter__(self) -> Iterator[Part]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    @cached_property
    def layout(self) -> list[tuple[Path, int | None]]:
        """The fields that hold parts, each with its number of them, or with None if it is one itself."""
        counts: dict[Path, int | None] = {}
        for part in self._parts:
            if isinstance(index := part.path[-1], int):
                counts[part.path[:-1]] = index + 1
            else:
                counts[part.path] = None
        return list(counts.items())

    @cached_property
    def envelope(self) -> dict[str, Any]:
        """The request, with None in each field that holds parts."""
        envelope = self.request
        for path, _ in self.layout:
            envelope = _with(envelope, path, None)
        return envelope

    @cached_property
    def envelope_data(self) -> bytes:
        return compact(self.envelope)

    @cached_property
    def size(self) -> int:
        """About the length of the request's JSON."""
        return len(self.envelope_data) + sum([len(part.data) + 1 for part in self._parts])

    @cached_property
    def is_quick(self) -> bool:
        """Whether it is small enough to be worked on in the event loop."""
        if self.size > QUICK_BYTES or len(self._parts) > _QUICK_PARTS:
            return False
        for part in self._parts:
            if "values" not in part.notes:
                part.notes["values"] = part.data.count(b",")
        values = self.envelope_data.count(b",") + sum(part.notes["values"] for part in self._parts)
        return bool(values <= QUICK_VALUES)

    @cached_property
    def chain(self) -> list[int]:
        """At each index, a digest of that many parts. A request's last is in the chains of later turns."""
        links = [hashlib.sha256(self.key).digest()]
        for part in self._parts:
            field = "input" if part.path[0] == "soit" else str(part.path[0])
            links.append(_hash(links[-1] + part.digest + field.encode()))
        return list(map(as_number, links))

    @cached_property
    def settings_digest(self) -> int:
        """Equal parts come to equally many tokens only in requests that have the same of this."""
        mark = self.request.get("soit", {})
        settings = [mark.get("protocol"), mark.get("headers"), *map(self.request.get, _SHAPING)]
        # It picks the provider's model, for a model that passes names through.
        settings += [mark["matched"]] if "matched" in mark else []
        return as_number(digest_of(self.key, compact(settings)))

    def _part(self, path: Path, value: Any) -> Part:
        plain, changes = cache_marks.remove(value, is_a_message=path[:1] not in _PREAMBLE)
        digest = digest_of(self.key, data := compact(plain))
        notes = _notes_on(_hash(digest + compact(changes)) if changes else digest)
        return Part(path, value, data, changes, digest, as_number(digest), notes)


def digest_of(key: bytes, data: bytes) -> bytes:
    hasher = hashlib.sha256(key)
    hasher.update(data)
    return hasher.digest()


def as_number(digest: bytes) -> int:
    """The start of a digest, as a database's 64-bit integer."""
    return int.from_bytes(digest[:8], signed=True)


def joined(envelope: Any, layout: Iterable[Sequence[Any]], values: Iterable[Any]) -> dict[str, Any]:
    """Puts a request together again from `Parts.envelope`, `Parts.layout` and the parts' values."""
    rest = iter(values)
    for path, count in layout:
        envelope = _with(envelope, path, next(rest) if count is None else [next(rest) for _ in range(count)])
    return dict(envelope)


def _fields(request: dict[str, Any], paths: Iterable[Path]) -> Iterator[tuple[Path, Any]]:
    for path in paths:
        value: Any = request
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if value and isinstance(value, str | list):
            yield path, value


def _with(holder: dict[str, Any], path: Sequence[Any], value: Any) -> dict[str, Any]:
    name, *rest = path
    return {**holder, name: _with(holder[name], rest, value) if rest else value}


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@lru_cache(maxsize=30_000)
def _notes_on(digest: bytes) -> dict[Any, Any]:
    return {}
