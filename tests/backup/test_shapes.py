"""From embedded to production, from there to empty services, and back to embedded."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tests.backup.scenes import AWKWARD, furnished, instance_in, members_of, query
from tests.support import programs
from tests.support.backends import PRODUCTION, S3, Vault
from tests.support.furniture import SHOP_TOKEN
from tests.support.knowledge import Base, add_embedder
from tests.support.network import eventually
from tests.support.upstream import Answer, Upstream

pytestmark = [pytest.mark.lengthy, pytest.mark.timeout(1200)]

#: No restore changes their rows.
UNTOUCHED = ("ledger_costentry", "ledger_content", "ledger_subjectversion", "knowledge_posting", "tools_tool")


def lift(api):
    [hold] = api.all("/holds")
    shown = api.get(f"/holds/{hold['id']}")["restore"]
    api.ok("DELETE", f"/holds/{hold['id']}")
    return shown


@contextmanager
def running(instance):
    with instance:
        instance.serve()
        instance.start("worker")
        instance.start("clock")
        yield instance.admin()


def on_postgres(url, sql):
    with psycopg.connect(url) as database:
        return database.execute(sql).fetchall()


@pytest.mark.postgres
@pytest.mark.redis
@pytest.mark.vault
@pytest.mark.s3
def test_from_embedded_to_production_and_back(tmp_path, shop, model):
    file = tmp_path / "backup"
    with Upstream() as embedder, programs.postgres() as url, programs.redis() as redis, S3() as s3:
        with instance_in(tmp_path / "embedded") as embedded:
            embedded.serve()
            api = furnished(embedded, shop, model)
            api.apply(groups=[{"name": "team"}, {"name": "others"}])
            grant = api.post("/grants", {"agent": "support", "group": "team", "permission": "run"})
            of_a_model = api.post("/grants", {"model": "fast", "group": "team", "permission": "run"})
            Base.create(api, embedding_model=add_embedder(api, embedder)).add()
            api.patch("/providers/embedder", {"credential": {"secret_id": "model-key"}})
            api.patch("/secrets/model-key", {"hosts": [model.host, embedder.host], "value": "another value"})
            shop.will(Answer({**AWKWARD, "long": "x" * 140_000}))
            ended = api.invoke("lookup", {"order": "1", **AWKWARD}).json()
            chat = api.run(AWKWARD["text"])
            records = [api.record(run) for run in (ended, chat)]
            embedded.command("backup", file)

        variables = {
            name: value for name, value in PRODUCTION.items() if not name.endswith(("_KEY", "N_KEYS"))
        }
        variables |= {"SOIT_PLUGIN_KEYS": PRODUCTION["SOIT_PLUGIN_KEYS"], **s3.variables}
        production = instance_in(
            tmp_path / "production", SOIT_DATABASE_URL=url, SOIT_REDIS_URL=redis, **variables
        )
        assert "--keys-to" in production.command("restore", file, expect=1).stderr
        told = production.command("restore", file, "--keys-to", "keys").stdout
        production.environment |= dict(line.split("=") for line in told.splitlines()[1:])
        production.command("migrate")
        production.command("restore", file)

        with Vault() as vault:
            production.environment |= vault.variables
            production.command("move-secrets")
            with running(production) as api:
                lift(api)
                assert [api.record(run) for run in (ended, chat)] == records
                assert [api.get(f"/grants/{one['id']}") for one in (grant, of_a_model)] == [grant, of_a_model]
                api.post("/grants", {"agent": "support", "group": "others", "permission": "view"})
                copied = "SELECT bool_and(store = 'pgvector') FROM knowledge_vector"
                eventually(lambda: on_postgres(url, copied) == [(True,)], seconds=90)
                assert Base(api).found("trains")[0] == "Book trains through the office."
                assert "in Vault, and not in the backup" in production.command("backup", file).stdout
                production.command("backup", whole := tmp_path / "whole", "--with-secrets")
            assert [name for name in members_of(whole) if name.startswith("keys/")] == []

    keys = {
        name: value
        for name, value in production.environment.items()
        if name.endswith("_FILE") and "KEY" in name
    }
    said = instance_in(tmp_path / "bare", **keys).command("restore", file).stdout
    assert "default/default/model-key, default/default/shop-token" in said
    with instance_in(tmp_path / "back", **keys) as back:
        back.command("restore", whole)
        for table in UNTOUCHED:
            rows = query(embedded, f"SELECT * FROM {table}")
            assert rows, table
            assert spelt_alike(rows) <= spelt_alike(query(back, f"SELECT * FROM {table}")), table
        back.serve()
        api = back.admin()
        assert lift(api)["lost_secrets"] == []
        assert [api.record(run) for run in (ended, chat)] == records
        api.invoke("lookup", {"order": "2"})
        assert shop.received[-1].headers["Authorization"] == f"Bearer {SHOP_TOKEN}"


def spelt_alike(rows):
    """PostgreSQL sorts the keys of JSON columns."""

    def spelt(value):
        is_object = isinstance(value, str) and value.startswith(('{"', '["')) and '": ' in value
        return json.dumps(json.loads(value), sort_keys=True) if is_object else value

    return {tuple(map(spelt, row)) for row in rows}


@pytest.mark.postgres
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_backup_under_load_and_erasure_is_consistent(tmp_path, shop, model, database):
    file, stop = tmp_path / "backup", threading.Event()
    shop.default = Answer({"long": "x" * 140_000})

    def keep_calling():
        while not stop.is_set():
            assert api.invoke("refund", {"order": "1"}).json()["status"] == "succeeded"

    with programs.postgres() as first, programs.postgres() as second:
        variables = {"SOIT_DATABASE_URL": first} if database == "postgres" else {}
        with instance_in(tmp_path / "old", SOIT_LEASE_SECONDS="10", **variables) as old:
            old.serve()
            api = furnished(old, shop, model)
            api.ok("PUT", "/retention", {"content_free": True, "grace_seconds": 2})
            with ThreadPoolExecutor(3) as callers:
                calling = [callers.submit(keep_calling) for _ in range(3)]
                try:
                    eventually(
                        lambda: api.all("/runs?limit=200")[-1:] and len(shop.received) > 60, seconds=120
                    )
                    before = len(shop.received)
                    saved = old.command("backup", file)
                finally:
                    stop.set()
            assert [caller.result() for caller in calling] == [None] * 3
            assert (saved.stderr, len(shop.received) > before) == ("", True)

        with instance_in(tmp_path / "new", SOIT_DATABASE_URL=second) as new:
            process = new.start("restore", file)
            eventually(lambda: "Verifying its seal" in new.log, seconds=300)
            process.kill()
            assert on_postgres(second, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []

            new.command("restore", file)
            new.serve()
            eventually(lambda: not on_postgres(second, "SELECT 1 FROM observe_unsealed"), seconds=90)
            eventually(lambda: on_postgres(second, "SELECT sum(reserved) FROM ledger_spend") == [(0,)])
            assert "Verified" in new.command("verify", "--ledger").stdout
            assert on_postgres(second, "SELECT count(*) FROM ledger_toolcall")[0][0] >= before
