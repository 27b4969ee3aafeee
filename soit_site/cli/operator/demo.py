"""Runs the guided tour against a throwaway instance."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import httpx
import typer

from apps.demo.helpdesk import token_for
from apps.demo.tour import Stop, Tour
from soit_site.cli.output import AsJson, Problem, print_json, say

EMAIL = "tour@example.com"


def demo(as_json: AsJson = False) -> None:
    """Take the guided tour, on a throwaway instance. Exits 0 only if every claim held."""
    stops: list[Stop] = []
    key = secrets.token_urlsafe(48)
    with tempfile.TemporaryDirectory(prefix="soit-demo-") as folder, _instance(Path(folder), key) as api:
        for stop in Tour(api, Path(folder), token_for(key)).stops():
            stops.append(stop)
            if not as_json:
                _narrate(len(stops), stop)
    held = all(stop.held for stop in stops)
    if as_json:
        print_json({"ok": held, "stops": [asdict(stop) for stop in stops]})
    else:
        say(
            "Every claim held. To look around yourself: soit serve --demo"
            if held
            else "A claim did not hold."
        )
    raise typer.Exit(0 if held else 1)


def _narrate(number: int, stop: Stop) -> None:
    say(f"{number}. {stop.title}")
    for line in stop.notes:
        say(f"   {line}")
    for claim in stop.claims:
        say(f"   [{'ok' if claim['held'] else 'FAILED'}] {claim['claim']}")
    say("")


@contextmanager
def _instance(folder: Path, key: str) -> Iterator[httpx.Client]:
    password = secrets.token_urlsafe()
    # None of the operator's settings, so that the tour cannot touch a real instance.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SOIT_")}
    environment |= {
        "SOIT_DATA_DIR": str(folder),
        "SOIT_SECRET_KEY": key,
        "SOIT_ADMIN_EMAIL": EMAIL,
        "SOIT_ADMIN_PASSWORD": password,
    }
    command = [sys.executable, "-m", "soit_site", "serve", "--demo", "--port", "0"]
    log = folder / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen(  # noqa: S603
            command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as server,
    ):
        try:
            assert server.stdout is not None
            if (url := re.search(r"http://\S+", server.stdout.readline())) is None:
                server.wait()
                raise Problem(f"The throwaway instance did not start.\n{log.read_text()}")
            with httpx.Client(base_url=f"{url[0]}/api/v1/", timeout=90, trust_env=False) as api:
                token = api.post("login", json={"email": EMAIL, "password": password}).json()["access_token"]
                api.headers["Authorization"] = f"Bearer {token}"
                yield api
        finally:
            server.terminate()
