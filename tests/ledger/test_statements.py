"""Compiled queries, and on PostgreSQL the pipeline that sends them."""

import asyncio
from contextlib import closing

import pytest
from django.db import DataError, IntegrityError, OperationalError, connection, transaction

from apps.core import loop
from apps.core.db import reads, stalls, statements
from apps.core.db.postgres import timeouts
from apps.core.db.postgres.pipeline import MOST_PREPARED
from apps.core.db.statements import CompiledQuery, Statement
from apps.core.scope import ScopeError, in_workspace
from apps.tenancy.models import Membership, Tenant
from tests.support.network import eventually
from tests.support.workspaces import Workspace

on_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="It is about the pipeline.")

MEMBER = CompiledQuery(lambda user_id: Membership.objects.filter(user_id=user_id).select_related("user"), 1)


def rows_of(sql, *values):
    found = []
    statements.run([Statement(sql, values, found.extend)])
    return found


def test_a_template_keeps_to_the_workspace_in_scope_and_gives_what_the_orm_would(server, empty):
    other, user_id = Workspace(server), empty.owner.user.id

    with empty.scope():
        found, expected = (
            MEMBER.first(user_id),
            Membership.objects.select_related("user").get(user_id=user_id),
        )
        assert MEMBER.all("' OR ''='") == MEMBER.all("%s") == []
    with other.scope():
        assert MEMBER.first(user_id) is None
    with pytest.raises(ScopeError):
        MEMBER.first(user_id)

    for one, same in ((found, expected), (found.user, expected.user)):
        assert {**vars(one), "_state": None} == {**vars(same), "_state": None}


def test_equal_reads_are_sent_once_and_each_reader_has_objects_of_its_own(server, empty, monkeypatch):
    other, user_id, sent, try_on_loop = Workspace(server), empty.owner.user.id, [], statements.try_on_loop

    async def noting(build, *, writes):
        sent.extend(one for one in ([] if writes else build(None)) if user_id in one.values)
        return await try_on_loop(build, writes=writes)

    async def read_in(workspace):
        with in_workspace(workspace.id):
            return await reads.read(MEMBER, user_id)

    async def at_once():
        return await asyncio.gather(*map(read_in, [empty, other, empty]))

    with empty.scope():
        expected = MEMBER.first(user_id)
    monkeypatch.setattr(statements, "try_on_loop", noting)
    [first], elsewhere, [second] = loop.run(at_once())

    assert (first, second, elsewhere, len(sent)) == (expected, expected, [], 2)
    assert first is not second
    assert first.user is not second.user


def test_an_error_undoes_the_statements_before_it_and_the_connection_goes_on(empty):
    rename = "UPDATE tenancy_tenant SET name = %s WHERE id = %s"

    with pytest.raises(IntegrityError), transaction.atomic():
        statements.run(
            [Statement(rename, [name, empty.tenant.id]) for name in ("changed", "default", "never")]
        )

    assert Tenant.objects.get(id=empty.tenant.id).name == empty.name
    assert rows_of(rename, empty.name, empty.tenant.id) == [()]


@on_postgres
def test_a_nul_is_refused_and_not_cut_off(server):
    with pytest.raises(DataError):
        rows_of("SELECT %s::text", "a\0b")


@on_postgres
def test_more_than_the_buffers_hold_goes_both_ways(server):
    found, text = [], "é" * 1_000_000

    statements.run([Statement("SELECT %s::text", [text], found.extend)] * 12)

    assert found == [(text,)] * 12


@on_postgres
def test_statements_past_the_limit_run_unprepared(server):
    numbers = range(MOST_PREPARED + 10)

    assert [rows_of(f"SELECT {number}") for number in numbers] == [[(number,)] for number in numbers]
    assert rows_of("SELECT count(*) FROM pg_prepared_statements") == [(MOST_PREPARED,)]
    connection.connection.close()
    connection.close()


@on_postgres
def test_a_connection_that_has_lost_its_statements_is_replaced(server):
    assert rows_of("SELECT 'lost'") == [("lost",)]
    connection.cursor().execute("DEALLOCATE ALL")

    with pytest.raises(OperationalError):
        rows_of("SELECT 'lost'")

    connection.close()
    assert rows_of("SELECT 'lost'") == [("lost",)]


@on_postgres
def test_a_process_that_stalls_halfway_through_a_batch_loses_its_locks(empty, monkeypatch):
    def is_locked():
        return rows_of("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 4711")

    with closing(connection.connect_apart()) as stalled, closing(connection.connect_apart()) as copying:
        stalled.execute(f"SET {timeouts.IDLE} = 50")
        stalled.pgconn.enter_pipeline_mode()
        for statement in (b"BEGIN", b"SELECT pg_advisory_xact_lock(4711)"):
            stalled.pgconn.send_query_params(statement, None)
        stalled.pgconn.flush()
        eventually(is_locked)
        copying.execute("CREATE TEMPORARY TABLE numbers (number int)")
        with copying.cursor().copy("COPY numbers FROM STDIN") as copy:
            rows_of("SELECT pg_sleep(0.3)")
            stalls.end_stalled_sessions()
            assert is_locked(), "Neither PostgreSQL nor the clock ends it before its time."

            monkeypatch.setattr(connection.connection, "timeouts", {timeouts.IDLE: 250})
            stalls.end_stalled_sessions()

            eventually(lambda: not is_locked())
            copy.write_row([1])
        assert copying.execute("SELECT * FROM numbers").fetchall() == [(1,)]
