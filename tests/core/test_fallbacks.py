"""A fast path that fails is counted and logged, and the work is still done."""

import asyncio
import logging

import pytest
from django.db import DataError, OperationalError

from apps.core import loop
from apps.core.db import reads, statements
from apps.core.db.statements import UnscopedCompiledQuery
from apps.core.telemetry import fallbacks, metrics
from apps.ledger.commit import live
from apps.tenancy.models import Workspace

ORDER = {"order": "7"}


@pytest.fixture
def logged(monkeypatch):
    records, handler = [], logging.Handler()
    handler.emit = records.append
    logger = logging.Logger("fallbacks", logging.DEBUG)
    logger.addHandler(handler)
    monkeypatch.setattr(fallbacks, "logger", logger)
    monkeypatch.setattr(fallbacks, "_warned_at", {})
    return records


def count(path, cause):
    labels = {"path": path, "cause": cause}
    return metrics.REGISTRY.get_sample_value("soit_fast_path_fallbacks_total", labels) or 0


def break_batches(monkeypatch, error, *, of_writes):
    real = statements.try_on_loop

    async def broken(build, *, writes):
        if writes == of_writes:
            raise error
        return await real(build, writes=writes)

    monkeypatch.setattr(statements, "try_on_loop", broken)


def test_a_broken_batch_of_commits_is_counted_and_warned_of_once_without_its_values(api, logged, monkeypatch):
    break_batches(monkeypatch, DataError("Failing row contains (hunter2)"), of_writes=True)
    before = count("commit_batch", "error")

    assert api.invoke("refund", ORDER, key="one").is_success

    assert count("commit_batch", "error") - before == 2
    assert [record.levelname for record in logged] == ["WARNING", "DEBUG"]
    text = "".join(map(logging.Formatter().format, logged))
    assert "DataError at apps.ledger.commit.batches:" in text
    assert "hunter2" not in text


def test_a_broken_batch_of_reads_is_counted(workspace, logged, monkeypatch):
    query = UnscopedCompiledQuery(lambda one: Workspace.objects.filter(id=one).values_list("id"), 1)
    query.all(workspace.id)
    break_batches(monkeypatch, OperationalError(), of_writes=False)
    before = count("read_batch", "unavailable")

    assert loop.run(reads.read(query, workspace.id)) == [(workspace.id,)]

    assert count("read_batch", "unavailable") - before == 1
    assert [record.levelname for record in logged] == ["WARNING"]


def test_a_refusal_by_a_budget_is_counted_and_not_warned_of(api, logged):
    api.patch("/tools/refund", {"price": {"call": "0.10"}})
    api.post("/budgets", {"name": "cap", "amount": "0.05"})
    before = count("commit_batch", "expected")

    assert not api.invoke("refund", ORDER).is_success

    assert count("commit_batch", "expected") - before == 1
    assert [record.levelname for record in logged] == ["DEBUG"]


def test_a_watcher_that_falls_back_to_polling_is_counted(server, logged, monkeypatch):
    errors = [asyncio.CancelledError(), ConnectionError()]

    def layer():
        raise errors.pop()

    monkeypatch.setattr(live, "_layer", layer)
    monkeypatch.setattr(live, "POLL_SECONDS", 0)
    before = count("live_updates", "unavailable")

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(live.Subscription().fill("channel"))

    assert count("live_updates", "unavailable") - before == 1
