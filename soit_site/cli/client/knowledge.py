"""Commands for knowledge bases."""

from pathlib import Path
from typing import Annotated, Any

import typer

from apps.knowledge.parsing.formats import FORMATS
from soit_site.cli.client import folders
from soit_site.cli.client.connection import Client, Workspace
from soit_site.cli.client.document_settings import (
    Filter,
    Metadata,
    Readers,
    readers_in_words,
    settings_in,
    values_in,
)
from soit_site.cli.client.knowledge_sync import sync
from soit_site.cli.client.uploads import Base, Prefix, every_document, follow, route_of, upload
from soit_site.cli.operator.processes import django_loaded
from soit_site.cli.output import AsJson, Problem, print_json, print_table, say

knowledge = typer.Typer(no_args_is_help=True, help="Add, sync, list and search a knowledge base's documents.")
knowledge.command()(sync)


@knowledge.command()
def add(
    sources: Annotated[list[str], typer.Argument(help="Folders, files or URLs.")],
    base: Base = "",
    prefix: Prefix = "",
    readers: Readers = None,
    metadata: Metadata = None,
    wait: Annotated[bool, typer.Option(help="Wait until each is ready or has failed.")] = True,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Add documents, or their new versions. Exits 1 if any fails."""
    settings = settings_in(readers, metadata)
    named = [one for source in sources for one in _documents_in(source, prefix)]
    if not named:
        raise Problem(f"There is no document to add. These are looked for: {' '.join(FORMATS)}.")
    folders.require_distinct(name or source for name, source, _ in named)
    client = Client(workspace)
    route = f"{route_of(client, base)}/documents"
    added = [upload(client, route, name, source, folder=folder, **settings) for name, source, folder in named]
    follow(client, route, added, wait=wait, quiet=as_json)
    if as_json:
        print_json({"results": added})
    raise typer.Exit(any(one["status"] != "ready" if wait else one["status"] == "failed" for one in added))


@knowledge.command("set")
def change(
    names: Annotated[list[str], typer.Argument(help="Documents' names.")],
    base: Base = "",
    readers: Readers = None,
    metadata: Metadata = None,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Replace documents' readers, their metadata or both."""
    if not (settings := settings_in(readers, metadata)):
        raise Problem("Give --reader, --metadata or both.")
    client = Client(workspace)
    route, ids = f"{route_of(client, base)}/documents", []
    for name in names:
        if not (found := client.call("GET", route, params={"name": folders.name_for(name)})["results"]):
            raise Problem(f"There is no document {name}, so nothing was changed. See `soit knowledge list`.")
        ids.append(found[0]["id"])
    changed = [client.call("PATCH", f"{route}/{one}", settings) for one in ids]
    if as_json:
        return print_json({"results": changed})
    return say(
        "\n".join(f"{one['name']}: saved. Readers: {readers_in_words(one['readers'])}." for one in changed)
    )


@knowledge.command("list")
def list_documents(base: Base = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """List a base's documents."""
    client = Client(workspace)
    found = every_document(client, f"{route_of(client, base)}/documents")
    rows = [
        [one["id"], one["status"], one["chunks"], one["name"], readers_in_words(one["readers"])]
        for one in found
    ]
    return (
        print_json({"results": found})
        if as_json
        else print_table([["ID", "STATUS", "CHUNKS", "NAME", "READERS"], *rows])
    )


@knowledge.command()
def search(
    query: str,
    base: Base = "",
    top_k: int = 5,
    wanted: Filter = None,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Print the passages that fit a question best."""
    body = {"query": query, "top_k": top_k, "filter": values_in(wanted or [], "--filter")}
    client = Client(workspace)
    answer = client.call("POST", f"{route_of(client, base)}/query", body)
    if answer["results"] is None:
        raise Problem(f"The search is {answer['status']}. See `soit runs show {answer['run_id']}`.")
    if as_json:
        return print_json(answer)
    passages = [f"{place_of(one)} (score {one['score']})\n{one['text']}" for one in answer["results"]]
    return say("\n\n".join(passages) or "No passage has any of these words.")


def fetch_model(name: Annotated[str, typer.Argument(help="Such as Xenova/all-MiniLM-L6-v2.")]) -> None:
    """Download a local embedding model from Hugging Face into SOIT_MODELS_DIR."""
    with django_loaded():
        from django.conf import settings

        from apps.llm import local_models

    if not local_models.HUB_NAME.fullmatch(name):
        raise Problem("Give a name such as Xenova/all-MiniLM-L6-v2.")
    try:
        say(f"{name} is in {local_models.fetch(name, settings.SOIT_MODELS_DIR)}.")
    except Exception as error:
        # Hugging Face's client does not wrap the errors of its HTTP library.
        raise Problem(f"{name} could not be fetched: {error}") from None


def place_of(passage: dict[str, Any]) -> str:
    return f"{passage['document']}" + (f", page {passage['page']}" if passage["page"] else "")


def _documents_in(source: str, prefix: str) -> list[tuple[str, str, str]]:
    """Each document's name, location and folder. A URL's name is empty, because the server chooses it."""
    if source.lower().startswith(("http://", "https://")):
        return [("", source, "")]
    if (path := Path(source)).is_file():
        return [(folders.name_for(prefix + path.name), source, "")]
    if not path.is_dir():
        raise Problem(f"There is no file or folder {source}.")
    folder = folders.read(source, prefix)
    return [(name, file, folder.label) for name, file in folder.files.items()]
