"""Busy callers stand back for a light request, and only for so long."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.core.http import precedence


@pytest.fixture
def clock(monkeypatch):
    """The time, which passes only while a thread stands back."""
    now = [1000.0]

    class Waiting(threading.Condition):
        def wait(self, timeout):
            now[0] += timeout + 1e-9

    monkeypatch.setattr(precedence, "time", type("Time", (), {"monotonic": staticmethod(lambda: now[0])}))
    monkeypatch.setattr(precedence, "_changed_for_threads", Waiting())
    monkeypatch.setattr(precedence, "_working_until", {"light": float("inf")})
    monkeypatch.setattr(precedence, "_free_until", 0.0)
    return now


def test_others_stand_back_and_the_light_caller_does_not(clock):
    assert (precedence.must_stand_back("busy"), precedence.must_stand_back("light")) == (True, False)


def test_light_requests_without_end_leave_a_busy_caller_a_third_of_the_time(clock):
    began, worked, threads = clock[0], 0, precedence.Threads("busy")
    for _ in range(1000):
        if threads.must_stand_back:
            threads.stand_back()
        clock[0], worked = clock[0] + 0.001, worked + 0.001

    assert 0.33 <= worked / (clock[0] - began) < 0.4


def test_the_free_time_is_for_one_of_a_callers_threads(clock):
    threads = precedence.Threads("busy")
    threads.stand_back()

    with ThreadPoolExecutor(1) as other:

        def who_stands_back():
            return threads.must_stand_back, other.submit(lambda: threads.must_stand_back).result()

        assert who_stands_back() == (False, True)
        other.submit(threads.stand_back).result()
        assert who_stands_back() == (True, False)
