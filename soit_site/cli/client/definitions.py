"""Commands for manifests and secrets."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from soit_site.cli.client import evals
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.client.session import read_hidden
from soit_site.cli.output import AsJson, Problem, note, print_json, print_table, say

SHOWN_CALLS = 10

secrets = typer.Typer(no_args_is_help=True, help="Store, list and delete secrets.")


def apply(
    file: Annotated[
        str, typer.Option("--file", "-f", help="A manifest in YAML or JSON, or - for standard input.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes without making them.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete what the manifest's sections leave out.")
    ] = False,
    days: Annotated[int, typer.Option(help="How far back a dry run tries a changed policy.")] = 7,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Make the workspace match a manifest: every change, or none. Exits 1 if a version is blocked."""
    try:
        manifest = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None
    client = Client(workspace)
    report = client.call(
        "POST", "apply", content=manifest, params={"dry_run": dry_run, "prune": prune, "days": days}
    )
    releases = evals.await_gate(client, report["changes"])
    if as_json:
        print_json(report)
    else:
        _print_changes(report)
        for release in (release for release in releases if release["status"] != "published"):
            evals.print_release(client, release)
    if not dry_run and any(change.get("publish_status") == "blocked" for change in report["changes"]):
        raise typer.Exit(1)


def _version_in(change: dict[str, Any]) -> str:
    if "version" not in change:
        return ""
    status: str = change["publish_status"].replace("_", " ")
    return f"version {change['version']}" + (f", {status}" if status != "published" else "")


def _print_changes(report: dict[str, Any]) -> None:
    print_table([[one["action"], one["kind"], one["name"], _version_in(one)] for one in report["changes"]])
    for warning in report["warnings"]:
        note(f"Warning: {warning}")
    if backtest := report["backtest"]:
        say(backtest["summary"])
        for call in backtest["calls"][:SHOWN_CALLS]:
            say(f"  {call['url']}\n    {call['reason']}")
    if report["dry_run"]:
        say("This was a dry run: nothing was changed.")


def export(workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Print the workspace as a manifest. It holds no secret's value."""
    client = Client(workspace)
    if as_json:
        print_json(client.call("GET", "export"))
    else:
        sys.stdout.buffer.write(client.send("GET", "export", params={"format": "yaml"}).content)


@secrets.command("set")
def set_secret(
    name: str,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", help="A host or host:port that it may be sent to. Repeat for more."),
    ] = None,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Store or rotate a secret. Its value is asked for, or read from standard input."""
    client = Client(workspace)
    try:
        client.call("GET", path := f"secrets/{segment(name)}")
        method = "PATCH"
    except Problem as problem:
        if problem.body["code"] != "NOT_FOUND":
            raise
        if not hosts:
            raise Problem(
                "A new secret needs the hosts that it may be sent to. Give each with --host."
            ) from None
        method, path = "POST", "secrets"
    secret = client.call(method, path, {"name": name, "value": read_hidden("Value"), "hosts": hosts or None})
    return (
        print_json(secret) if as_json else say(f"Stored {secret['name']}, for {', '.join(secret['hosts'])}.")
    )


@secrets.command("list")
def list_secrets(workspace: Workspace = "", as_json: AsJson = False) -> None:
    """List the secrets' names and hosts."""
    client = Client(workspace)
    page = client.call("GET", "secrets")
    found = page["results"]
    while page["next"]:
        page = client.call("GET", "secrets", params={"before": found[-1]["id"]})
        found += page["results"]
    if as_json:
        return print_json({"results": found, "next": None})
    return print_table(
        [["NAME", "HOSTS"], *([secret["name"], ", ".join(secret["hosts"])] for secret in found)]
    )


@secrets.command("delete")
def delete_secret(name: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Delete a secret that nothing uses."""
    Client(workspace).call("DELETE", f"secrets/{segment(name)}")
    return print_json({"deleted": name}) if as_json else say(f"Deleted {name}.")
