"""`soit knowledge sync`, which makes a knowledge base match a folder."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.knowledge.parsing.formats import FORMATS
from soit_site.cli.client import folders, uploads
from soit_site.cli.client.connection import Client, Workspace
from soit_site.cli.client.document_settings import Metadata, Readers, settings_in
from soit_site.cli.client.folders import Document, Plan
from soit_site.cli.output import AsJson, Problem, note, print_json, say

_OTHERS_NAMED = 5


def sync(
    source: Annotated[str, typer.Argument(metavar="FOLDER")],
    base: uploads.Base = "",
    prefix: uploads.Prefix = "",
    readers: Readers = None,
    metadata: Metadata = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes without making them.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove without asking.")] = False,
    remove_others: Annotated[
        bool,
        typer.Option(
            "--remove-others", help="Also remove documents under the prefix that were added another way."
        ),
    ] = False,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Upload a folder's new and changed files, and remove those that are gone. Exits 1 if any fails."""
    given = settings_in(readers, metadata)
    folder, client = _read(source, prefix), Client(workspace)
    route = f"{uploads.route_of(client, base)}/documents"
    plan = folders.compare(folder, uploads.every_document(client, route), remove_others=remove_others)
    to_set = [one for one in plan.unchanged if any(one[key] != given[key] for key in given)]
    for line in [
        *_described(plan, given),
        *(f"set     {one['name']} ({' and '.join(given)})" for one in to_set),
    ]:
        (note if as_json else say)(line)
    added: list[Document] = []
    removed: list[str] = []
    if not dry_run:
        if doubt := _doubt(plan, given, remove_others=remove_others):
            _confirm_in_person(doubt)
        if (plan.gone or plan.overwritten) and not yes:
            _confirm(plan)
        for one in to_set:
            client.call("PATCH", f"{route}/{one['id']}", given)
        added = [
            uploads.upload(client, route, name, folder.files[name], folder=folder.label, **settings | given)
            for name, settings in plan.uploads.items()
        ]
        uploads.follow(client, route, added, wait=True, quiet=as_json)
        unready = {plan.moved.get(one["name"]) for one in added if one["status"] != "ready"}
        removed = [one["name"] for one in plan.gone if _remove(client, route, one, one["name"] in unready)]
    ready = sum(one["status"] == "ready" for one in added)
    if as_json:
        planned = {"upload": list(plan.uploads), "remove": _names(plan.gone), "keep": _names(plan.others)}
        planned |= {"set": _names(to_set)} if given else {}
        print_json({"plan": planned, "results": added, "removed": removed, "unchanged": len(plan.unchanged)})
    elif dry_run:
        say(f"{len(plan.unchanged)} unchanged. This was a dry run, so nothing was changed.")
    else:
        failed = f", {len(added) - ready} not ready" if ready < len(added) else ""
        say(f"{ready} uploaded, {len(removed)} removed, {len(plan.unchanged)} unchanged{failed}.")
    raise typer.Exit(not dry_run and (ready < len(added) or len(removed) < len(plan.gone)))


def _read(source: str, prefix: str) -> folders.Folder:
    # An unset variable in a script gives "", which would mean the current folder.
    if not source or not Path(source).is_dir():
        raise Problem(f"There is no folder {source!r}. To add one file, use `soit knowledge add`.")
    if not (folder := folders.read(source, prefix)).files:
        raise Problem(
            f"{source} has no documents, so nothing was changed. Is it the right folder, and is its drive "
            f"connected? These are looked for: {' '.join(FORMATS)}."
        )
    return folder


def _described(plan: Plan, given: dict[str, Any]) -> list[str]:
    lines, overwritten, new = [], set(_names(plan.overwritten)), set(plan.new)
    for name, settings in plan.uploads.items():
        line = f"{'add   ' if name in new else 'update'}  {name}"
        if name in overwritten:
            line += " (replaces a document that was added another way)"
        if kept := [key for key in settings if key not in given]:
            line += f" (with the {' and '.join(kept)} of {plan.moved[name]})"
        lines.append(line)
    lost = set(_readers_lost(plan, given))
    for name in _names(plan.gone):
        lines.append(f"remove  {name}" + (" (no new file gets its readers)" if name in lost else ""))
    if others := _names(plan.others):
        more = f" and {len(others) - _OTHERS_NAMED} more" if others[_OTHERS_NAMED:] else ""
        lines.append(
            f"keep    {', '.join(others[:_OTHERS_NAMED])}{more} (added another way; see --remove-others)"
        )
    return lines


def _readers_lost(plan: Plan, given: dict[str, Any]) -> list[str]:
    """The documents that have readers and are gone, with no sign of where their files went."""
    moved = set(plan.moved.values())
    lost = [one["name"] for one in plan.gone if one["readers"] and one["name"] not in moved]
    return [] if "readers" in given else lost


def _doubt(plan: Plan, given: dict[str, Any], *, remove_others: bool) -> str:
    """Why the plan may be a mistake that --yes must not pass, or ""."""
    opened = [name for name in plan.new if "readers" not in plan.uploads[name]]
    if opened and (lost := _readers_lost(plan, given)):
        return (
            f"{lost[0]} has readers and is gone, and everyone could read the new file {opened[0]}. If it was "
            "renamed and edited, first add the new file with `soit knowledge add --reader`. If not, first "
            "delete the old document in the console."
        )
    is_all_new = not (plan.unchanged or plan.moved) and len(plan.new) == len(plan.uploads)
    if is_all_new and len(plan.gone) > 1 and not remove_others:
        return (
            "None of the documents from a folder of this name is in this one. If it is another folder, give "
            "it a --prefix. To keep nothing but these files, give --remove-others."
        )
    return ""


def _confirm_in_person(doubt: str) -> None:
    if not sys.stdin.isatty():
        raise Problem(f"Nothing was changed. {doubt}")
    if not typer.confirm(f"{doubt} Go on anyway?", err=True):
        raise Problem("Nothing was changed.")


def _confirm(plan: Plan) -> None:
    losses = {"Remove": plan.gone, "Overwrite": plan.overwritten}
    what = " and ".join(f"{verb} {len(which)}" for verb, which in losses.items() if which).capitalize()
    if not (sys.stdin.isatty() and typer.confirm(f"{what} of the base's documents, for good?", err=True)):
        raise Problem(f"Nothing was changed. Give --yes to {what.lower()} without being asked.")


def _remove(client: Client, route: str, planned: Document, is_needed: bool) -> bool:
    """Removes the document, if it is still the one that the person was told of."""
    if is_needed:
        note(f"Kept {planned['name']}, since the file that it was moved to is not ready.")
        return False
    try:
        now = client.call("GET", f"{route}/{planned['id']}")
        if (now["sha256"], now["folder"]) != (planned["sha256"], planned["folder"]):
            note(f"Kept {planned['name']}, since someone has just replaced it.")
            return False
        client.call("DELETE", f"{route}/{planned['id']}")
    except Problem as problem:
        if problem.body["code"] != "NOT_FOUND":
            raise
    return True


def _names(documents: list[Document]) -> list[str]:
    return [document["name"] for document in documents]
