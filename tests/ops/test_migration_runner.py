"""`soit migrate` makes exactly the schema that Django's own `migrate` makes."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support import programs, schema
from tests.support.instances import Instance

_CONTENT_TYPES = "SELECT app_label, model FROM django_content_type"
_RECORDS = [_CONTENT_TYPES, "SELECT codename FROM auth_permission", "SELECT app, name FROM django_migrations"]
_ON_SQLITE = [*_RECORDS, "SELECT type, name, sql FROM sqlite_master", "SELECT * FROM sqlite_stat1"]
_ON_POSTGRES = [
    *_RECORDS,
    "SELECT relname, reloptions, attname, attnum, format_type(atttypid, atttypmod), attnotnull, attstorage "
    "FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid WHERE relnamespace = 'public'::regnamespace",
    "SELECT table_name, column_name, column_default FROM information_schema.columns "
    "WHERE table_schema = 'public'",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
    "WHERE connamespace = 'public'::regnamespace",
    "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
]


def described(database, queries):
    with closing(database):
        answers = [sorted(database.execute(query).fetchall(), key=repr) for query in queries]
    assert all(answers)
    return answers


@pytest.mark.lengthy
def test_on_sqlite(tmp_path):
    schema.copy_into(tmp_path / "django")
    with Instance(tmp_path) as instance:
        instance.command("migrate")

    ours, djangos = (sqlite3.connect(tmp_path / name / "soit.sqlite3") for name in ("data", "django"))
    assert described(ours, _ON_SQLITE) == described(djangos, _ON_SQLITE)


@pytest.mark.postgres
def test_on_postgres(tmp_path):
    with programs.postgres() as url, schema.postgres() as by_django:
        with Instance(tmp_path, SOIT_DATABASE_URL=url) as instance:
            instance.command("migrate")

        ours, djangos = psycopg.connect(url), psycopg.connect(by_django.url)
        assert described(ours, _ON_POSTGRES) == described(djangos, _ON_POSTGRES)
