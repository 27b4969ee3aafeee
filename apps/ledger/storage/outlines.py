"""Stores a turn's request as an *outline*: its envelope, and the digests of its conversation's parts.

The outline is the run's `Content`. It has a digest of all its parts, so the run's own digest covers them too.
"""

import hashlib
import json
import struct
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import BigIntegerField, Value
from django.db.models.functions import Cast, Length

from apps.core.crypto import packing
from apps.core.data import cache_marks, parts
from apps.core.data.json_writer import compact
from apps.core.data.parts import Parts
from apps.core.db import statements
from apps.core.db.statements import CompiledQuery
from apps.ledger.models import Part
from apps.ledger.turns import Turn

#: A query takes only so many parameters.
_AT_ONCE = 5000
#: A turn usually adds an answer and a message. So many parts are read ahead, if each is at most so large.
_PARTS_AHEAD, _MOST_BYTES_AHEAD = 2, 64 * 1024

#: By conversation and digest, some parts' rows: each one's id, its first run's id and its ciphertext.
ReadAhead = Mapping[tuple[str, int], list[Any]]

_PART_IF_SMALL = CompiledQuery(
    lambda conversation, digest, most: (
        Part.objects.filter(conversation_id=conversation, digest=Cast(Value(digest), BigIntegerField()))
        .alias(size=Length("ciphertext"))
        .filter(size__lte=Cast(Value(most), BigIntegerField()))
        .values_list("id", "first_run_id", "ciphertext")
    ),
    3,
)


def outline_of(request: Parts) -> bytes:
    return compact(
        {
            "envelope": request.envelope,
            "layout": request.layout,
            "parts": b64encode(b"".join(part.digest[:8] for part in request)).decode(),
            "changes": [[index, part.changes] for index, part in enumerate(request) if part.changes],
            "key": b64encode(request.key).decode(),
            "check": _check(part.digest for part in request),
        }
    )


def row_for(part: parts.Part, turn: Turn, run_id: str) -> Part:
    row = Part(
        conversation_id=turn.conversation.id,
        digest=part.number,
        first_run_id=turn.authors.get(part.number, run_id),
        is_borrowed=turn.is_a_fork and part.number in turn.authors,
    )
    row.ciphertext = packing.pack(part.data, owner=row.id)
    return row


def numbers_in(outline: dict[str, Any]) -> list[int]:
    """The `Part.digest` of each of its parts, in order."""
    return [number for (number,) in struct.iter_unpack(">q", b64decode(outline["parts"]))]


def fields_in(outline: dict[str, Any]) -> list[str]:
    """The field of the request that each of its parts is from, in order."""
    return [path[-1] for path, count in outline["layout"] for _ in range(1 if count is None else count)]


def parts_by_number(conversation_id: str, numbers: Iterable[int]) -> dict[int, Any]:
    """The parts without their cache marks, leaving out any that are gone."""
    return {number: json.loads(text) for number, text in _stored(conversation_id, list(numbers)).items()}


def parts_at(wanted: Sequence[tuple[str, dict[str, Any], Iterable[int]]]) -> list[dict[int, Any]]:
    """Reads some parts of several requests, with one query for each conversation.

    Takes each request's conversation, its outline and the indexes of the parts. Returns each request's parts
    by index, without their cache marks, and leaving out any that are gone.
    """
    numbered = []
    by_conversation: dict[str, set[int]] = defaultdict(set)
    for conversation_id, outline, indexes in wanted:
        numbers = numbers_in(outline)
        numbered.append((conversation_id, chosen := {index: numbers[index] for index in indexes}))
        by_conversation[conversation_id].update(chosen.values())
    stored = {one: parts_by_number(one, numbers) for one, numbers in by_conversation.items()}
    return [
        {index: stored[one][number] for index, number in chosen.items() if number in stored[one]}
        for one, chosen in numbered
    ]


def read_ahead(turns: Iterable[tuple[str, dict[str, Any]]], most_bytes: int) -> ReadAhead:
    """Reads the turns' last parts in one round trip. Each turn is a conversation's id and an outline."""
    found: dict[tuple[str, int], list[Any]] = {
        (conversation_id, number): []
        for conversation_id, outline in turns
        for number in numbers_in(outline)[-_PARTS_AHEAD:]
    }
    most = str(min(most_bytes, _MOST_BYTES_AHEAD))
    if found:
        statements.run(
            [
                _PART_IF_SMALL.statement([one, str(number), most], rows.extend)
                for (one, number), rows in found.items()
            ]
        )
    return found


def messages_backwards(
    outline: dict[str, Any], conversation_id: str, *, most_bytes: int, ahead: ReadAhead
) -> Iterator[tuple[Any, str]]:
    """Yields the request's messages, the last first, each with the id of the run that first had it.

    It reads one at a time, and stops at one that is gone or would take it over `most_bytes`.
    """
    for number, field in reversed([*zip(numbers_in(outline), fields_in(outline), strict=True)]):
        if field not in ("messages", "input"):
            return
        found = ahead.get((conversation_id, number))
        if not (found := found or _PART_IF_SMALL.all(conversation_id, str(number), str(most_bytes))):
            return
        [(row_id, first_run_id, ciphertext)] = found
        data = packing.unpack(ciphertext, owner=row_id)
        if (most_bytes := most_bytes - len(data)) < 0:
            return
        yield json.loads(data), first_run_id


def _stored(conversation_id: str, numbers: list[int]) -> dict[int, bytes]:
    found = {}
    for start in range(0, len(numbers), _AT_ONCE):
        rows = Part.objects.filter(conversation=conversation_id, digest__in=numbers[start : start + _AT_ONCE])
        for row_id, number, ciphertext in rows.values_list("id", "digest", "ciphertext"):
            found[number] = packing.unpack(ciphertext, owner=row_id)
    return found


def request_from(outline: dict[str, Any], conversation_id: str) -> dict[str, Any] | None:
    """The request exactly as it came, or None if any of its parts is gone or was changed."""
    found = _stored(conversation_id, numbers := numbers_in(outline))
    texts, key = [found.get(number, b"") for number in numbers], b64decode(outline["key"])
    if _check(parts.digest_of(key, text) for text in texts) != outline["check"]:
        return None
    changes = dict(outline["changes"])
    values = (
        cache_marks.restore(json.loads(text), changes.get(index, [])) for index, text in enumerate(texts)
    )
    return parts.joined(outline["envelope"], outline["layout"], values)


def _check(digests: Iterable[bytes]) -> str:
    return b64encode(hashlib.sha256(b"".join(digests)).digest()).decode()
