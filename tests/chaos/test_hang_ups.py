"""A client hangs up on one web process, and its repeat reaches another."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chaos.fleet import Fleet
from tests.gateway.test_hang_ups import FLOW, INVOKE, post, run_id, sent
from tests.support.api import Api
from tests.support.furniture import furnish
from tests.support.graphs import refund
from tests.support.network import eventually

pytestmark = [pytest.mark.chaos, pytest.mark.postgres, pytest.mark.redis]


def test_a_repeat_waits_to_hear_whether_the_first_client_has_left(tmp_path, model, shop):
    with Fleet(tmp_path, lease=300, webs=2, workers=1) as fleet, ThreadPoolExecutor(2) as pool:
        furnish(first := fleet.instance.admin(), shop, model)
        first.define({"pay": refund()})
        stalling, other = fleet.of("serve")
        second = Api(other.url, first.token)

        def questions():
            return [asked for (asked,) in fleet.query("SELECT asked FROM ledger_requestinflight")]

        def hold_writes(count):
            eventually(lambda: questions() == [])
            shop.received.clear()
            shop.release.clear()
            shop.will(*[shop.hang] * count)

        def stall_and_hang(request):
            # From the moment of the write, it can neither notice the hang-up nor tell anyone anything.
            stalling.process.send_signal(signal.SIGSTOP)
            return shop.hang(request)

        for request in (INVOKE, FLOW):
            hold_writes(0)
            shop.will(stall_and_hang)
            with sent(first, *request):
                eventually(lambda: shop.received)
                assert questions() == [0]
            repeat = pool.submit(post, second, *request)
            eventually(lambda: 1 in questions())
            stalling.process.send_signal(signal.SIGCONT)
            shop.release.set()

            assert (repeat.result()["idempotent_replay"], len(shop.received)) == (True, 1)

            hold_writes(2)
            staying = [pool.submit(post, first, *request)]
            eventually(lambda: questions() == [0])
            staying.append(pool.submit(post, second, *request))
            eventually(lambda: len(shop.received) == 2)
            assert fleet.query("SELECT 1 FROM ledger_requestinflight WHERE confirmed = 1")
            shop.release.set()

            assert len({run_id(one.result()) for one in staying}) == 2
