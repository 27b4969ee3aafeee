"""One embedded instance is backed up while it runs, goes on, and is then restored elsewhere."""

import stat

import pytest

from apps.observe.seal.notes import keys_in
from tests.backup.scenes import AWKWARD, digests_under, furnished, instance_in, query, sealed
from tests.support.api import Api
from tests.support.knowledge import HANDBOOK, Base
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.seal import bundle, faults_of
from tests.support.upstream import Answer

JANUARY = "/observe/statements/2020-01?format=csv"


@pytest.mark.lengthy
def test_a_restored_instance_has_everything_and_repeats_no_write_unasked(tmp_path, shop, model):
    file = tmp_path / "soit.backup"
    with instance_in(tmp_path / "old") as old:
        old.serve()
        api = furnished(old, shop, model)
        document = Base.create(api).add()
        shop.will(Answer({**AWKWARD, "long": "x" * 140_000}))
        ended = api.invoke("lookup", {"order": "1"}).json()
        model.will(says("Before."), says("After."))
        searched = [api.run("Heron")["id"]]
        eventually(lambda: api.all("/runs?q=heron"))
        key, waiting = api.with_key("read"), api.flow()
        invitation = api.post("/invitations", {"email": "gone@example.com", "role": "owner"})
        checkpoint, record = sealed(old, api), api.record(ended)
        query(old, "UPDATE observe_costsum SET day = '2020-01-01'")
        statement = api.send("GET", JANUARY).content
        assert b"tool:http:lookup" in statement
        # So that only the stored statement has them.
        query(old, "DELETE FROM observe_costsum")

        assert "holds the data folder's keys" in old.command("backup", file).stdout

        assert api.steer(waiting, "resume", input={"word": "yes"})["status"] == "succeeded"
        (later := tmp_path / "later").write_text(sealed(old, api))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [request.method for request in shop.received] == ["GET", "POST"]

    with instance_in(tmp_path / "new") as new:
        said = new.command("restore", file).stdout
        assert "Restored. Verified: " in said
        assert "Sign-ins ended: 1. Runs paused: 1." in said
        for part in ("keys", "artifacts"):
            assert digests_under(new.folder / "data" / part) == digests_under(old.folder / "data" / part)
        new.serve()
        assert Api(new.url, api.token).refused("GET", "/me")["status"] == 401
        joining = {"token": invitation["token"], "password": "a long new password"}
        assert Api(new.url).refused("POST", "/invitations/accept", joining)["status"] == 404
        api = new.admin()
        assert api.record(ended) == record
        assert api.send("GET", JANUARY).content == statement
        assert api.send("GET", f"{Base(api).path}/documents/{document['id']}/file").text == HANDBOOK
        assert api.invoke("lookup", {"order": "2"}).json()["code"] == "ON_HOLD"

        [hold] = api.all("/holds")
        shown = api.get(f"/holds/{hold['id']}")["restore"]
        assert [(run["id"], run["may_have_called"]) for run in shown["runs"]] == [
            (waiting["id"], ["tool:http:refund"])
        ]
        assert [one["id"] for one in shown["api_keys"]] == [key.key_id]
        assert shown["invitations"] == ["gone@example.com"]
        api.ok("DELETE", f"/holds/{hold['id']}")

        assert api.invoke("lookup", {"order": "2"}).json()["status"] == "succeeded"
        assert Base(api).found("trains") == ["Book trains through the office."]
        assert api.settled(waiting)["status"] == "paused"
        assert [request.method for request in shop.received] == ["GET", "POST", "GET"]

        searched.insert(0, api.run("Heron")["id"])
        eventually(lambda: [run["id"] for run in api.all("/runs?q=heron")] == searched)

        [restart] = api.all("/audit-events?action=seal.restarted")
        assert restart["details"]["checkpoint"] == checkpoint
        assert eventually(lambda: sealed(new, api)).split("\n")[0] != checkpoint.split("\n")[0]
        trusted = keys_in(api.send("GET", "/audit/key").text)
        assert faults_of(bundle(api, {"id": ended["run_id"]}), trusted) == []

    (kept := tmp_path / "kept").write_text(checkpoint)
    assert "Verified" in new.command("verify", "--ledger", "--checkpoint", kept).stdout
    lost = new.command("verify", "--ledger", "--checkpoint", later, expect=1)
    assert "checkpoint" in lost.stdout + lost.stderr
