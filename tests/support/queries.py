"""The SQL that a request causes, on either database."""

import re
from contextlib import contextmanager

import pytest
from django.db.backends.utils import CursorWrapper

from apps.core.db.postgres.pipeline import Pipeline
from apps.core.http.request_context import request_id


@contextmanager
def statements_of(request):
    """Yields a list that gets the verb and the table of each statement of the request with this id."""
    statements, execute, bind = [], CursorWrapper._execute, Pipeline._bound

    def note(sql):
        if request_id.get() == request and (found := re.search(r'(?:^UPDATE|INTO|FROM) "(\w+)', sql)):
            statements.append(f"{sql.lstrip('(').split()[0]} {found[1]}")

    def counting(cursor, sql, *args):
        note(sql)
        return execute(cursor, sql, *args)

    def counting_many(pipeline, pairs):
        for sql, _ in pairs:
            note(sql)
        return bind(pipeline, pairs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CursorWrapper, "_execute", counting)
        patch.setattr(Pipeline, "_bound", counting_many)
        yield statements
