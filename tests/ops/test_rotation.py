import threading

import pytest
from django.apps import apps
from django.db import models

from apps.ops.rotation import encrypted_columns
from tests.support.authenticator import Authenticator
from tests.support.furniture import SHOP_TOKEN, furnish
from tests.support.instances import Instance
from tests.support.knowledge import HANDBOOK, Base
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.upstream import Answer

LARGE = {"text": "é" * 25_000}
NOT_UNDER_THE_KEYS = {
    "accounts.Submission.response",
    "observe.Leaf.hashes",
    "observe.IndexedRun.keys",
    "observe.IndexedRun.fact_keys",
    "observe.RunPosting.positions",
    "tools.PluginVersion.archive",
    "knowledge.Chunk.keys",
    "knowledge.Vector.data",
}


def test_every_binary_column_is_rotated_or_known_not_to_be_under_the_keys():
    binary = {
        str(column)
        for model in apps.get_models()
        for column in model._meta.local_fields
        if isinstance(column, models.BinaryField)
    }

    assert (
        binary - {f"{model._meta.label}.{name}" for model, name in encrypted_columns()} == NOT_UNDER_THE_KEYS
    )


@pytest.mark.lengthy
def test_keys_rotate_beside_calls_and_then_the_old_one_is_not_needed(tmp_path, shop, model):
    with Instance(tmp_path, SOIT_ENCRYPTION_KEYS="old") as instance:

        def restart(server, keys):
            server.terminate()
            server.wait()
            instance.environment["SOIT_ENCRYPTION_KEYS"] = keys
            return instance.serve()

        server = instance.serve()
        furnish(api := instance.admin(), shop, model)
        shop.default, base = Answer(LARGE), Base.create(api)
        document, key = base.add(), api.with_key("write")
        runs = [key.invoke("lookup", {"order": "7"}).json()["run_id"] for _ in range(60)]
        model.will(says("Before."), says("After."))
        searched = [api.run("Heron")["id"]]
        eventually(lambda: api.all("/runs?q=heron"))
        Authenticator(api)
        refusal = instance.command("rotate-keys", expect=1, SOIT_ENCRYPTION_KEYS="new,old").stderr
        assert "Another key comes first for these: web worker clock on" in refusal
        server, is_done = restart(server, "new,old"), threading.Event()

        def call():
            while not is_done.wait(0.05):
                runs.append(key.invoke("lookup", {"order": "7"}).json()["run_id"])

        (caller := threading.Thread(target=call)).start()
        try:
            assert (
                "No key opens" in instance.command("rotate-keys", expect=1, SOIT_ENCRYPTION_KEYS="new").stderr
            )
            elsewhere = instance.command("rotate-keys", expect=1, SOIT_STORAGE_URL=str(tmp_path / "other"))
            assert ("Storage lacks" in elsewhere.stderr, "dropped" in elsewhere.stdout) == (True, False)
            assert "failed   files" in instance.command("check", expect=1, SOIT_ENCRYPTION_KEYS="new").stdout
            assert "and 61 files" in instance.command("rotate-keys").stdout
            assert caller.is_alive()
        finally:
            is_done.set()
            caller.join()
        restart(server, "new")

        assert "Re-encrypted 0 values and 0 files" in instance.command("rotate-keys").stdout
        assert [key.get(f"/runs/{run}")["output"] for run in (runs[0], runs[-1])] == [LARGE, LARGE]
        assert base.found("trains") == ["Book trains through the office."]
        assert key.send("GET", f"{base.path}/documents/{document['id']}/file").text == HANDBOOK
        key.invoke("lookup", {"order": "7"})
        assert {one.headers["Authorization"] for one in shop.received} == {f"Bearer {SHOP_TOKEN}"}
        searched.insert(0, key.run("Heron")["id"])
        eventually(lambda: [run["id"] for run in key.all("/runs?q=heron")] == searched)
        assert "Verified" in instance.command("verify", "--ledger").stdout
