"""Commands that stop, retry and replay runs, and answer for calls in doubt."""

import json
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.client.runs import Deadline, Wait, headline, report_on, runs
from soit_site.cli.output import AsJson, Problem, as_text, note, print_json, print_table, say

calls = typer.Typer(help="List the calls in doubt, or answer for one.")


class Mode(StrEnum):
    RECORDED = "recorded"
    REHEARSAL = "rehearsal"
    LIVE = "live"


class Answer(StrEnum):
    HAPPENED = "happened"
    RESEND = "resend"
    FAIL = "fail"


@runs.command()
def cancel(run_id: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Cancel a run and its children. A write in flight still settles."""
    _control_run(run_id, "cancel?wait=30", workspace, as_json)


@runs.command()
def pause(run_id: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Pause a run and its children before their next call."""
    _control_run(run_id, "pause?wait=30", workspace, as_json)


@runs.command()
def resume(
    run_id: str,
    given: Annotated[
        str | None, typer.Option("--input", help="A JSON object, for a run that asks for input.")
    ] = None,
    decline: Annotated[bool, typer.Option("--decline", help="Tell the tool that it gets none.")] = False,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Let a paused run go on, or answer one that asks for input."""
    try:
        body = {"input": json.loads(given)} if given else {}
    except ValueError:
        raise Problem("""--input takes JSON, such as '{"name": "Ada"}'.""") from None
    _control_run(run_id, "resume", workspace, as_json, {**body, **({"decline": True} if decline else {})})


def _control_run(run_id: str, route: str, workspace: str, as_json: bool, body: Any = None) -> None:
    shown = Client(workspace).call("POST", f"runs/{segment(run_id)}/{route}", body)
    if as_json:
        return print_json(shown)
    pending = f"\nIt will be {shown['halting']} once its calls have settled." if shown["halting"] else ""
    return say(headline(shown) + pending)


@runs.command()
def retry(
    run_id: str,
    deadline: Deadline = None,
    wait: Wait = True,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Go on from where a failed, canceled or expired run stopped, as a new run."""
    client = Client(workspace)
    started = client.call("POST", f"runs/{segment(run_id)}/retry", {"deadline_seconds": deadline})
    report_on(client, started, wait=wait, as_json=as_json)


@runs.command()
def replay(
    run_id: str,
    mode: Annotated[
        Mode | None,
        typer.Option(
            help="Needed, except with --dry-run. For a draft or another model, by default rehearsal."
        ),
    ] = None,
    from_step: Annotated[str, typer.Option(help="Take the steps before this one from the record.")] = "",
    other_input: Annotated[str | None, typer.Option("--input", help="In place of the run's own.")] = None,
    version: Annotated[str, typer.Option(help="A number, or draft. By default the run's own.")] = "",
    model: Annotated[str, typer.Option(help="To try in place of the run's own.")] = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the writes that would repeat.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Repeat those writes without asking.")] = False,
    deadline: Deadline = None,
    wait: Wait = True,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Run it again: from the record, as a rehearsal, or live."""
    if mode is None and (model or version == "draft"):
        mode = Mode.REHEARSAL
    if mode is None and not dry_run:
        raise typer.BadParameter("Choose recorded, rehearsal or live.", param_hint="--mode")
    client, route = Client(workspace), f"runs/{segment(run_id)}/replay"
    body: dict[str, Any] = {"mode": mode or Mode.LIVE, "from_step": from_step}
    body |= {"version": version or None, **({"model": model} if model else {})}
    if other_input is not None:
        is_agent = client.call("GET", f"runs/{segment(run_id)}")["mode"] == "agent"
        body["input"] = other_input if is_agent else _json_or_text("--input", other_input)
    if dry_run or mode is Mode.LIVE:
        plan = client.call("POST", f"{route}?dry_run=true", body)
        if dry_run:
            return print_json(plan) if as_json else say(_listing(plan["writes"]))
        note(_listing(plan["writes"]))
        if plan["writes"] and not yes:
            note("Make these writes again? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise Problem("Nothing was replayed. To repeat the writes without being asked, add --yes.")
    started = client.call("POST", route, {**body, "deadline_seconds": deadline})
    if model or version == "draft":
        note(f"Compare it with its source at {client.url}/console/runs/{started['id']}/compare/")
    return report_on(client, started, wait=wait, as_json=as_json)


def _listing(writes: list[dict[str, Any]]) -> str:
    lines = [f"  {call['step_key']}  {call['tool']}  {as_text(call['arguments'])}" for call in writes]
    return "\n".join(["These writes would repeat:", *lines]) if writes else "No write would repeat."


@calls.callback(invoke_without_command=True)
@calls.command("list")
def list_calls(
    context: typer.Context, limit: int = 50, workspace: Workspace = "", as_json: AsJson = False
) -> None:
    """List the newest calls in doubt."""
    if context.invoked_subcommand:
        # Options that came before the subcommand count for it too.
        context.default_map = {context.invoked_subcommand: context.params}
        return None
    page = Client(workspace).call("GET", "tool-calls", params={"status": "in_doubt", "limit": limit})
    if as_json:
        return print_json(page)
    if not page["results"]:
        return say("No call is in doubt.")
    rows = (
        [
            *(call[name] for name in ("id", "tool", "idempotency_key")),
            call["late_replies"][-1]["outcome"] if call["late_replies"] else "none",
            as_text(call["arguments"])[:80],
        ]
        for call in page["results"]
    )
    return print_table([["ID", "TOOL", "IDEMPOTENCY KEY", "LATE REPLY", "ARGUMENTS"], *rows])


@calls.command()
def resolve(
    call_id: str,
    outcome: Answer,
    result: Annotated[
        str | None, typer.Option(help="With happened: what the run gets, as JSON or text.")
    ] = None,
    remark: Annotated[str, typer.Option("--note", help="For the audit.")] = "",
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Say that a call in doubt happened, is to be sent again, or is to fail."""
    given = {} if result is None else {"result": _json_or_text("--result", result)}
    body = {"outcome": outcome, "note": remark, **given}
    client = Client(workspace)
    call = client.call("POST", f"tool-calls/{segment(call_id)}/resolve", body)
    if as_json:
        return print_json(call)
    waits = outcome is Answer.RESEND and client.call("GET", f"runs/{call['run_id']}")["error"]
    later = " That run has ended, so it is sent only by a retry." if waits else ""
    return say(f"Recorded for {call['tool']}, in {call['run_id']}: {outcome}.{later}")


def _json_or_text(option: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        if text.lstrip().startswith(("{", "[")):
            raise typer.BadParameter(f"It looks like JSON, and is not: {error}.", param_hint=option) from None
        return text
