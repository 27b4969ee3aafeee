"""The headers that say what a call cost, and what its tightest budget has left."""

import pytest

from tests.support.doors import BODIES
from tests.support.upstream import Answer


def receipt_of(response):
    return response.headers.get("X-Soit-Cost"), response.headers.get("X-Soit-Budget-Remaining")


@pytest.mark.parametrize("door", BODIES)
def test_an_answer_has_its_cost_and_a_stream_what_was_left_before_it(api, doors, door):
    assert receipt_of(doors.post(door)) == ("0.0002", None)
    api.apply(budgets=[{"name": "wide", "amount": 50}, {"name": "tight", "amount": 1}])

    assert receipt_of(doors.post(door)) == ("0.0002", "0.9996")
    assert receipt_of(doors.post(door, stream=True)) == (None, "0.9996")


def test_the_cost_is_of_every_attempt_and_is_left_out_if_it_is_unknown(api, doors, model):
    model.will(Answer("", 502))

    response = doors.post("messages")

    assert (
        receipt_of(response)[0] == api.get(f"/runs/{response.headers['X-Soit-Run-Id']}")["cost"] != "0.0002"
    )
    api.patch("/models/fast", {"price": None})
    assert receipt_of(doors.post("messages")) == (None, None)


def test_a_direct_call_has_them_too(api):
    api.post("/budgets", {"name": "cap", "amount": 1})

    assert receipt_of(api.invoke("refund", {"order": "7"})) == ("0.002", "0.998")
