"""Signs the `soit` command in by OAuth: in this machine's browser, or with a code for another's."""

import base64
import hashlib
import os
import queue
import secrets
import sys
import threading
import time
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from soit_site.cli.client.connection import Client
from soit_site.cli.output import Problem, note

CLIENT_ID = "soit-cli"
WAIT_SECONDS = 600

_TOO_LATE = "Nobody answered in time. Run `soit login` again."
_REFUSALS = {"access_denied": "The sign-in was denied in the browser.", "expired_token": _TOO_LATE}


def has_a_browser() -> bool:
    if os.environ.get("BROWSER"):
        return True
    has_a_screen = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return has_a_screen and "SSH_CONNECTION" not in os.environ


def in_this_browser(client: Client) -> dict[str, Any]:
    """The authorization code flow, with PKCE. The browser brings the code back to a loopback port."""
    # If the instance is down, say so here, and not with an error in the browser.
    client.call("GET", "schemas")
    verifier = secrets.token_urlsafe(48)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    with _Listener() as listener:
        shared = {"client_id": CLIENT_ID, "redirect_uri": f"http://127.0.0.1:{listener.server_port}/callback"}
        query = {"response_type": "code", "state": listener.state, **shared}
        query |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        address = f"{client.url}/oauth/authorize?{urlencode(query)}"
        note(f"Go on in your browser. If none opens, use `soit login --device`, or open this:\n{address}")
        # Opening some browsers returns only once they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        code = _unless_refused(listener.wait()).get("code", "")
    trade = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier, **shared}
    return _unless_refused(client.post_form("token", **trade))


def on_another_device(client: Client) -> dict[str, Any]:
    """The device flow (RFC 8628)."""
    asked = _unless_refused(client.post_form("device-authorization", client_id=CLIENT_ID))
    note(f"In any browser, open {asked['verification_uri']} and enter the code {asked['user_code']}")
    grant = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "client_id": CLIENT_ID}
    pause, deadline = asked["interval"], time.monotonic() + asked["expires_in"]
    while time.monotonic() + pause < deadline:
        time.sleep(pause)
        answer = client.post_form("token", device_code=asked["device_code"], **grant)
        if answer.get("error") in ("slow_down", "temporarily_unavailable"):
            pause += 5
        elif answer.get("error") != "authorization_pending":
            return _unless_refused(answer)
    raise Problem(_TOO_LATE)


def _unless_refused(answer: dict[str, Any]) -> dict[str, Any]:
    if error := answer.get("error"):
        reason = answer.get("error_description") or error
        raise Problem(_REFUSALS.get(error) or f"The sign-in failed: {reason}")
    return answer


class _Listener(ThreadingHTTPServer):
    """It has threads, since a browser may open a connection and send nothing on it."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Callback)
        self.state = secrets.token_urlsafe(24)
        self.answers: queue.Queue[dict[str, str]] = queue.Queue()

    def wait(self) -> dict[str, str]:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        try:
            return self.answers.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise Problem(_TOO_LATE) from None
        finally:
            self.shutdown()


class _Callback(BaseHTTPRequestHandler):
    server: _Listener

    def do_GET(self) -> None:
        answer = dict(parse_qsl(urlsplit(self.path).query))
        if not secrets.compare_digest(answer.get("state", "").encode(), self.server.state.encode()):
            self._say(400, "This is not the answer that soit login is waiting for.")
            return
        self._say(200, "You can close this page, and go back to your terminal.")
        self.server.answers.put(answer)

    def _say(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: Any, **__: Any) -> None:
        """Logs nothing, since a request's line has the code."""
