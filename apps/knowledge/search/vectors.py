"""Finds the nearest vectors, and keeps a store's copies in step with the database.

A vector that the store has no copy of is compared here. So a new store, or an emptied one, only costs time.
"""

from collections.abc import Collection, Sequence
from typing import Any

from django.db.models import BooleanField, F, Q, QuerySet
from django.db.models.expressions import RawSQL

from apps.knowledge.models import POSITION_BITS, Edition, Index, State, Vector
from apps.knowledge.search.selection import Selection
from apps.knowledge.stores import Store, store_for

_COMPARED_AT_ONCE = 2000
_COPIED_AT_ONCE = 200
_SPARE = 20


def packed(vector: Sequence[float]) -> bytes:
    # Imported late, since a base may never have a vector.
    import numpy as np

    numbers = np.nan_to_num(np.asarray(vector, dtype=float))
    return bytes((numbers / (np.linalg.norm(numbers) or 1)).astype("<f4").tobytes())


def nearest(index: Index, query: bytes, selection: Selection, count: int) -> dict[int, float]:
    """Cosines by chunk number, best first."""
    vectors, found, after = _selected(index.vectors.all(), selection), {}, -1
    if (store := store_for(index)) is not None and store.exists():
        copied = _nearest_copies(index, store, _matrix([query])[0].tolist(), selection=selection, count=count)
        if copied is not None:
            vectors, found = vectors.filter(_is_not_in(store)), cosines(index, query, copied)
    while rows := list(_after(vectors, after)[:_COMPARED_AT_ONCE]):
        found, after = _best(found | _cosines(rows, query), count), rows[-1][0]
    return _best(found, count)


def cosines(index: Index, query: bytes, numbers: Collection[int]) -> dict[int, float]:
    rows = list(_after(index.vectors.filter(number__in=numbers), -1))
    return _cosines(rows, query) if rows else {}


def prepared_store(index: Index) -> Store | None:
    if (store := store_for(index)) is not None and not store.exists():
        index.vectors.filter(store=store.name).update(store="")
        store.create()
    return store


def copy_some(index: Index, store: Store, span: tuple[int, int]) -> int:
    """Copies a batch of an edition's vectors to the store, and returns how many."""
    lacking = index.vectors.filter(_is_not_in(store), number__range=span)
    if not (rows := list(_after(lacking, -1)[:_COPIED_AT_ONCE])):
        return 0
    numbers, data = zip(*rows, strict=True)
    store.put(numbers, _matrix(data).tolist())
    if index.vectors.filter(number__in=numbers).update(store=store.name) < len(numbers):
        # Some of these vectors were deleted during the copy, so the store must not keep them.
        store.forget(*span)
    return len(numbers)


def uncopied_editions(index: Index, store: Store) -> QuerySet[Edition]:
    lacking = index.vectors.filter(_is_not_in(store)).annotate(of=F("number").bitrightshift(POSITION_BITS))
    return Edition.objects.filter(state=State.LIVE, number__in=lacking.values("of"))


def _is_not_in(store: Store) -> Q:
    # Unlike a test for inequality, this can use an index.
    return Q(store__lt=store.name) | Q(store__gt=store.name)


def _nearest_copies(
    index: Index, store: Store, vector: list[float], *, selection: Selection, count: int
) -> list[int] | None:
    """The store's candidates, or None if every vector must be compared here.

    What an approximate index finds depends on all that is in it, so a narrowed search never uses it.
    """
    # A few more, since its copies are less precise.
    count += _SPARE
    if not selection.is_narrowed:
        found = store.nearest(vector, count)
        # It can return too few, and may still have vectors of a document that is being removed.
        is_enough = (
            len(found) == count or len(found) >= index.vectors.filter(store=store.name)[:count].count()
        )
        if is_enough and all(map(selection.has, found)):
            return found
    return store.nearest_exactly(vector, selection.sql, count)


def _selected(vectors: QuerySet[Vector], selection: Selection) -> QuerySet[Vector]:
    if selection.is_everything:
        return vectors
    return vectors.filter(RawSQL(selection.sql("number"), [], BooleanField()))  # noqa: S611


def _after(vectors: QuerySet[Vector], number: int) -> Any:
    return vectors.filter(number__gt=number).order_by("number").values_list("number", "data")


def _cosines(rows: Sequence[tuple[int, bytes]], query: bytes) -> dict[int, float]:
    import numpy as np

    numbers, data = zip(*rows, strict=True)
    # With `@`, a row's last digit would depend on the rows around it.
    products = np.einsum("ij,j->i", _matrix(data), _matrix([query])[0])
    return dict(zip(numbers, products.tolist(), strict=True))


def _matrix(data: Sequence[bytes]) -> Any:
    import numpy as np

    return np.frombuffer(b"".join(data), "<f4").reshape(len(data), -1)


def _best(found: dict[int, float], count: int) -> dict[int, float]:
    return dict(sorted(found.items(), key=lambda item: (-item[1], item[0]))[:count])
