"""Calls the API, with SOIT_API_KEY or with what `soit login` saved."""

import fcntl
import json
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import typer

from apps.core.http.event_stream import EventReader
from soit_client.connection import DEFAULT_URL, Connection
from soit_client.errors import SoitError, not_soit
from soit_site.cli.output import Problem

Workspace = Annotated[
    str, typer.Option(envvar="SOIT_WORKSPACE", help="A workspace's name or id.", show_default=False)
]


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "soit" / "login.json"


def saved_login() -> dict[str, str]:
    try:
        saved = json.loads(login_file().read_bytes())
    except (OSError, ValueError):
        return {}
    return saved if isinstance(saved, dict) else {}


def save_login(values: dict[str, str]) -> None:
    folder = login_file().parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
        json.dump(values, draft)
    Path(draft.name).replace(login_file())


def segment(name: str) -> str:
    return quote(name, safe=":", errors="replace")


class Client:
    def __init__(self, workspace: str = "", url: str = "", *, use_key: bool = True) -> None:
        saved = saved_login()
        self.url = (url or os.environ.get("SOIT_URL") or saved.get("url") or DEFAULT_URL).strip().rstrip("/")
        self._takes_key = use_key
        key = os.environ.get("SOIT_API_KEY", "").strip() if use_key else ""
        # A saved token goes only to the instance that issued it.
        self._saved = saved if saved.get("url") == self.url and not key else {}
        token, workspace = (
            key or self._saved.get("access_token", ""),
            workspace or self._saved.get("workspace", ""),
        )
        with self._as_problems():
            self.connection = Connection(self.url, token, workspace)

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        with self._as_problems(path):
            return self.connection.json_of(self.send(method, path, body=body, **options))

    def send(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        connection = self.connection
        with self._as_problems(path):
            try:
                return connection.send(connection.build(method, path, **options), stream=stream)
            except SoitError as error:
                if error.status != 401 or not self._refresh():
                    raise
            return connection.send(connection.build(method, path, **options), stream=stream)

    def post_form(self, path: str, **fields: str) -> dict[str, Any]:
        """Calls the OAuth server, whose refusals are JSON with an `error`."""
        with self._as_problems():
            request = self.connection.build("POST", f"{self.url}/oauth/{path}", data=fields)
            response = self.connection.send_unchecked(request)
            answer = self.connection.json_of(response)
            if not isinstance(answer, dict) or not (response.is_success or "error" in answer):
                raise not_soit(response, self.url)
        return answer

    def renewed(self) -> Connection:
        """The connection, for use without `send`, which would renew a saved sign-in when it is refused."""
        if self._saved:
            self.call("GET", "me")
        return self.connection

    def events(self, run_id: str) -> Generator[dict[str, Any]]:
        response, reader = self.send("GET", f"runs/{segment(run_id)}/stream", stream=True), EventReader()
        try:
            for chunk in response.iter_bytes():
                yield from map(json.loads, reader.feed(chunk))
        except httpx.HTTPError:
            raise Problem(
                f"The connection was lost. The run goes on: see `soit runs show {run_id}`."
            ) from None
        finally:
            response.close()

    def _refresh(self) -> bool:
        """Renews the access token, and returns whether there is one to retry with.

        Reusing a refresh token ends the session, so concurrent commands take a lock and re-read the saved
        one.
        """
        if not self._saved.get("refresh_token"):
            return False
        with login_file().with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (saved := saved_login()).get("url") != self.url or not saved.get("refresh_token"):
                return False
            if saved.get("access_token") == self.connection.token:
                request = self.connection.build("POST", "refresh", {"refresh_token": saved["refresh_token"]})
                try:
                    response = self.connection.send(request)
                except SoitError:
                    return False
                save_login(
                    saved := saved
                    | {name: response.json()[name] for name in ("access_token", "refresh_token")}
                )
        self.connection.token = saved.get("access_token", "")
        return True

    @contextmanager
    def _as_problems(self, path: str = "") -> Iterator[None]:
        try:
            yield
        except SoitError as error:
            raise (self._problem(error, path) if error.body else Problem(error.message)) from None

    def _problem(self, error: SoitError, path: str) -> Problem:
        message = error.message
        if len(errors := error.details.get("errors", [])) > 1:
            message = "".join(f"\n  {one['field']}: {one['message']}" for one in errors)
        if error.code == "UNAUTHORIZED" and path not in ("login", "login/mfa"):
            state = message if self.connection.token else "You are not signed in."
            message = f"{state} Run `soit login`{', or set SOIT_API_KEY' if self._takes_key else ''}."
        return Problem(f"{error.code}: {message}", error.body)
