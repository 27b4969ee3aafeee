"""`soit login`, `soit logout` and `soit token`."""

import sys
from typing import Annotated, Any

import typer

from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from soit_site.cli.client import browser_login
from soit_site.cli.client.connection import Client, Workspace, login_file, save_login, saved_login
from soit_site.cli.output import AsJson, Problem, note, print_json, say

Url = Annotated[str, typer.Option(help="The instance. By default SOIT_URL, or the local one.")]


def read_hidden(prompt: str) -> str:
    """Reads a secret from a hidden prompt or standard input. Other users could see it in an argument."""
    if sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=True, err=True))
    try:
        return decode(sys.stdin.buffer.read()).rstrip("\r\n")
    except Invalid:
        raise Problem("Standard input is not UTF-8 text.") from None


def login(
    url: Url = "",
    browser: Annotated[bool, typer.Option("--browser", help="Use this machine's browser.")] = False,
    device: Annotated[bool, typer.Option("--device", help="Show a code to enter in any browser.")] = False,
    email: Annotated[str, typer.Option(help="Sign in with a password, and no browser.")] = "",
    code: Annotated[str, typer.Option(help="From your authenticator app. Asked for if it is needed.")] = "",
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Sign in through a browser, or with a password, and remember it.

    With --email, the password is asked for, or read from standard input.
    """
    if sum([browser, device, bool(email or code)]) > 1:
        raise Problem("Choose one way to sign in: --browser, --device, or --email with any --code.")
    client = Client(url=url)
    client.connection.token, client.connection.workspace = "", workspace
    if not (browser or device or email or sys.stdin.isatty()):
        email = sys.stdin.buffer.readline().decode(errors="replace").strip()
    if email or code:
        pair = _by_password(client, email or typer.prompt("Email", err=True), code)
    elif browser or (not device and browser_login.has_a_browser()):
        pair = browser_login.in_this_browser(client)
    else:
        pair = browser_login.on_another_device(client)
    client.connection.token = pair["access_token"]
    me = client.call("GET", "me")
    tokens = {name: pair[name] for name in ("access_token", "refresh_token")}
    save_login({"url": client.url, "workspace": workspace, **tokens})
    if as_json:
        return print_json(me)
    place = f", {me['role']} of the workspace {me['workspace']['name']}" if me["workspace"] else ""
    return say(f"Signed in to {client.url} as {me['email']}{place}.")


def _by_password(client: Client, email: str, code: str) -> Any:
    pair = client.call("POST", "login", {"email": email, "password": read_hidden("Password")})
    if "mfa_token" not in pair:
        return pair
    if not (code or sys.stdin.isatty()):
        raise Problem("This account has a second factor. Give its code with --code.")
    answer = {"mfa_token": pair["mfa_token"], "code": code or typer.prompt("Code", err=True)}
    return client.call("POST", "login/mfa", answer)


def token(url: Url = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Print a short-lived token with which a coding agent calls models and tools as you."""
    issued = Client(workspace, url, use_key=False).call("POST", "me/tokens")
    return print_json(issued) if as_json else say(issued["access_token"])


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
