"""Calls the API, with SOIT_API_KEY or with what `soit login` saved."""

import fcntl
import json
import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import typer

from apps.core.http.event_stream import EventReader
from soit_site.cli.output import Problem

DEFAULT_URL = "http://127.0.0.1:9200"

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
        key = os.environ.get("SOIT_API_KEY", "").strip() if use_key else ""
        # A saved token goes only to the instance that issued it.
        self._saved = saved if saved.get("url") == self.url and not key else {}
        self.token = key or self._saved.get("access_token", "")
        self.workspace = workspace or self._saved.get("workspace", "")
        try:
            base = httpx.URL(f"{self.url}/api/v1/")
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https"):
            raise Problem(f"{self.url!r} is not a URL such as {DEFAULT_URL}. Check --url and SOIT_URL.")
        is_local = base.host in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            base_url=base, timeout=httpx.Timeout(150, connect=10), trust_env=not is_local
        )

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        if body is not None:
            options["content"] = json.dumps(body).encode()
        response = self.send(method, path, **options)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise self._not_soit(response) from None

    def send(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        response = self._send_once(method, path, stream, options)
        if response.status_code == 401 and self._refresh():
            response = self._send_once(method, path, stream, options)
        if not response.is_success:
            raise self._problem(response)
        return response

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

    def _send_once(self, method: str, path: str, stream: bool, options: dict[str, Any]) -> httpx.Response:
        given = {"Authorization": self.token and f"Bearer {self.token}", "X-Workspace": self.workspace}
        headers = {name: value for name, value in {**given, **options.get("headers", {})}.items() if value}
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise Problem("A key or a workspace's name has a character that does not belong. Enter it again.")
        try:
            request = self._http.build_request(method, path, **{**options, "headers": headers})
            return self._http.send(request, stream=stream)
        except httpx.HTTPError as error:
            raise Problem(
                f"{self.url} did not answer ({error}). Start it with `soit serve`, or set SOIT_URL."
            ) from None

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
            if saved.get("access_token") == self.token:
                body = {"json": {"refresh_token": saved["refresh_token"]}}
                if not (response := self._send_once("POST", "refresh", False, body)).is_success:
                    return False
                save_login(
                    saved := saved
                    | {name: response.json()[name] for name in ("access_token", "refresh_token")}
                )
        self.token = saved.get("access_token", "")
        return True

    def _problem(self, response: httpx.Response) -> Problem:
        try:
            body = json.loads(response.read())
            code, message, errors = body["code"], body["message"], body["details"].get("errors", [])
        except (ValueError, TypeError, KeyError):
            return self._not_soit(response)
        if len(errors) > 1:
            message = "".join(f"\n  {error['field']}: {error['message']}" for error in errors)
        if code == "UNAUTHORIZED" and not response.url.path.endswith(("/login", "/login/mfa")):
            message = (
                f"{message if self.token else 'You are not signed in.'} Run `soit login`, or set "
                "SOIT_API_KEY."
            )
        return Problem(f"{code}: {message}", body)

    def _not_soit(self, response: httpx.Response) -> Problem:
        return Problem(f"{self.url} answered {response.status_code}, and not as SOIT does. Check SOIT_URL.")
