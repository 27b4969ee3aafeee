"""`soit login` and `soit logout`."""

import sys
from typing import Annotated

import typer

from soit_site.cli.client.connection import Client, Workspace, login_file, save_login, saved_login
from soit_site.cli.output import AsJson, Problem, note, print_json, say


def read_hidden(prompt: str) -> str:
    """Reads a secret from a hidden prompt or standard input. Other users could see it in an argument."""
    if sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise Problem("Standard input is not UTF-8 text.") from None


def login(
    url: Annotated[str, typer.Option(help="The instance. By default SOIT_URL, or the local one.")] = "",
    email: Annotated[str, typer.Option(help="Asked for if absent.")] = "",
    code: Annotated[str, typer.Option(help="From your authenticator app. Asked for if it is needed.")] = "",
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Sign in, and remember it. The password is asked for, or read from standard input."""
    client = Client(url=url)
    if not email:
        email = (
            typer.prompt("Email", err=True)
            if sys.stdin.isatty()
            else sys.stdin.buffer.readline().decode().strip()
        )
    client.connection.token, client.connection.workspace = "", workspace
    pair = client.call("POST", "login", {"email": email, "password": read_hidden("Password")})
    if "mfa_token" in pair:
        if not (code or sys.stdin.isatty()):
            raise Problem("This account has a second factor. Give its code with --code.")
        answer = {"mfa_token": pair["mfa_token"], "code": code or typer.prompt("Code", err=True)}
        pair = client.call("POST", "login/mfa", answer)
    client.connection.token = pair["access_token"]
    me = client.call("GET", "me")
    tokens = {name: pair[name] for name in ("access_token", "refresh_token")}
    save_login({"url": client.url, "workspace": workspace, **tokens})
    if as_json:
        return print_json(me)
    place = f", {me['role']} of the workspace {me['workspace']['name']}" if me["workspace"] else ""
    return say(f"Signed in to {client.url} as {me['email']}{place}.")


def logout(as_json: AsJson = False) -> None:
    """End the saved sign-in, and forget it."""
    try:
        if url := saved_login().get("url"):
            Client(url=url, use_key=False).call("POST", "logout")
    except Problem as problem:
        if problem.body["code"] != "UNAUTHORIZED":
            note(
                f"Warning: the sign-in is forgotten here, and lasts on the server until it expires. {problem}"
            )
    login_file().unlink(missing_ok=True)
    return print_json({"signed_in": False}) if as_json else say("Signed out.")
