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
from apps.core.loop import in_database, offload_unless
from apps.ledger import digest_keys
from apps.ledger.conversations import is_untrusted, named_conversation
from apps.ledger.models import Part, Run, Thread
from apps.ledger.turns import Answer, Previous, Turn
from apps.tenancy.actors import Actor

#: A request is compared with earlier ones at only so many of its last parts.
MOST_PLACES = 500
_PLACES_IN_A_QUERY = 32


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
_WITH_ID = CompiledQuery(lambda one: _newest(Run.objects.filter(id=one, chain__isnull=False)), 1)
_WITH_ANSWER = CompiledQuery(lambda answer: _newest(Run.objects.filter(answer_digest=_number(answer))), 1)
_ANSWERED_ELSEWHERE = CompiledQuery(
    lambda answer, conversation_id: (
        Run.objects.filter(answer_digest=_number(answer))
        .exclude(conversation_id=conversation_id)
        .values_list("id")[:1]
    ),
    2,
)
_CHAINS_AMONG = CompiledQuery(
    lambda *chains: Run.objects.filter(chain__in=[*map(_number, chains)]).values_list("chain").distinct(),
    _PLACES_IN_A_QUERY,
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
        return await _search(request)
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


async def _search(request: Request) -> _Earlier | None:
    """Looks for the earlier turn of a request whose history was edited, trimmed or rewritten."""
    if request.continued_run_id:
        return _first(await read(_WITH_ID, request.continued_run_id))
    chain, last = request.chain, request.last_answer
    has_an_equal, extended = await _longest_extended(request)
    if has_an_equal and (equal := _if_unanswered(_first(await read(_WITH_CHAIN, str(chain[-1]))))):
        return equal
    # Many conversations open with the same words, so a later answer says more than they do.
    if last and last.start >= (extended or 0) and (giver := await _only_giver_of(last)):
        return giver
    if extended is None:
        return None
    repeated = await offload_unless(request.parts.is_quick, _answer_at, request, extended)
    rows = await read(_WITH_CHAIN_AND_ANSWER, str(chain[extended]), str(repeated.digest)) if repeated else []
    return _first(rows or await read(_WITH_CHAIN, str(chain[extended])))


async def _longest_extended(request: Request) -> tuple[bool, int | None]:
    """Whether an earlier request equals this one, and the number of parts of the longest that it extends."""
    chain, has_an_equal = request.chain, False
    places = range(len(chain) - 1, max(request.preamble, len(chain) - MOST_PLACES), -1)
    for start in range(0, len(places), _PLACES_IN_A_QUERY):
        some = places[start : start + _PLACES_IN_A_QUERY]
        padded = [*some, *[some[-1]] * (_PLACES_IN_A_QUERY - len(some))]
        known = {link for (link,) in await read(_CHAINS_AMONG, *(str(chain[at]) for at in padded))}
        has_an_equal |= chain[-1] in known
        if extended := next((at for at in some if at != places[0] and chain[at] in known), None):
            return has_an_equal, extended
    return has_an_equal, None


def _answer_at(request: Request, start: int) -> Answer | None:
    latest = next((answer for answer in request.answers() if answer.start <= start), None)
    return latest if latest and latest.start == start else None


async def _only_giver_of(answer: Answer) -> _Earlier | None:
    if answer.is_empty or (newest := _first(await read(_WITH_ANSWER, str(answer.digest)))) is None:
        return None
    return None if await read(_ANSWERED_ELSEWHERE, str(answer.digest), newest.conversation_id) else newest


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
