"""`soit login` and `soit token`, as real processes, and the device flow behind them."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.utils import timezone

from apps.authserver.discovery import DEVICE_GRANT
from apps.authserver.models import DeviceRequest
from tests.support.api import Api, text_of
from tests.support.apps import App, answer, query_of
from tests.support.instances import SOIT, Instance


@pytest.fixture
def terminal(server, tmp_path):
    instance = Instance(tmp_path)
    # As a browser, `true` opens nothing.
    instance.environment = {"SOIT_URL": server, "XDG_CONFIG_HOME": str(tmp_path), "BROWSER": "/bin/true"}
    return instance


@contextmanager
def logging_in(terminal, *options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([SOIT, "login", *options], env=terminal.environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def address_shown_by(process):
    assert "Go on in your browser" in process.stderr.readline()
    return process.stderr.readline().strip()


@pytest.mark.lengthy
def test_a_user_signs_in_through_the_browser_and_many_agents_get_tokens_at_once(server, empty, terminal):
    user = empty.member("user")
    with logging_in(terminal) as process:
        address = address_shown_by(process)
        assert user.pages.http.get(query_of(address)["redirect_uri"] + "?code=x&state=é").status_code == 400
        assert "terminal" in user.pages.http.get(answer(user.pages, address).headers["Location"]).text
        assert f"as {user.email}, user of the workspace {empty.name}" in process.communicate()[0]

    # Each of them finds the saved access token useless, and wants to refresh it.
    saved = terminal.folder / "soit" / "login.json"
    saved.write_text(json.dumps({**json.loads(saved.read_text()), "access_token": "expired"}))
    with ThreadPoolExecutor() as pool:
        printed = list(pool.map(lambda _: terminal.command("token", SOIT_API_KEY="soit_x").stdout, range(3)))

    agents = [Api(server, re.fullmatch(r"(\S+)\n", one)[1]) for one in printed]
    assert [agent.get("/me")["email"] for agent in agents] == [user.email] * 3
    assert [one["scope"] for one in user.all("/me/sessions") if one["app"]] == ["run", "account"]
    terminal.command("logout")
    assert [agent.send("GET", "/me").status_code for agent in agents] == [401] * 3
    refused = terminal.command("token", expect=1)
    assert (refused.stdout, refused.stderr.endswith("Run `soit login`.\n")) == ("", True)


@pytest.mark.lengthy
def test_a_denied_sign_in_saves_nothing(empty, terminal):
    with logging_in(terminal, "--browser") as process:
        pages = empty.owner.pages
        pages.http.get(answer(pages, address_shown_by(process), "deny").headers["Location"])

        assert ("denied" in process.communicate()[1], process.returncode) == (True, 1)
    assert list(terminal.folder.iterdir()) == []


@pytest.mark.lengthy
def test_a_machine_with_no_browser_signs_in_with_a_code(server, empty, terminal):
    del terminal.environment["BROWSER"]
    with logging_in(terminal) as process:
        page, code = re.search(r"open (\S+) and enter the code (\S+)", process.stderr.readline()).groups()
        assert "is signed in" in text_of(empty.owner.pages.post(page, code=code, answer="allow"))

        assert f"as {empty.owner.email}" in process.communicate()[0]


class Device(App):
    def __init__(self, url):
        super().__init__(url, "soit-cli")
        self.asked = self.post("device-authorization").raise_for_status().json()

    def poll(self):
        self.tokens = self.post(
            "token", grant_type=DEVICE_GRANT, device_code=self.asked["device_code"]
        ).json()
        return self.tokens.get("error") or self.tokens["scope"]


def test_a_device_waits_until_a_person_has_typed_its_code_and_agreed(server, empty):
    device, pages = Device(server), empty.owner.pages
    typed = f" {device.asked['user_code'].lower().replace('-', ' ')} "

    assert "It asked from 127.0.0.1" in text_of(pages.post("/device", code=typed))
    assert device.poll() == "authorization_pending"
    DeviceRequest.objects.update(polled_at=timezone.now().replace(year=3000))
    assert device.poll() == "slow_down"
    pages.post("/device", code=typed, answer="allow")
    assert "No sign-in waits" in text_of(
        empty.member("dev").pages.post("/device", code=typed, answer="allow")
    )

    assert (device.poll(), Api(server, device.token).get("/me")["email"]) == ("account", empty.owner.email)
    assert device.poll() == "invalid_grant"


def test_a_device_that_is_denied_late_or_not_the_command_gets_nothing(server, empty, app):
    denied, pages = Device(server), empty.owner.pages
    pages.post("/device", code=denied.asked["user_code"], answer="deny")
    assert denied.poll() == "access_denied"

    late = Device(server)
    stolen = app.post("token", grant_type=DEVICE_GRANT, device_code=late.asked["device_code"])
    assert [one.json()["error"] for one in (stolen, app.post("device-authorization"))] == [
        "unauthorized_client"
    ] * 2
    DeviceRequest.objects.update(expires_at=timezone.now())
    assert "No sign-in waits" in text_of(pages.post("/device", code=late.asked["user_code"], answer="allow"))
    assert late.poll() == "expired_token"


def test_guessing_a_devices_code_is_throttled(server, empty):
    device, pages = Device(server), empty.owner.pages
    for _ in range(10):
        pages.post("/device", code="AAAA-AAAA")

    refused = pages.post("/device", code=device.asked["user_code"], answer="allow")

    assert ("too many attempts" in text_of(refused), device.poll()) == (True, "authorization_pending")
