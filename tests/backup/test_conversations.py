"""Conversations outlast a backup, a change of keys and an upgrade."""

import pytest

from tests.backup.scenes import instance_in, query
from tests.gateway.test_recognition import CHAT, said
from tests.support import openai
from tests.support.doors import Doors, run_of
from tests.support.files import attachment, noise, png
from tests.support.furniture import furnish
from tests.support.network import eventually

pytestmark = pytest.mark.lengthy

SUMS = "SELECT key, conversation_id, key_line, lineage, amount, reserved FROM ledger_conversationspend"


def turn(api, *texts, **more):
    with Doors(api) as doors:
        return run_of(api, doors.post(CHAT, messages=said(*texts), **more))


def test_a_conversation_goes_on_after_its_keys_have_changed_and_it_was_restored(tmp_path, shop, model):
    file, model.default = tmp_path / "soit.backup", openai.whole("1")
    with instance_in(tmp_path / "old", SOIT_ENCRYPTION_KEYS="old") as old:
        server = old.serve()
        furnish(api := old.admin(), shop, model)
        _, second = turn(api, "A"), turn(api, *"A1B")
        eventually(lambda: api.all("/runs?q=B"))
        # One is kept in a row, and the other in a file.
        pictures = [png(), noise()]
        attached = api.run(attachments=[attachment(data=one) for one in pictures])
        server.terminate()
        server.wait()
        old.command("rotate-keys", SOIT_ENCRYPTION_KEYS="new,old")
        old.command("backup", file, SOIT_ENCRYPTION_KEYS="new")

    with instance_in(tmp_path / "new", SOIT_ENCRYPTION_KEYS="new") as new:
        assert "Restored. Verified: " in new.command("restore", file).stdout
        new.serve()
        api = new.admin()

        assert api.get(f"/runs/{second['id']}")["input"]["messages"] == said(*"A1B")
        assert [run["id"] for run in api.all("/runs?q=B")] == [second["id"]]
        paths = [f"/runs/{attached['id']}/files/{one['file_id']}" for one in attached["attachments"]]
        assert [api.send("GET", path).content for path in paths] == pictures
        # The restore's hold refuses it, and it is recorded all the same.
        assert turn(api, *"A1B1C")["conversation_id"] == second["conversation_id"]
        assert query(new, "SELECT count(*) FROM ledger_part") == [(4,)]
        eventually(lambda: api.all("/runs?q=C"))


def test_the_upgrade_adds_up_what_each_thread_has_spent(tmp_path, shop, model):
    with instance_in(tmp_path / "old") as instance:
        server = instance.serve()
        furnish(api := instance.admin(), shop, model)
        api.apply(agents=[{"name": "boss", "model": "fast", "agents": ["support"]}])
        model.will(openai.calls(("support", {"input": "Help"})))
        api.run(agent="boss", thread_id="t")
        turn(api, "A", headers={"X-Soit-Thread": "ticket-7"})
        api.run()
        server.terminate()
        server.wait()
        expected = sorted(query(instance, SUMS))

        instance.command("manage", "migrate", "ledger", "0016")
        instance.command("migrate")

        assert (sorted(query(instance, SUMS)), len(expected)) == (expected, 4)
