"""Keeps a caller to the ids that its own calls made.

A provider sees one account behind a key, whoever calls, and fills in what any of its ids stands for. So SOIT
records the ids in each answer. Any other id is refused or removed: not knowing it proves nothing, since
another workspace or a stream that was cut may have made it.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from apps.core.data.text import storable
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import not_found
from apps.core.http.precedence import giving_way
from apps.core.loop import in_turn
from apps.gateway.models import StoredName
from apps.llm import provider_state
from apps.llm.protocols.responses_translated import is_translated_reasoning
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.tenancy.actors import Actor

#: Fields that ask why the prompt's cache was missed. Each names an earlier answer, and is only a hint.
_CACHE_HINTS = {"diagnostics": "previous_message_id", "prompt_cache_options": "comparison_response_id"}
#: Fields of an item that name something else at the provider.
_POINTERS = {"approval_request_id": "item", "container_id": "container"}
#: An item with nothing but these has left its content with the provider.
_LABELS = frozenset({"id", "type", "status", "role", "phase", "name", "call_id", "summary"})
_NAMES_IN_A_QUERY, _MOST_NAMES_ON_THE_LOOP, _MOST_PARAMETERS = 32, 512, 10_000
_OWN = CompiledQuery(
    lambda principal_id, key_line, *names: (
        _made_by(principal_id, key_line).filter(name__in=names).values_list("name").distinct()
    ),
    2 + _NAMES_IN_A_QUERY,
)


@dataclass(frozen=True)
class Mention:
    """A field of a request that holds an id."""

    holder: Object
    field: str
    kind: str
    #: If the request makes sense without it, its name in `X-Soit-Ignored`.
    removable_as: str = ""

    @property
    def name(self) -> str:
        return as_name(self.holder[self.field])


def mentions_in(request: Object) -> list[Mention]:
    found = [mention for item in giving_way(objects_of(request.get("input"))) for mention in _in_item(item)]
    for message in objects_of(request.get("messages")):
        for audio in _fields(message, "audio"):
            found += (Mention(message[audio], field, "audio") for field in _fields(message[audio], "id"))
    for name, hint in _CACHE_HINTS.items():
        for given in _fields(request, name):
            fields = _fields(request[given], hint)
            found += (Mention(request[given], field, "response", f"{name}.{hint}") for field in fields)
    return found


async def keep_to_own(actor: Actor, request: Object, *, is_quick: bool) -> set[str]:
    """Removes the ids that are not the caller's, and returns their fields' names. Raises if one is needed."""
    if not is_quick:
        return await in_turn(_keep_many_to_own, actor, request)
    if len(mentions := mentions_in(request)) > _MOST_NAMES_ON_THE_LOOP:
        return await in_turn(_keep_many_to_own, actor, request)
    names = sorted({mention.name for mention in mentions})
    return _remove_others(mentions, await _own_among(actor, names)) if names else set()


def _keep_many_to_own(actor: Actor, request: Object) -> set[str]:
    mentions = mentions_in(request)
    names, own = list({mention.name for mention in mentions}), set[str]()
    for start in range(0, len(names), _MOST_PARAMETERS):
        found = made_by(actor).filter(name__in=names[start : start + _MOST_PARAMETERS])
        own.update(found.values_list("name", flat=True))
    return _remove_others(mentions, own)


def _remove_others(mentions: list[Mention], own: set[str]) -> set[str]:
    others = [mention for mention in mentions if mention.name not in own]
    for mention in others:
        if not mention.removable_as:
            raise not_found(mention.kind, mention.name)
        del mention.holder[mention.field]
    return {mention.removable_as for mention in others}


async def _own_among(actor: Actor, names: list[str]) -> set[str]:
    padded = names + names[-1:] * (-len(names) % _NAMES_IN_A_QUERY)
    groups = (padded[start : start + _NAMES_IN_A_QUERY] for start in range(0, len(padded), _NAMES_IN_A_QUERY))
    found = await asyncio.gather(*(read(_OWN, actor.user_id, actor.key_line, *group) for group in groups))
    return {name for rows in found for (name,) in rows}


def made_in(request: Object, answer: Object) -> set[str]:
    """The ids in an answer that a later request may name."""
    items = objects_of(answer.get("output"))
    ids = [item.get("id") for item in items]
    ids += [
        holder.get("container_id") for item in items for holder in (item, object_of(item.get("environment")))
    ]
    ids += [
        object_of(object_of(choice.get("message")).get("audio")).get("id")
        for choice in objects_of(answer.get("choices"))
    ]
    if "output" in answer or request.keys() & _CACHE_HINTS:
        ids.append(answer.get("id"))
    return set(map(as_name, ids)) - {""}


def made_by(actor: Actor) -> QuerySet[StoredName]:
    return _made_by(actor.user_id, actor.key_line)


def _made_by(principal_id: str, key_line: str) -> QuerySet[StoredName]:
    return StoredName.objects.filter(run__principal_id=principal_id, run__key_line=key_line)


def as_name(given: Any) -> str:
    return storable(text_of(given)[:255])


def _in_item(item: Object) -> Iterator[Mention]:
    for field in _fields(item, "id"):
        # No provider is sent the reasoning of a translation.
        if not (field == "id" and is_translated_reasoning(item)):
            yield Mention(item, field, "item", "input.id" if _is_whole(item) else "")
    for holder in (item, *(object_of(item[field]) for field in _fields(item, "environment"))):
        for pointer, kind in _POINTERS.items():
            yield from (Mention(holder, field, kind) for field in _fields(holder, pointer))


def _is_whole(item: Object) -> bool:
    if item.get("type") == "reasoning":
        state = text_of(item.get("encrypted_content"))
        # A fallback's reasoning has a label there, even if it has nothing else.
        return bool(
            item.get("content") or (state and not (provider_state.is_token(state) and state.endswith(":")))
        )
    return any(value is not None for name, value in item.items() if _folded(name) not in _LABELS)


def _fields(holder: Any, name: str) -> list[str]:
    """The fields that have a value under a name in any case, which servers written in Go ignore."""
    return [field for field, value in object_of(holder).items() if value and _folded(field) == name]


def _folded(field: str) -> str:
    return field.upper().lower()
