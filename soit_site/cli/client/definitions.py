"""Commands for manifests and secrets."""

import json
import sys
from difflib import unified_diff
from typing import Annotated, Any

import typer

from soit_site.cli.client import evals, manifest_files
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.client.session import read_hidden
from soit_site.cli.output import AsJson, Problem, note, print_json, print_table, say

SHOWN_CALLS = 10

Tenant = Annotated[str, typer.Option(help="A tenant, in place of a workspace.", show_default=False)]

secrets = typer.Typer(no_args_is_help=True, help="Store, list and delete secrets.")


def apply(
    files: Annotated[
        list[str],
        typer.Option(
            "--file",
            "-f",
            help="A manifest in YAML or JSON, a folder of them, or - for standard input. Repeat for more.",
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes without making them.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete what the manifest's sections leave out.")
    ] = False,
    delete_knowledge: Annotated[
        list[str] | None,
        typer.Option(help="A knowledge base that --prune may delete with its documents. Repeat for more."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Prune without asking, even at a terminal.")] = False,
    days: Annotated[int, typer.Option(help="How far back a dry run tries a changed policy.")] = 7,
    var: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE, for one of its variables. Repeat for more.")
    ] = None,
    var_file: Annotated[
        list[str] | None, typer.Option(help="A mapping of variables to values, in YAML or JSON. --var wins.")
    ] = None,
    workspace: Workspace = "",
    tenant: Tenant = "",
    as_json: AsJson = False,
) -> None:
    """Make a workspace or a tenant match a manifest: all of it, or none. Exits 1 if a version is blocked."""
    if delete_knowledge and not prune:
        raise typer.BadParameter("It needs --prune.", param_hint="--delete-knowledge")
    manifest, client = manifest_files.read(files), Client(workspace)
    manifest.set_variables(var_file or [], var or [])
    route = _route("apply", tenant)
    params = {"dry_run": dry_run, "prune": prune, "delete_knowledge": delete_knowledge or [], "days": days}
    if prune and not (dry_run or yes) and _can_ask(files):
        plan = _send(client, route, manifest, {**params, "dry_run": True})
        _confirm_deletions(plan)
        params["deletions_digest"] = plan["deletions_digest"]
    report = _send(client, route, manifest, params)
    releases = evals.await_gate(client, report["changes"])
    if as_json:
        print_json(report)
    else:
        _print_changes(report)
        for release in (release for release in releases if release["status"] != "published"):
            evals.print_release(client, release)
    if not dry_run and any(change.get("publish_status") == "blocked" for change in report["changes"]):
        raise typer.Exit(1)


def _route(name: str, tenant: str) -> str:
    return f"tenants/{segment(tenant)}/{name}" if tenant else name


def _send(
    client: Client, route: str, manifest: manifest_files.Manifest, params: dict[str, Any]
) -> dict[str, Any]:
    try:
        report = client.call("POST", route, content=manifest.content, params=params)
    except Problem as problem:
        raise manifest.located_problem(problem) from None
    return {**report, "warnings": [manifest.located(warning) for warning in report["warnings"]]}


def _can_ask(files: list[str]) -> bool:
    """A script has nobody to answer, and its --prune is its consent."""
    return sys.stdin.isatty() and sys.stderr.isatty() and manifest_files.STANDARD_INPUT not in files


def _confirm_deletions(plan: dict[str, Any]) -> None:
    if not (deletions := [one for one in plan["changes"] if one["action"] == "deleted"]):
        return
    note(f"Pruning deletes {len(deletions)} of the workspace's definitions:")
    for one in deletions:
        note(f"  {one['kind']} {one['name']}  {_effects_of(one)}".rstrip())
    if not typer.confirm("Go on?", err=True):
        raise Problem("Nothing was changed. Give --yes to prune without being asked.")


def _effects_of(change: dict[str, Any]) -> str:
    counts = (
        f"{count} {(what.removesuffix('s') if count == 1 else what).replace('_', ' ')}"
        for what, count in change.get("affects", {}).items()
    )
    return f"with {text}" if (text := ", ".join(counts)) else ""


def _print_field(field: dict[str, Any]) -> None:
    old, new = field.get("from"), field.get("to")
    if isinstance(old, str) and isinstance(new, str) and "\n" in old + new:
        lines = list(unified_diff(old.split("\n"), new.split("\n"), lineterm="", n=1))[2:]
        say("\n    ".join([f"  {field['field']}:", *lines]))
        return
    sides = (
        json.dumps(field[side], ensure_ascii=False) if side in field else "(absent)"
        for side in ("from", "to")
    )
    say(f"  {field['field']}: {' -> '.join(sides)}")


def _version_in(change: dict[str, Any]) -> str:
    if "version" not in change:
        return ""
    status: str = change["publish_status"].replace("_", " ")
    return f"version {change['version']}" + (f", {status}" if status != "published" else "")


def _print_changes(report: dict[str, Any]) -> None:
    changes = report["changes"]
    print_table(
        [[one["action"], one["kind"], one["name"], _version_in(one) or _effects_of(one)] for one in changes]
    )
    for change in (one for one in changes if report["dry_run"] and "fields" in one):
        say(f"\n{change['kind']} {change['name']}:")
        for field in change["fields"]:
            _print_field(field)
    for warning in report["warnings"]:
        note(f"Warning: {warning}")
    if backtest := report["backtest"]:
        say(backtest["summary"])
        for call in backtest["calls"][:SHOWN_CALLS]:
            say(f"  {call['url']}\n    {call['reason']}")
    if report["dry_run"]:
        say("This was a dry run: nothing was changed.")


def export(workspace: Workspace = "", tenant: Tenant = "", as_json: AsJson = False) -> None:
    """Print a workspace or a tenant as a manifest. It holds no secret's value."""
    client = Client(workspace)
    if as_json:
        print_json(client.call("GET", _route("export", tenant)))
    else:
        sys.stdout.buffer.write(
            client.send("GET", _route("export", tenant), params={"format": "yaml"}).content
        )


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
