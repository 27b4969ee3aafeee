"""The workspace that the current request or task acts for. Scoped queries see only its rows."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from django.core.exceptions import FullResultSet
from django.db import models
from django.db.models.sql import Query

_EVERY = "*"
_scope: ContextVar[str | None] = ContextVar("workspace", default=None)

M = TypeVar("M", bound=models.Model)


class ScopeError(RuntimeError):
    """Code touched a workspace's rows with no workspace in scope, or with another one."""


@contextmanager
def in_workspace(workspace_id: str | None) -> Iterator[None]:
    token = _scope.set(workspace_id)
    try:
        yield
    finally:
        _scope.reset(token)


def unscoped() -> AbstractContextManager[None]:
    """The one way to see every workspace: for the clock, and for finding out who a credential is."""
    return in_workspace(_EVERY)


def current_workspace_id() -> str:
    workspace_id = _scope.get()
    if workspace_id is None or workspace_id == _EVERY:
        raise ScopeError("No workspace is in scope. Wrap this in in_workspace().")
    return workspace_id


def workspace_id_if_any() -> str:
    return "" if (workspace_id := _scope.get()) in (None, _EVERY) else str(workspace_id)


def claim_for_scope(row: Any) -> None:
    """Gives a new row to the workspace in scope, and refuses to write a row of another."""
    if not row.workspace_id:
        row.workspace_id = current_workspace_id()
    elif _scope.get() not in (_EVERY, row.workspace_id):
        raise ScopeError(f"{row.pk} belongs to a workspace that is not in scope.")


class _InScope(models.Func):
    """Reads the scope when the SQL is compiled, so that a queryset may be built before there is one."""

    output_field = models.BooleanField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        if _scope.get() == _EVERY:
            raise FullResultSet
        column, params = compiler.compile(self.get_source_expressions()[0])
        return f"({column} = %s)", (*params, current_workspace_id())


class ScopedQuerySet(models.QuerySet[M]):
    def bulk_create(self, objs: Iterable[M], *args: Any, **kwargs: Any) -> list[M]:
        rows = list(objs)
        for row in rows:
            claim_for_scope(row)
        return super().bulk_create(rows, *args, **kwargs)


class ScopedManager(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return ScopedQuerySet(self.model, _scoped_query(self.model).chain(), self._db)


@cache
def _scoped_query(model: type[models.Model]) -> Query:
    """The model's scoped base query, cached because copying it costs a fraction of building it."""
    return ScopedQuerySet(model).filter(_InScope("workspace_id")).query
