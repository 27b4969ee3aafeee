import html
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.notifications.endpoints import signed_headers
from tests.support.api import Api
from tests.support.graphs import orders, refund, value

SECRET = "whsec_c2lnbmluZy1zZWNyZXQtZm9yLXRlc3Rz"


@pytest.fixture
def deliver(api):
    api.post("/secrets", {"name": "signing", "value": SECRET, "hosts": ["shop.example.com"]})
    api.define({"pay": refund("{{ input.order }}")}, input_schema={"required": ["order"]})
    url = api.post("/triggers", {"name": "hook", "workflow": "flow", "secret_id": "signing"})["url"]

    def send(content, delivery_id="msg_1", secret=SECRET, age=0, instead=None, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        signed = signed_headers(secret, delivery_id, int(time.time()) - age, body)
        return Api(api.url).send("POST", url, instead or body, headers=signed | headers)

    return send


def test_a_delivery_starts_one_run_however_often_it_comes(api, shop, deliver):
    with ThreadPoolExecutor(5) as sender:
        answers = [one.json() for one in sender.map(deliver, [{"order": "7"}] * 5)]
    other = deliver({"order": "8"}, "msg_2")

    assert sorted(one["idempotent_replay"] for one in answers) == [False, True, True, True, True]
    [run_id] = {one["run_id"] for one in answers}
    run, _ = api.ended({"id": run_id}), api.ended({"id": other.json()["run_id"]})
    assert (other.status_code, sorted(orders(shop)), run["untrusted"]) == (202, ["7", "8"], True)
    assert run["metadata"] == {"trigger": "hook", "delivery_id": "msg_1"}
    assert [one["delivery_id"] for one in api.all("/triggers/hook/deliveries")] == ["msg_2", "msg_1"]


def test_what_is_not_rightly_signed_starts_nothing(api, deliver):
    order = {"order": "7"}

    answers = [
        deliver(order, secret="another"),
        deliver(order, instead=b'{"order": "8"}'),
        deliver(order, age=301),
        deliver(order, age=-400),
        deliver(order, "a.b"),
        *(
            deliver(order, **{name: value})
            for name, value in [
                ("webhook-id", "msg_2"),
                ("webhook-signature", ""),
                ("webhook-timestamp", "now"),
            ]
        ),
    ]

    assert ({answer.status_code for answer in answers}, api.all("/runs")) == ({401}, [])


def test_a_delivery_that_is_refused_does_not_use_up_its_id(api, deliver):
    refused = [deliver(b"{"), deliver({})]
    api.patch("/triggers/hook", {"enabled": False})
    refused.append(deliver({"order": "7"}))
    api.patch("/triggers/hook", {"enabled": True})

    assert [answer.status_code for answer in refused] == [400, 400, 403]
    assert deliver({"order": "7"}).json()["idempotent_replay"] is False


def test_a_template_makes_the_input_and_what_it_yields_stays_text(api, model, deliver):
    api.patch("/triggers/hook", {"workflow": None, "agent": "support", "input": "{{ id }}: {{ body.title }}"})

    api.ended({"id": deliver({"title": "{{ id }}"}).json()["run_id"]})

    assert model.received[0].json["messages"][-1]["content"] == "msg_1: {{ id }}"
    assert api.refused("PATCH", "/triggers/hook", {"input": "{{ nope }}"})["details"]["field"] == "input"
    assert "used by trigger hook" in api.refused("DELETE", "/secrets/signing")["message"]


def test_a_trigger_stops_with_its_principal(api, deliver):
    api.post("/service-accounts", {"name": "robot", "role": "dev"})
    api.patch("/triggers/hook", {"run_as": "robot"})

    api.ok("DELETE", "/service-accounts/robot")

    assert (deliver({"order": "7"}).status_code, api.get("/triggers/hook")["status"]) == (403, "stopped")


@pytest.mark.parametrize(
    ("kind", "name", "given"),
    [("agent", "support", {"order": "{{ body.id }}"}), ("agent", "support", [1]), ("workflow", "flow", {})],
)
def test_saving_the_form_unchanged_keeps_the_input(api, kind, name, given):
    api.post("/secrets", {"name": "key", "value": "whsec_c2lnbmluZw==", "hosts": ["shop.example.com"]})
    api.define({"one": value()})
    api.post("/triggers", {"name": "in", kind: name, "secret_id": "key", "input": given})
    page = html.unescape(api.pages.get("/console/triggers/in/").text)
    shown = {
        f"values-{part}": re.findall(f'name="values-{part}" value="(.*)" aria', page)
        for part in ("name", "value")
    }
    shown["text"] = re.search(r'name="text"[^>]*>\n?(.*?)</textarea', page, re.S)[1]

    saved = api.pages.post(
        "/console/triggers/in/", subject=f"{kind}:{name}", run_as=api.email, secret_id="key", **shown
    )

    assert (saved.status_code, api.get("/triggers/in")["input"]) == (302, given)
