"""The editions that one search may use. It ranks as if the base had no others."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q

from apps.knowledge import metadata, readers
from apps.knowledge.models import POSITION_BITS, KnowledgeBase, State
from apps.tenancy.actors import Actor

_HAS_UNSEEN_CHUNKS = Q(state__in=[State.BUILDING, State.GONE]) | Q(state=State.WAITING, chunk_count__gt=0)
_COLUMNS = ("number", "indexed_chunks", "indexed_words")


@dataclass(frozen=True)
class Selection:
    """Lists either the editions to use or those to leave out, whichever is less work. By default, all."""

    numbers: frozenset[int] = frozenset()
    #: The listed editions are the ones to use.
    is_only_these: bool = False
    #: What the listed editions have in the keyword index.
    chunks: int = 0
    words: int = 0
    #: It leaves out documents that other searches find, and not just unfinished or withdrawn editions.
    is_narrowed: bool = False

    @property
    def is_everything(self) -> bool:
        return not (self.numbers or self.is_only_these)

    def has(self, chunk_number: int) -> bool:
        return (chunk_number >> POSITION_BITS in self.numbers) == self.is_only_these

    def sql(self, column: str) -> str:
        """A condition on a column of chunks' numbers. They may be too many for a query's parameters."""
        listed = ",".join(f"{number:d}" for number in (-1, *self.numbers))
        return f"({column} >> {POSITION_BITS}) {'IN' if self.is_only_these else 'NOT IN'} ({listed})"

    def share_of(self, total: int, listed: int) -> int:
        """How much of a base's total is selected, if `listed` of it is in the listed editions."""
        return listed if self.is_only_these else total - listed


def select(actor: Actor, base: KnowledgeBase, wanted: metadata.Filter) -> Selection:
    """The live editions of the documents that the actor may read, and that fit the filter."""
    # The first query is much the quicker, and settles it for most bases.
    has_hidden = (
        base.documents.filter(restricted=True).exists()
        and readers.hidden_from(actor).filter(base=base).exists()
    )
    if not (wanted or has_hidden):
        return _listing(list(base.editions.filter(_HAS_UNSEEN_CHUNKS).values_list(*_COLUMNS)))
    chosen = readers.documents_of(actor, base).filter(metadata.matching(wanted), id=OuterRef("document"))
    used: list[tuple[int, int, int]] = []
    unused: list[tuple[int, int, int]] = []
    editions = base.editions.annotate(is_chosen=Exists(chosen)).values_list("state", "is_chosen", *_COLUMNS)
    for state, is_chosen, number, chunks, words in editions:
        (used if is_chosen and state == State.LIVE else unused).append((number, chunks, words))
    is_only_these = _work_for(used) <= _work_for(unused)
    return _listing(used if is_only_these else unused, is_only_these=is_only_these, is_narrowed=True)


def _work_for(editions: Sequence[tuple[int, int, int]]) -> int:
    return sum(1 + chunks for _, chunks, _ in editions)


def _listing(editions: Sequence[tuple[int, int, int]], **kind: bool) -> Selection:
    return Selection(
        numbers=frozenset(number for number, _, _ in editions),
        chunks=sum(chunks for _, chunks, _ in editions),
        words=sum(words for _, _, words in editions),
        **kind,
    )
