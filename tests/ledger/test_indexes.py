"""Some indexes are partial, or on an expression, so a query finds them only if it is spelled to match."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.ledger.models import Content, Run, Step
from apps.ledger.storage.content import Contents
from apps.observe.retention import still_needed


def plan_of(read):
    """The plan of the first query that `read` makes."""
    if connection.vendor != "sqlite":
        pytest.skip("PostgreSQL plans by its own statistics.")
    with connection.cursor() as cursor:
        with CaptureQueriesContext(connection) as queries:
            read()
        cursor.execute(f"EXPLAIN QUERY PLAN {queries[0]['sql']}")
        return str(cursor.fetchall())


def test_sqlite_finds_rows_by_the_keys_that_most_leave_null(workspace):
    keys = {Run: "subject version thread conversation parent source root", Step: "child source"}

    with workspace.scope():
        for model, key in ((model, key) for model, names in keys.items() for key in names.split()):
            plan = plan_of(model.objects.filter(**{f"{key}__in": ["a", "b"]}).count)
            assert f"{key}_if_set ({key}_id=?)" in plan
        assert "run_root_if_set (root_id=?)" in plan_of(still_needed.runs_of(["a", "b"]).count)


def test_content_is_found_without_reading_the_rest_of_its_runs(workspace, api):
    api.run()

    with workspace.scope():
        run, digests = Run.objects.get(), list(Content.objects.values_list("digest", flat=True))
        plan = plan_of(lambda: Contents([run], digests[:3]))

    assert "content_by_digest (run_id=? AND <expr>=?)" in plan


def test_among_finds_what_in_does(workspace, api):
    run_id = api.run()["id"]

    with workspace.scope():
        for others in ([], [""], ["a b"], ["a", "b"], ["{'\\%s,}"]):
            assert not Run.objects.filter(id__among=others).exists()
            assert not Run.objects.filter(id__among=[f"{run_id} {run_id}", *others]).exists()
            assert Run.objects.get(id__among=[*others, run_id]).id == run_id
            assert Step.objects.filter(run_id__among=[run_id, *others]).count() == Step.objects.count() > 0
