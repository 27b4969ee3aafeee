"""Two of each process in production mode, on PostgreSQL, Redis, Vault and S3."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chaos.fleet import Fleet
from tests.chaos.people import People
from tests.chaos.reckoning import reckon
from tests.chaos.storm import come_to_rest
from tests.chaos.workspace import furnish_for_jobs
from tests.chaos.world import World
from tests.support import programs
from tests.support.api import Api
from tests.support.backends import PRODUCTION, S3, Vault
from tests.support.columns import ENCRYPTION_KEY
from tests.support.furniture import SHOP_TOKEN
from tests.support.instances import Instance
from tests.support.knowledge import HANDBOOK, Base
from tests.support.network import eventually
from tests.support.upstream import Answer

pytestmark = [
    pytest.mark.postgres,
    pytest.mark.redis,
    pytest.mark.vault,
    pytest.mark.s3,
    pytest.mark.lengthy,
    pytest.mark.timeout(900),
]

RECEIPT = {"receipt": "x" * 140_000}


class SoundWorld(World):
    """Its shop always answers, at a length that goes to S3. So any call in doubt is the product's doing."""

    REPORTED = 1

    def refund(self, request):
        assert request.headers["Authorization"] == f"Bearer {SHOP_TOKEN}"
        self.take_effect(request)
        time.sleep(0.2)
        return Answer(RECEIPT)


def under_load(people, act):
    is_over, numbers = threading.Event(), itertools.count()

    def keep_working():
        while not is_over.is_set():
            people.do_job(next(numbers))

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(keep_working) for _ in range(3)]
        try:
            act()
        finally:
            is_over.set()
    for caller in callers:
        caller.result()


def test_it_restarts_one_by_one_under_load_and_its_backup_restores_into_empty_services(tmp_path, shop, model):
    world, file = SoundWorld(1, None), tmp_path / "backup"
    shop.default, model.default = world.refund, world.think

    def more_writes():
        before = len(world.effects)
        eventually(lambda: len(world.effects) > before + 10, seconds=90)

    def restart_each_and_back_up():
        for member in fleet.members:
            more_writes()
            assert fleet.restart(member) == 0
        fleet.instance.command("backup", file, "--with-secrets")
        more_writes()

    with (
        Vault() as vault,
        S3() as s3,
        Fleet(
            tmp_path, 30, webs=2, workers=2, clocks=2, **PRODUCTION | vault.variables | s3.variables
        ) as fleet,
    ):
        keys = furnish_for_jobs(api := fleet.instance.admin(), shop, model)
        document = Base.create(api).add()
        early = api.record(api.run("early.0"))
        people = People(fleet, world, keys, 1)

        under_load(people, restart_each_and_back_up)

        come_to_rest(fleet, people.owner, 120)
        reckoning = reckon(fleet, world, people)
        print(reckoning)
        assert (reckoning.problems, reckoning.left_in_doubt, reckoning.recoveries) == ({}, 0, 0)
        assert fleet.faults.total() == 6
        assert len(s3.names()) > reckoning.writes > 70
        assert fleet.query("SELECT count(*) FROM secrets_secret WHERE vault_version IS NULL") == [(0,)]
        assert "warning" not in fleet.instance.command("check").stdout
        assert "Traceback" not in fleet.instance.log

    (folder := tmp_path / "restored").mkdir()
    with Vault() as vault, S3() as s3, programs.postgres() as database, programs.redis() as redis:
        services = {"SOIT_DATABASE_URL": database, "SOIT_REDIS_URL": redis, **vault.variables, **s3.variables}
        with Instance(folder, **PRODUCTION | services | {"SOIT_ENCRYPTION_KEYS": ENCRYPTION_KEY}) as restored:
            assert "Restored. Verified" in restored.command("restore", file).stdout
            restored.serve()
            restored.start("worker")
            restored.start("clock")
            sent = len(shop.received), len(model.received)

            assert Api(restored.url, api.token).send("GET", "/me").status_code == 401
            api = restored.admin()
            assert api.invoke("refund", {"order": "held"}).json()["code"] == "ON_HOLD"
            assert api.record(early["run"]) == early
            assert api.send("GET", f"{Base(api).path}/documents/{document['id']}/file").text == HANDBOOK
            [hold] = api.all("/holds")
            assert api.get(f"/holds/{hold['id']}")["restore"]["runs"]
            assert (len(shop.received), len(model.received)) == sent

            api.ok("DELETE", f"/holds/{hold['id']}")

            assert api.run("afterwards.0")["output"] == "Done."
            assert api.invoke("refund", {"order": "after"}).json()["result"] == RECEIPT
            assert "failed" not in restored.command("check").stdout
            assert "Verified" in restored.command("verify", "--ledger").stdout
    orders = [order for order, _ in world.effects]
    assert len(orders) == len(set(orders))
