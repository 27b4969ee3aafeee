"""A web process dies or stops while it holds an answer, and the client's retry reaches another."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chaos.fleet import Fleet
from tests.gateway.test_authorisations import APPROVAL
from tests.gateway.test_client_calls import REFUND
from tests.gateway.test_hang_ups import post, sent
from tests.support.api import Api
from tests.support.doors import BODIES
from tests.support.furniture import furnish
from tests.support.network import eventually
from tests.support.providers import Turn

pytestmark = [pytest.mark.chaos, pytest.mark.postgres, pytest.mark.redis]

REQUEST = "/v1/messages", BODIES["messages"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_restart_spends_no_approval_and_the_retry_rejoins(tmp_path, model, shop, fault):
    fleet = Fleet(tmp_path, lease=300, webs=2, workers=1, SOIT_SHUTDOWN_SECONDS="1")
    with fleet, ThreadPoolExecutor(1) as pool:
        furnish(first := fleet.instance.admin(), shop, model)
        first.apply(rules=[APPROVAL])
        model.default = Turn("", REFUND)
        going, other = fleet.of("serve")
        second = Api(other.url, first.token)

        with sent(first, *REQUEST) as connection:
            [held] = eventually(second.pending)
            # An equal request of another client gets an answer of its own.
            separate = pool.submit(post, second, *REQUEST)
            newest, _ = eventually(lambda: len(found := second.pending()) == 2 and found)
            second.post(f"/approvals/{newest['id']}/reject")
            assert separate.result()["stop_reason"] == "end_turn"
            going.process.send_signal(fault)
            if fault == signal.SIGTERM:
                response = connection.getresponse()
                assert (response.status, "restarting" in json.load(response)["error"]["message"]) == (
                    503,
                    True,
                )
            retry = pool.submit(post, second, *REQUEST)
            second.post(f"/approvals/{held['id']}/approve")

        assert (retry.result()["content"][-1]["input"], len(model.received)) == (REFUND[1], 2)
        assert len(second.all("/approvals")) == 2
