"""Commands for approvers."""

import json
from typing import Annotated, Any

import typer

from apps.core.data.text import with_escapes
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.output import AsJson, as_text, print_json, print_table, say

approvals = typer.Typer(help="List, show, approve and reject the calls that wait for a person.")

Note = Annotated[str, typer.Option(help="For the audit, and for the caller.")]


@approvals.callback(invoke_without_command=True)
@approvals.command("list")
def list_approvals(
    context: typer.Context,
    status: str = "pending",
    limit: int = 50,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """List the newest requests."""
    if context.invoked_subcommand:
        # Options that came before the subcommand count for it too.
        context.default_map = {context.invoked_subcommand: context.params}
        return None
    page = Client(workspace).call("GET", "approvals", params={"status": status, "limit": limit})
    if as_json:
        return print_json(page)
    rows = [
        [item["id"], item["target"], item["principal"], item["expires_at"][:19], _briefly(item["arguments"])]
        for item in page["results"]
    ]
    header = ["ID", "CALL", "BY", "EXPIRES (UTC)", "ARGUMENTS"]
    return print_table([header, *rows]) if rows else say(f"No approval is {status}.")


def _briefly(arguments: Any) -> str:
    text = as_text(arguments)
    return text if len(text) <= 60 else f"{text[:59]}…"


@approvals.command()
def show(approval_id: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Show a request, with its whole arguments."""
    shown = Client(workspace).call("GET", f"approvals/{segment(approval_id)}")
    if as_json:
        return print_json(shown)
    origin = f"{shown['name']}, version {shown['version']}" if shown["version"] else "a direct call"
    lines = [
        f"{shown['target']} is {shown['status']}. For {shown['principal']}, in {origin} ({shown['run_id']})."
    ]
    lines += ["The run has read text from an untrusted source."] if shown["untrusted"] else []
    lines += [
        f"Rule {need['rule']}: {need['still_needed']} of {need['count']} still needed."
        for need in shown["requirements"]
    ]
    if shown["lead_up"] and shown["version"]:
        lines.append(f"Asked: {shown['lead_up']['input']}")
    for part in ("request", "arguments"):
        lines.append(f"{part.capitalize()}: {json.dumps(shown[part], indent=2, ensure_ascii=False)}")
    return say(with_escapes("\n".join(lines)))


@approvals.command()
def approve(approval_id: str, note: Note = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Approve a request."""
    _decide(approval_id, "approve", note, workspace, as_json)


@approvals.command()
def reject(approval_id: str, note: Note = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Reject a request."""
    _decide(approval_id, "reject", note, workspace, as_json)


def _decide(approval_id: str, decision: str, note: str, workspace: str, as_json: bool) -> None:
    shown = Client(workspace).call("POST", f"approvals/{segment(approval_id)}/{decision}", {"note": note})
    if as_json:
        return print_json(shown)
    return say(
        "Your approval counts, and more are needed."
        if shown["status"] == "pending"
        else f"It is {shown['status']}."
    )
