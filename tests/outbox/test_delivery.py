import threading
from datetime import datetime, timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from apps.outbox import consumers, dispatch
from apps.outbox.consumers import Consumer
from apps.outbox.models import Delivery
from apps.outbox.services import publish
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.upstream import DROP


@pytest.fixture
def consume(workspace, monkeypatch):
    """Adds a consumer, for this test, that takes this workspace's events and returns the list of them."""
    monkeypatch.setattr(consumers, "_registered", {})
    # The clock announces checkpoints on a timer, so one could arrive in the middle of any test.
    wants = Consumer.wants
    monkeypatch.setattr(
        Consumer, "wants", lambda self, kind: kind != "audit.checkpoint" and wants(self, kind)
    )

    def add(name, then=lambda event: None, **options):
        events = []

        def handle(event):
            if event.workspace_id == workspace.id:
                events.append(event)
                then(event)

        consumers.register(f"{name}-{workspace.name}", Consumer(handle, **options))
        return events

    return add


def fail(event):
    raise ValueError("The pager is down, token=abc123")


def hurry(workspace, **changes):
    """Once its attempt has failed, makes the delivery due at once."""
    with workspace.scope():
        waiting = Delivery.objects.filter(status="pending", lease_expires_at=None).exclude(last_error="")
        eventually(lambda: waiting.update(due_at=timezone.now(), **changes))


def test_consumers_get_the_events_that_they_ask_for(api, model, shop, consume):
    everything, ends = consume("all"), consume("ends", types=["run.*"])
    model.will(calls(("refund", {"order": "private"})))
    shop.will(DROP)
    run = api.run()
    call = api.resolve("happened")

    eventually(lambda: len(api.all("/deliveries?status=delivered")) == 4)

    by_type = {event.type: event for event in everything}
    assert sorted(by_type) == ["run.succeeded", "tool_call.in_doubt", "tool_call.resolved"]
    assert by_type["tool_call.in_doubt"].data["tool_call_id"] == call["id"]
    assert ends == [by_type["run.succeeded"]]
    assert {event.data["run_id"] for event in everything} == {run["id"]}
    assert "private" not in repr(everything)


def test_an_event_goes_with_its_transaction(workspace, consume):
    events = consume("all")
    with workspace.scope():
        for name in ("rolled.back", "committed"):
            with transaction.atomic():
                publish(name, {})
                transaction.set_rollback(name == "rolled.back")

        assert [event.type for event in eventually(lambda: events)] == ["committed"]
        assert Delivery.objects.count() == 1


def test_a_failing_event_dies_after_64_attempts_and_can_be_sent_again(workspace, api, consume):
    is_mended = threading.Event()
    broken, sound = consume("broken", lambda event: is_mended.is_set() or fail(event)), consume("sound")
    api.run()
    hurry(workspace, attempts=62)
    eventually(lambda: api.all("/deliveries?status=pending")[0]["attempts"] == 63)
    hurry(workspace)

    [dead] = eventually(lambda: api.all("/deliveries?status=dead"))

    assert dead["attempts"] == 64
    assert ("ValueError" in dead["last_error"], "pager" in dead["last_error"]) == (True, False)
    assert "Send again" in api.pages.get(f"/admin/outbox/delivery/{dead['id']}/change/").text
    is_mended.set()
    assert api.pages.post(f"/admin/outbox/delivery/{dead['id']}/resend/").status_code == 302
    eventually(lambda: len(api.all("/deliveries?status=delivered")) == 2)
    assert {event.id for event in broken} == {event.id for event in sound}
    assert len(sound) == len(api.all("/audit-events?action=delivery.sent_again")) == 1
    assert api.refused("POST", f"/deliveries/{dead['id']}/resend")["code"] == "CONFLICT"


def test_a_consumer_that_hangs_delays_no_other(workspace, api, consume):
    release = threading.Event()
    consume("a-hangs", lambda event: release.wait(60))
    sound = consume("sound")
    with workspace.scope():
        for number in range(40):
            publish("tick", {"number": number})

    eventually(lambda: len(sound) == 40, seconds=20)

    assert len(api.all("/deliveries?status=pending&limit=200")) >= 40
    release.set()
    eventually(lambda: not api.all("/deliveries?status=pending"))


def test_a_consumer_that_is_too_slow_has_failed(api, consume):
    release = threading.Event()
    consume("slow", lambda event: release.wait(60), timeout_seconds=0.2)
    api.run()

    assert "within 0.2 s" in eventually(lambda: api.all("/deliveries")[0]["last_error"])
    release.set()


def test_a_delivery_whose_holder_vanished_is_made_again(workspace, api, consume):
    release = threading.Event()
    events = consume("stalls", lambda event: len(events) > 1 or (release.wait(60), fail(event)))
    api.run()
    eventually(lambda: events)

    with workspace.scope():
        Delivery.objects.update(lease_expires_at=timezone.now() - timedelta(seconds=1))
    [delivered] = eventually(lambda: api.all("/deliveries?status=delivered"))
    release.set()
    dispatch.finish_deliveries()

    assert api.all("/deliveries") == [delivered]
    assert events[0] == events[1]


def test_checkpoints_are_dropped_after_a_week_and_dead_letters_are_kept(workspace, api):
    long_ago = timezone.now() - timedelta(days=8)
    with workspace.scope():
        for status, at in [("delivered", long_ago), ("delivered", timezone.now()), ("dead", None)]:
            row = Delivery(
                type="t", data={}, consumer="c", status=status, delivered_at=at, created_at=long_ago
            )
            row.event_id = row.id
            row.save()

    eventually(lambda: len(api.all("/deliveries")) < 3)

    dead, recent = api.all("/deliveries")
    assert (dead["status"], recent["status"]) == ("dead", "delivered")
    assert datetime.fromisoformat(recent["delivered_at"]) > long_ago


def test_pauses_double_up_to_an_hour():
    seconds = [dispatch.pause_after(attempts).total_seconds() for attempts in range(1, 64)]

    assert seconds[0] <= 1
    assert seconds[:12] == sorted(seconds[:12])
    assert all(2880 <= pause <= 3600 for pause in seconds[12:])
