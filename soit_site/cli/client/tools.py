"""Commands for MCP servers, skills and OpenAPI descriptions."""

import json
from difflib import unified_diff
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.core.data.decoding import decode
from apps.tools import archives
from apps.tools.skills import files as skill_files
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.client.plugins import local_files
from soit_site.cli.output import AsJson, note, print_json, print_table, say

tools = typer.Typer(
    no_args_is_help=True, help="Sync MCP servers, add skills, and import OpenAPI descriptions."
)


@tools.command()
def sync(server: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Read an MCP server's tools, and show how they differ from their pins. Exits 1 if any do."""
    shown = Client(workspace).call("POST", f"mcp-servers/{segment(server)}/sync")
    _report(shown, as_json)
    raise typer.Exit(1 if shown["drift"] else 0)


@tools.command()
def accept(
    server: str,
    names: Annotated[list[str] | None, typer.Argument(help="By default all that differ.")] = None,
    digest: Annotated[
        str | None, typer.Option(help="As `sync` printed it. Refused if they have changed again.")
    ] = None,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Pin an MCP server's tools as they were last read."""
    body = {"tools": names or None, "digest": digest}
    _report(Client(workspace).call("POST", f"mcp-servers/{segment(server)}/accept", body), as_json)


def _report(server: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(server)
    for one in server["drift"]:
        sides = (
            json.dumps(one[side], indent=2, sort_keys=True).splitlines() if one[side] else []
            for side in ("pinned", "offered")
        )
        say(
            "\n".join(
                [
                    f"{one['tool']} is {one['change']}",
                    *list(unified_diff(next(sides), next(sides), lineterm=""))[2:],
                ]
            )
        )
    digest = f" The digest is {server['drift_digest']}." if server["drift"] else ""
    return say(
        f"{server['name']} has {len(server['pinned'])} pinned, and {len(server['drift'])} to review.{digest}"
    )


@tools.command("add-skill")
def add_skill(
    path: Annotated[Path, typer.Argument(help="A folder with a SKILL.md, a zip of one, or the file itself.")],
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Add a skill, or replace the one of its name."""
    # It is read here, so that what is left out is never sent and can be of any size.
    warnings: list[str] = []
    with local_files():
        if path.is_dir():
            entries = archives.folder_entries(path, f"{path.resolve().name}/")
            definition = skill_files.read_skill(entries, warnings)
        else:
            definition = skill_files.read_upload(path.read_bytes(), warnings)
        content = archives.zipped(skill_files.as_files(definition))
    skill = Client(workspace).call("POST", "imports/skill", content=content)
    skill["warnings"] = list(dict.fromkeys(warnings + skill["warnings"]))
    for warning in skill["warnings"]:
        note(f"Warning: {warning}")
    return print_json(skill) if as_json else say(f"{skill['action']} skill {skill['name']}")


@tools.command("import")
def import_openapi(
    file: Path,
    operations: Annotated[
        list[str] | None, typer.Argument(help="Their ids. With none, they are only listed.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(help="By default the description's first server.")] = None,
    prefix: Annotated[str, typer.Option(help="For the tools' names.")] = "",
    bearer: Annotated[str, typer.Option(help="The name of a secret to send as a bearer token.")] = "",
    api_key: Annotated[str, typer.Option(help="The name of a secret to send in the described header.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite tools of the same names.")] = False,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Make HTTP tools of a Swagger 2 or OpenAPI 3 description's operations."""
    if bearer and api_key:
        raise typer.BadParameter("Give --bearer or --api-key, but not both.")
    with local_files():
        body = {
            "document": decode(file.read_bytes()),
            "operations": operations,
            "base_url": base_url,
            "prefix": prefix,
        }
    auth = (
        {"type": "bearer" if bearer else "api_key", "secret_id": bearer or api_key}
        if bearer or api_key
        else None
    )
    found = Client(workspace).call("POST", "imports/openapi", {**body, "auth": auth, "replace": replace})
    if as_json:
        return print_json(found)
    for one in found["operations"]:
        for warning in one["warnings"] if one["action"] or not operations else ():
            note(f"Warning: {one['id']}: {warning}")
    if operations:
        return print_table(
            [[one["action"], "tool", one["name"]] for one in found["operations"] if one["action"]]
        )
    return print_table(
        [
            [
                one["id"],
                one["method"],
                one["path"],
                f"Cannot be imported: {one['problem']}" if one["problem"] else one["summary"],
            ]
            for one in found["operations"]
        ]
    )
