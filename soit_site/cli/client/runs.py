"""Commands that start and read runs."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.core.data.decoding import decode
from apps.core.data.documents import read_json
from apps.core.errors import Invalid
from apps.core.limits import MAX_ATTACHED_BYTES, MIB
from soit_client import attachment
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.client.knowledge import place_of
from soit_site.cli.output import AsJson, Problem, as_text, note, print_json, print_table, say, usd

runs = typer.Typer(help="List, show, stop, retry and replay runs.")

Wait = Annotated[bool, typer.Option(help="Follow the run until it ends.")]
Deadline = Annotated[float | None, typer.Option(help="Seconds after which the run expires.")]

_NEEDS_A_PERSON = ("run.paused", "run.waiting_input", "run.waiting_approval")


def run(
    agent: Annotated[str, typer.Argument(help="An agent's name, or with --workflow a workflow's.")],
    message: Annotated[str, typer.Argument(help="What to ask. Read from standard input if absent.")] = "",
    thread: Annotated[str, typer.Option(help="Continue this conversation, or start one of this name.")] = "",
    version: Annotated[int | None, typer.Option(help="By default the published one.")] = None,
    sandbox: Annotated[
        bool, typer.Option("--sandbox", help="Do not send tool calls that change things.")
    ] = False,
    idempotency_key: Annotated[str, typer.Option(help="A repeat with this key starts no second run.")] = "",
    deadline: Deadline = None,
    wait: Wait = True,
    workspace: Workspace = "",
    as_json: AsJson = False,
    attach: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="A picture or a document. May be repeated."),
    ] = None,
    workflow: Annotated[bool, typer.Option("--workflow", help="Its input is a JSON object.")] = False,
) -> None:
    """Run an agent or a workflow, and print its output. Exits 1 unless the run succeeds."""
    if workflow and thread:
        raise typer.BadParameter("A workflow has no conversation. Leave it out.", param_hint="--thread")
    if workflow and attach:
        raise typer.BadParameter("Only an agent takes files. Leave it out.", param_hint="--attach")
    if sum(path.stat().st_size for path in attach or ()) > MAX_ATTACHED_BYTES:
        raise typer.BadParameter(
            f"The files may have {MAX_ATTACHED_BYTES // MIB} MiB in all.", param_hint="--attach"
        )
    client = Client(workspace)
    is_unasked = workflow and sys.stdin.isatty()
    text = message or ("" if is_unasked else _standard_input())
    given = {"input": _object_in(text)} if workflow else {"input": text, "thread_id": thread}
    body = {**given, "version": version, "sandbox": sandbox, "deadline_seconds": deadline}
    if attach:
        body["attachments"] = list(map(attachment, attach))
    route = f"{'workflows' if workflow else 'agents'}/{segment(agent)}/runs"
    started = client.call("POST", route, body, headers={"Idempotency-Key": idempotency_key})
    report_on(client, started, wait=wait, as_json=as_json)


def _standard_input() -> str:
    warnings: list[str] = []
    try:
        text = decode(sys.stdin.buffer.read(), warnings)
    except Invalid as error:
        raise Problem(f"Standard input: {error.message}") from None
    for warning in warnings:
        note(f"Warning: standard input: {warning}")
    return text


def _object_in(text: str) -> Any:
    try:
        return read_json(text.strip() or "{}")
    except Invalid as error:
        raise typer.BadParameter(error.message, param_hint="the input") from None


def report_on(client: Client, started: dict[str, Any], *, wait: bool, as_json: bool) -> None:
    if not wait:
        return print_json(started) if as_json else say(started["id"])
    _follow(client, started["id"], quietly=as_json)
    ended = client.call("GET", f"runs/{started['id']}")
    if as_json:
        print_json(ended)
    else:
        if ended["status"] == "succeeded":
            say(as_text(ended["output"]))
        for place in dict.fromkeys(map(place_of, ended.get("citations") or [])):
            note(f"Source: {place}")
        note(headline(ended))
    raise typer.Exit(0 if ended["status"] == "succeeded" else 1)


def _follow(client: Client, run_id: str, *, quietly: bool) -> None:
    with closing(client.events(run_id)) as events:
        for event in events:
            # A repeated idempotency key may return an old run, so check that this pause is still current.
            if (
                event["type"] in _NEEDS_A_PERSON
                and client.call("GET", f"runs/{run_id}")["status"] == event["status"]
            ):
                return
            if "step" in event and event["status"] != "running" and not quietly:
                reason = f": {event['error']['message']}" if "error" in event else ""
                step = event["step"]
                note(f"  {step['key' if step['type'] == 'node' else 'target']} {event['status']}{reason}")


def headline(shown: dict[str, Any]) -> str:
    thread = f", thread {shown['thread_id']}" if shown["thread_id"] else ""
    reason = f"\n{shown['error']['code']}: {shown['error']['message']}" if shown["error"] else ""
    if (waiting_on := shown["waiting_on"] or {}).get("reason") == "approval":
        reason = "\nA call waits for approval. See `soit approvals`."
    elif "message" in waiting_on:
        reason = f"\n{waiting_on['message']}"
    for asked in shown.get("questions", [])[:1]:
        fields = ", ".join(asked["schema"].get("properties", {})) or "nothing"
        reason += (
            f"\n{asked['tool']} asks: {asked['message']}\nGive {fields} with `soit runs resume --input`."
        )
    if shown["calls_in_doubt"]:
        reason += "\nA write may have happened. See `soit calls`."
    return f"{shown['id']} {shown['status']}, cost {usd(shown['cost'])}{thread}{reason}"


@runs.callback(invoke_without_command=True)
@runs.command("list")
def list_runs(
    context: typer.Context,
    status: Annotated[str, typer.Option(help="Such as failed.")] = "",
    name: Annotated[str, typer.Option("--agent", "--workflow", help="Only its runs.")] = "",
    search: Annotated[str, typer.Option(help="Words that were all asked or answered.")] = "",
    sort: Annotated[str, typer.Option(help="newest, cost, duration or tokens.")] = "",
    limit: int = 20,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """List or search runs, the newest first."""
    if context.invoked_subcommand:
        # Options that came before the subcommand count for it too.
        context.default_map = {context.invoked_subcommand: context.params}
        return None
    given = {"status": status, "name": name, "q": search, "sort": sort}
    filters = {key: value for key, value in given.items() if value}
    page = Client(workspace).call("GET", "runs", params={**filters, "limit": limit})
    if as_json:
        return print_json(page)
    rows = (
        [item["id"], item["name"], item["status"], usd(item["cost"]), item["created_at"][:19]]
        for item in page["results"]
    )
    return print_table([["ID", "NAME", "STATUS", "COST", "STARTED (UTC)"], *rows])


@runs.command()
def show(run_id: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Show a run's steps, cost and evidence."""
    record = Client(workspace).call("GET", f"observe/runs/{segment(run_id)}/replay")
    if as_json:
        return print_json(record)
    shown = record["run"]
    say(headline(shown))
    for side in ("input", "output"):
        if (value := shown[side]) is not None:
            say(f"{side.capitalize()}: {as_text(value)}")
    say("")
    print_table(
        [
            [step["key"], step["target"], step["status"], (step["error"] or {}).get("code", "")]
            for step in record["steps"]
        ]
    )
    say("")
    return print_table(
        [[item["key"], item["status"], "; ".join(item["missing"])] for item in shown["evidence"]]
    )


@runs.command()
def evidence(
    run_id: str,
    to: Annotated[Path | None, typer.Option(help="By default RUN_ID.zip.", show_default=False)] = None,
    key_to: Annotated[
        Path | None, typer.Option(help="Also save the public keys that check it.", show_default=False)
    ] = None,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Save the evidence bundle of a run that has ended, for `soit verify`."""
    client = Client(workspace)
    wanted = [(to or Path(f"{segment(run_id)}.zip"), f"runs/{segment(run_id)}/evidence")]
    wanted += [(key_to, "audit/key")] if key_to else []
    for path, route in wanted:
        content = client.send("GET", route).content
        try:
            if path == key_to and path.exists() and path.read_bytes() != content:
                raise Problem(
                    f"{path} holds other keys than the server has now. Find out why, or name a new file."
                )
            path.write_bytes(content)
        except OSError as error:
            raise Problem(f"{path} cannot be written: {error.strerror}.") from None
    saved = [str(path) for path, _ in wanted]
    return print_json({"saved": saved}) if as_json else say(f"Saved {' and '.join(saved)}.")
