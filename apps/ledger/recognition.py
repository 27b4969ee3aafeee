"""Finds the conversation that a model call belongs to. docs/design/conversations.md gives the rules.

Each turn's run has a digest of its request's parts, `Run.chain`, and one of its answer. Both are keyed by the
principal and the end user, so nobody else's calls can match them.
"""

import hmac
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Exists, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Cast

from apps.core.data.parts import Parts
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.loop import in_database, in_turn
from apps.ledger import digest_keys
from apps.ledger.conversations import is_untrusted, named_conversation
from apps.ledger.models import Part, Run, Thread
from apps.ledger.turns import Answer, Previous, Turn
from apps.tenancy.actors import Actor

#: A request is compared with earlier ones at only so many of its last parts.
MOST_PLACES = 500


class _Earlier(NamedTuple):
    """An earlier turn, read together with its conversation."""

    id: str
    name: str
    created_at: datetime
    ended_at: datetime | None
    chain: int
    answer_digest: int | None
    input_tokens: int | None
    counted_under: int | None
    conversation_id: str
    conversation_name: str
    prunings: int
    is_untrusted: bool


def _newest(runs: QuerySet[Run]) -> QuerySet[Any, Any]:
    tainted = Exists(Run.objects.filter(conversation=OuterRef("conversation"), untrusted=True))
    # Picked in a subquery, or the database may join every match to its conversation before it sorts them.
    newest = Run.objects.filter(id=Subquery(runs.order_by("-created_at").values("id")[:1]))
    return newest.annotate(is_untrusted=Q(conversation__untrusted=True) | Q(tainted)).values_list(
        *_Earlier._fields[:-3], "conversation__name", "conversation__prunings", "is_untrusted"
    )


def _number(text: str) -> Cast:
    return Cast(Value(text), BigIntegerField())


_WITH_CHAIN = CompiledQuery(lambda chain: _newest(Run.objects.filter(chain=_number(chain))), 1)
_WITH_CHAIN_AND_ANSWER = CompiledQuery(
    lambda chain, answer: _newest(Run.objects.filter(chain=_number(chain), answer_digest=_number(answer))), 2
)
_PARTS_OF = CompiledQuery(lambda one: Part.objects.filter(conversation_id=one).values_list("digest"), 1)
_AUTHORS_IN = CompiledQuery(
    lambda one: Part.objects.filter(conversation_id=one).values_list("digest", "first_run_id"), 1
)


async def key_for(actor: Actor, end_user: str) -> bytes:
    """The key of the digests of this principal's calls for this end user."""
    return hmac.digest(await digest_keys.load(), f"{actor.user_id} {end_user}".encode(), "sha256")


class Request(NamedTuple):
    """A call's request, and what only its protocol can tell of it."""

    parts: Parts
    #: The number of its parts that are tools and instructions.
    preamble: int
    chain: Sequence[int]
    last_answer: Answer | None
    #: Yields all the answers that it repeats, the last one first.
    answers: Callable[[], Iterator[Answer]]
    digest_of_answer: Callable[[Any], int | None]
    #: The conversation that its caller named, or else the run whose stored response it refers to.
    name: str = ""
    continued_run_id: str = ""


async def place(actor: Actor, request: Request) -> Turn:
    earlier, last = await _find_earlier(request), request.last_answer
    conversation, untrusted = await _conversation_of(actor, request, earlier)
    previous = earlier and _as_previous(earlier, request)
    is_in_it = earlier is not None and earlier.conversation_id == conversation.id
    if conversation._state.adding:
        stored = set()
    elif is_in_it and previous:
        stored = {part.number for part in request.parts[: previous.length]}
    else:
        stored = {number for (number,) in await read(_PARTS_OF, conversation.id)}
    # A conversation that starts with another's history is a fork of it, and holds its runs' words.
    source = earlier if earlier and not (is_in_it or stored) and last else None
    authors = dict(await read(_AUTHORS_IN, source.conversation_id)) if source else {}
    if earlier and last and earlier.answer_digest == last.digest and (is_in_it or source):
        authors |= {part.number: earlier.id for part in request.parts[last.start : last.end]}
    return Turn(
        parts=request.parts,
        conversation=conversation,
        stored=stored,
        previous=previous,
        repeated=last,
        authors=authors,
        is_a_fork=source is not None,
        is_untrusted=untrusted or bool(source and source.is_untrusted),
        digest_of_answer=request.digest_of_answer,
        earlier_run_id=earlier.id if earlier else "",
        judged_length=previous.length if previous and (is_in_it or source) else 0,
    )


async def _find_earlier(request: Request) -> _Earlier | None:
    """The usual turn costs one read: it repeats the last answer, or is the first of its conversation."""
    chain, last = request.chain, request.last_answer
    if last is not None:
        earlier = _first(await read(_WITH_CHAIN_AND_ANSWER, str(chain[last.start]), str(last.digest)))
    else:
        earlier = _if_unanswered(_first(await read(_WITH_CHAIN, str(chain[-1]))))
    if request.continued_run_id and getattr(earlier, "id", "") != request.continued_run_id:
        earlier = None
    if earlier is None and len(request.parts) > request.preamble + 1:
        return await (in_database if request.parts.is_quick else in_turn)(_search, request)
    return earlier


async def _conversation_of(actor: Actor, request: Request, earlier: _Earlier | None) -> tuple[Thread, bool]:
    """Returns the conversation, and whether it has read untrusted text."""
    if earlier is not None and request.name in ("", earlier.conversation_name):
        known = Thread(id=earlier.conversation_id, name=earlier.conversation_name, prunings=earlier.prunings)
        known._state.adding = False
        return known, earlier.is_untrusted
    if request.name:
        return await in_database(_named, actor, request.name)
    return Thread(principal_id=actor.user_id), False


def _named(actor: Actor, name: str) -> tuple[Thread, bool]:
    conversation = named_conversation(actor.user_id, name)
    return conversation, is_untrusted(conversation)


def _search(request: Request) -> _Earlier | None:
    """Looks for the earlier turn of a request whose history was edited, trimmed or rewritten."""
    if request.continued_run_id:
        return _first(_newest(Run.objects.filter(id=request.continued_run_id, chain__isnull=False)))
    chain, last = request.chain, request.last_answer
    places = range(len(chain) - 1, max(request.preamble, len(chain) - MOST_PLACES), -1)
    known = set(
        Run.objects.filter(chain__in=[chain[at] for at in places]).values_list("chain", flat=True).distinct()
    )
    if chain[-1] in known and (equal := _if_unanswered(_first(_WITH_CHAIN.all(str(chain[-1]))))):
        return equal
    extended = next((at for at in places[1:] if chain[at] in known), None)
    answers = request.answers() if extended else iter(())
    repeated = next((answer for answer in answers if answer.start == extended), None)
    rows = _WITH_CHAIN_AND_ANSWER.all(str(chain[repeated.start]), str(repeated.digest)) if repeated else []
    found = _first(rows)
    # Many conversations open with the same words, so a later answer says more than they do.
    if last and last.start >= (extended or 0) and (giver := _only_giver_of(last)):
        return giver
    if found or extended is None:
        return found
    return _first(_WITH_CHAIN.all(str(chain[extended])))


def _only_giver_of(answer: Answer) -> _Earlier | None:
    givers = Run.objects.filter(answer_digest=answer.digest)
    if answer.is_empty or (newest := _first(_newest(givers))) is None:
        return None
    return None if givers.exclude(conversation_id=newest.conversation_id).exists() else newest


def _first(rows: Any) -> _Earlier | None:
    return next((_Earlier(*row) for row in rows), None)


def _if_unanswered(earlier: _Earlier | None) -> _Earlier | None:
    """An equal request is a retry only if the earlier one ended with no answer."""
    return earlier if earlier and earlier.ended_at and earlier.answer_digest is None else None


def _as_previous(earlier: _Earlier, request: Request) -> Previous | None:
    if earlier.chain not in request.chain:
        return None
    return Previous(
        run_id=earlier.id,
        ref=earlier.name,
        created_at=earlier.created_at,
        length=request.chain.index(earlier.chain),
        input_tokens=earlier.input_tokens if earlier.counted_under == request.parts.settings_digest else None,
    )
