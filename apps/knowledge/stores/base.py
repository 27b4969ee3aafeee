from collections.abc import Callable, Sequence
from typing import Protocol

from apps.core.errors import Code, SoitError


class StoreDown(SoitError):
    def __init__(self, why: str) -> None:
        super().__init__(Code.SERVICE_UNAVAILABLE, f"The vector store is unavailable: {why}")


class Store(Protocol):
    """The copies of one index's vectors, by their chunks' numbers. Any method may raise `StoreDown`."""

    @property
    def name(self) -> str:
        """Identifies the store. It changes when the operator configures a different one."""

    def exists(self) -> bool: ...

    def create(self) -> None: ...

    def put(self, numbers: Sequence[int], vectors: Sequence[Sequence[float]]) -> None: ...

    def nearest(self, vector: Sequence[float], count: int) -> list[int]: ...

    def nearest_exactly(
        self, vector: Sequence[float], condition_on: Callable[[str], str], count: int
    ) -> list[int] | None:
        """Compares every vector whose number meets a condition in SQL. None if the store cannot."""

    def forget(self, first: int, last: int) -> None: ...

    def drop(self) -> None: ...
