"""What /Users and /Groups have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from django.db.models import Model, QuerySet
from scim2_models import NotFoundException, ResponseParameters, TooManyException

from apps.audit import services as audit
from apps.scim import filters
from apps.tenancy.models import Tenant

M = TypeVar("M", bound=Model)

#: How many rows a filter may have to test one by one.
MAX_TESTED = 1000


@dataclass
class Collection(ABC, Generic[M]):
    """One kind of resource, for one request. The tenant's directory is in scope, and locked for a change."""

    tenant: Tenant
    author: audit.Author
    #: The attributes of the request that were not stored.
    ignored: list[str] = field(default_factory=list)

    model: ClassVar[Any]
    #: The attributes that the database can compare.
    comparable: ClassVar[Mapping[str, filters.Attribute]]

    @abstractmethod
    def rows(self) -> QuerySet[M]: ...

    @abstractmethod
    def resources(self, rows: Sequence[M]) -> list[Any]:
        """The rows as the library's models."""

    @abstractmethod
    def show(self, rows: Sequence[M], wanted: ResponseParameters[Any]) -> list[dict[str, Any]]: ...

    @abstractmethod
    def put(self, row: M | None, body: dict[str, Any]) -> M:
        """Creates a resource, or replaces `row`'s."""

    @abstractmethod
    def patch(self, row: M, body: dict[str, Any]) -> None: ...

    @abstractmethod
    def delete(self, row: M) -> None: ...

    def require_testable(self, rows: QuerySet[M]) -> None:
        if rows.count() > MAX_TESTED:
            raise TooManyException(
                detail=f"This filter would have to test over {MAX_TESTED:,} resources. Narrow it with one of "
                f"these attributes: {', '.join(self.comparable)}."
            )

    def find(self, resource_id: str) -> M:
        if (row := self.rows().filter(id=resource_id).first()) is None:
            raise NotFoundException(
                detail=f"There is no {self.model.__name__.lower()} {resource_id[:100]!r}."
            )
        return row

    def matching(self, text: str | None) -> QuerySet[M]:
        """In order of their ids, so that a resource which is added between two pages goes at the end."""
        rows = self.rows().order_by("id")
        if not text:
            return rows
        query = filters.query(parsed := filters.parse(self.model, text), self.comparable)
        rows = rows.filter(query.rows)
        if query.is_exact:
            return rows
        self.require_testable(rows)
        return rows.filter(id__in=[one.id for one in self.resources(list(rows)) if parsed.match(one)])
