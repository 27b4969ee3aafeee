"""A revoked sign-in, key, membership or grant fails on its next use at every door, and its streams close."""

import json
import threading
from contextlib import ExitStack, contextmanager

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from tests.support.api import Pages, http_client
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.workspaces import PASSWORD

NEW_PASSWORD = {"current_password": PASSWORD, "new_password": "another long phrase"}


class Scene:
    """A member who reaches a restricted agent through a group's grant, with each kind of credential."""

    def __init__(self, workspace):
        self.owner, self.member = workspace.owner, workspace.member("dev")
        self.owner.patch("/agents/support", {"restricted": True})
        self.owner.post("/groups", {"name": "team", "members": [self.member.email]})
        self.grant = self.owner.post("/grants", {"agent": "support", "group": "team", "permission": "run"})
        self.key = self.member.with_key("write")

    def headers(self, credential):
        if credential == "cookie":
            cookie = Pages.signed_in(self.owner.url, self.member.email, PASSWORD).http.cookies["soit_session"]
            return {"Cookie": f"soit_session={cookie}", "Origin": self.owner.url}
        return {"Authorization": f"Bearer {(self.key if credential == 'key' else self.member).token}"}


ENDINGS = {
    "logout": lambda s: s.member.post("/logout"),
    "other sessions": lambda s: s.member.post("/me/sessions/revoke-all"),
    "password": lambda s: s.member.post("/me/password", NEW_PASSWORD),
    "sessions by owner": lambda s: s.owner.post(f"/members/{s.member.email}/sessions/revoke-all"),
    "second factor required": lambda s: s.owner.ok("PUT", "/sign-in-policy", {"require_mfa": True}),
    "key": lambda s: s.owner.ok("DELETE", f"/api-keys/{s.key.key_id}"),
    "membership": lambda s: s.owner.ok("DELETE", f"/members/{s.member.email}"),
    "grant": lambda s: s.owner.ok("DELETE", f"/grants/{s.grant['id']}"),
    "place in group": lambda s: s.owner.patch("/groups/team", {"members": []}),
    "group": lambda s: s.owner.ok("DELETE", "/groups/team"),
    "account": lambda s: s.member.post("/me/closure"),
}
EVERY = ("token", "cookie", "key")
SHUT_OUT = {
    **dict.fromkeys(ENDINGS, EVERY),
    "logout": ("token",),
    "other sessions": ("cookie",),
    "password": ("cookie",),
    "sessions by owner": ("token", "cookie"),
    "key": ("key",),
}


def opens(url, run, headers):
    """Whether each door lets these headers in."""
    with http_client(url, headers=headers) as http:
        paths = [f"/api/v1/runs/{run['id']}", f"/api/v1/runs/{run['id']}/stream"]
        paths += [f"/console/runs/{run['id']}/"] if "Cookie" in headers else []
        found = []
        if "Authorization" in headers:
            call = {"name": "support", "arguments": {}}
            reply = http.post(
                "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            )
            found.append("result" in reply.json())
        for path in paths:
            with http.stream("GET", path) as response:
                found.append(response.status_code == 200)
    try:
        with socket_to(url, run, headers):
            return {*found, True}
    except InvalidStatus:
        return {*found, False}


def socket_to(url, run, headers):
    return connect(
        f"ws{url.removeprefix('http')}/ws/runs/{run['id']}", additional_headers=headers, proxy=None
    )


@contextmanager
def streams(url, run, headers):
    """Yields a function that waits for both to close, and returns the type of the last event of each."""
    with (
        http_client(url, headers=headers) as http,
        http.stream("GET", f"/api/v1/runs/{run['id']}/stream") as response,
        socket_to(url, run, headers) as socket,
    ):

        def last_events():
            sent = [line[6:] for line in response.iter_lines() if line.startswith("data: ")]
            messages = []
            with pytest.raises(ConnectionClosedError):
                messages.extend(socket)
            return [json.loads(events[-1])["type"] for events in (sent, messages)]

        yield last_events


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_door_shuts_and_every_stream_closes(server, workspace, model, ending):
    scene = Scene(workspace)
    model.will(model.hang)
    run, headers = scene.owner.start(), {credential: scene.headers(credential) for credential in EVERY}
    assert [opens(server, run, one) for one in headers.values()] == [{True}] * 3

    with ExitStack() as stack:
        waits = [stack.enter_context(streams(server, run, headers[one])) for one in SHUT_OUT[ending]]
        ENDINGS[ending](scene)

        assert {one: opens(server, run, headers[one]) for one in EVERY} == {
            one: {one not in SHUT_OUT[ending]} for one in EVERY
        }
        assert [wait() for wait in waits] == [["error", "error"]] * len(waits)


@pytest.mark.parametrize("ending", ["sessions by owner", "membership"])
def test_the_admin_shuts_too(workspace, ending):
    scene = Scene(workspace)
    scene.owner.patch(f"/members/{scene.member.email}", {"role": "admin"})
    assert scene.member.pages.http.get("/admin/").status_code == 200

    ENDINGS[ending](scene)

    assert scene.member.pages.http.get("/admin/").headers["Location"].startswith("/accounts/")


@pytest.mark.parametrize(
    ("ending", "stops"),
    [
        *((ending, True) for ending in ("key", "membership", "grant", "place in group", "account")),
        *((ending, False) for ending in ("logout", "sessions by owner")),
    ],
)
def test_a_run_depends_on_the_membership_the_grant_and_the_key_and_not_on_the_sign_in(
    workspace, model, shop, ending, stops
):
    scene, go_on = Scene(workspace), threading.Event()
    model.will(lambda request: go_on.wait(30) and calls(("refund", {"order": "7"})))
    run = (scene.key if ending == "key" else scene.member).start()
    eventually(lambda: model.received)

    ENDINGS[ending](scene)
    go_on.set()

    assert scene.owner.settled(run)["status"] == ("failed" if stops else "succeeded")
    assert (len(shop.received), len(model.received)) == ((0, 1) if stops else (1, 2))
