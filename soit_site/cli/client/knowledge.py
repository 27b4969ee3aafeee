"""Commands for knowledge bases."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.core.limits import MAX_DOCUMENT_BYTES, MIB
from apps.knowledge.parsing.formats import FORMATS
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.operator.processes import django_loaded
from soit_site.cli.output import AsJson, Problem, note, print_json, print_table, say

knowledge = typer.Typer(no_args_is_help=True, help="Add documents to a knowledge base, list and search them.")

_REPLACES = " It replaces the document of that name."

Base = Annotated[str, typer.Option("--base", help="A knowledge base. Not needed if there is only one.")]


@knowledge.command()
def add(
    sources: Annotated[list[str], typer.Argument(help="Folders, files or URLs.")],
    base: Base = "",
    prefix: Annotated[
        str, typer.Option(help="For the files' names, such as hr/, to keep folders apart.")
    ] = "",
    wait: Annotated[bool, typer.Option(help="Wait until each is ready or has failed.")] = True,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Add documents, or their new versions. Exits 1 if any fails."""
    named = [(name and prefix + name, place) for source in sources for name, place in _documents_in(source)]
    if not named:
        raise Problem(f"There is no document to add. These are looked for: {' '.join(FORMATS)}.")
    if len({name or source for name, source in named}) < len(named):
        raise Problem("Two of the files would have the same name. Add the folder that holds both.")
    client = Client(workspace)
    route = f"{_route(client, base)}/documents"
    added = [_upload(client, route, name, source) for name, source in named]
    for number, document in enumerate(added, 1):
        replaces = document.get("searchable") and not document["unchanged"] and not document["url"]
        while wait and document["status"] in ("queued", "processing"):
            document |= client.call("GET", f"{route}/{document['id']}?wait=30")
            if document["status"] == "processing" and _needs_a_person(client, document):
                break
        if not as_json:
            say(
                f"[{number}/{len(added)}] {_summary(document)}"
                + (_REPLACES if replaces and document["status"] != "failed" else "")
            )
    if as_json:
        print_json({"results": added})
    raise typer.Exit(any(one["status"] != "ready" if wait else one["status"] == "failed" for one in added))


@knowledge.command("list")
def list_documents(base: Base = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """List a base's documents."""
    client, found = Client(workspace), []
    route, query = f"{_route(client, base)}/documents", {"limit": "200"}
    while True:
        found += (page := client.call("GET", route, params=query))["results"]
        if not page["next"]:
            break
        query["before"] = found[-1]["id"]
    rows = [[one["id"], one["status"], one["chunks"], one["name"]] for one in found]
    return (
        print_json({"results": found})
        if as_json
        else print_table([["ID", "STATUS", "CHUNKS", "NAME"], *rows])
    )


@knowledge.command()
def search(
    query: str, base: Base = "", top_k: int = 5, workspace: Workspace = "", as_json: AsJson = False
) -> None:
    """Print the passages that fit a question best."""
    client = Client(workspace)
    answer = client.call("POST", f"{_route(client, base)}/query", {"query": query, "top_k": top_k})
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


def _route(client: Client, base: str) -> str:
    if not base:
        names = [one["name"] for one in client.call("GET", "knowledge-bases")["results"]]
        if len(names) != 1:
            choice = f"Name one with --base: {', '.join(names)}." if names else "Add one under Knowledge."
            raise Problem(f"There are {len(names) or 'no'} knowledge bases. {choice}")
        base = names[0]
    return f"knowledge-bases/{segment(base)}"


def _documents_in(source: str) -> Iterator[tuple[str, str]]:
    """Yields each document's name and location. A URL's name is empty, because the server chooses it."""
    if source.lower().startswith(("http://", "https://")):
        yield "", source
    elif (root := Path(source)).is_file():
        yield root.name, source
    elif not root.is_dir():
        raise Problem(f"There is no file or folder {source}.")
    for folder, folders, names in os.walk(source, onerror=_raise_unreadable) if Path(source).is_dir() else ():
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        # Office keeps a file that begins with ~$ beside each one that is open.
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
            if path.suffix.lower() in FORMATS and path.is_file():
                yield path.relative_to(source).as_posix(), str(path)
            else:
                note(f"Skipped {path}: it is not named as a document. To try it, name it by itself.")


def _raise_unreadable(error: OSError) -> None:
    raise Problem(f"{error.filename} cannot be read: {error.strerror}.")


def _upload(client: Client, route: str, name: str, source: str) -> dict[str, Any]:
    """Uploads one document. A bad file is returned as a failed document, so that the others still go."""
    try:
        if not name:
            return dict(client.call("POST", route, {"url": source}))
        if Path(source).stat().st_size > MAX_DOCUMENT_BYTES:
            return _refused(name, "TOO_LARGE", f"The file is over {MAX_DOCUMENT_BYTES // MIB} MiB. Split it.")
        name, file = os.fsencode(name).decode(errors="backslashreplace"), Path(source).read_bytes()
        return dict(client.call("POST", route, data={"name": name}, files={"file": ("file", file)}))
    except OSError as error:
        return _refused(name, "CLIENT_ERROR", f"It cannot be read: {error.strerror}.")
    except Problem as problem:
        if problem.body["code"] not in ("VALIDATION_ERROR", "TOO_LARGE"):
            raise
        return _refused(name or source, problem.body["code"], problem.body["message"])


def _refused(name: str, code: str, message: str) -> dict[str, Any]:
    return {"name": name, "status": "failed", "error": {"code": code, "message": message}}


def _needs_a_person(client: Client, document: dict[str, Any]) -> bool:
    return client.call("GET", f"runs/{document['run_id']}")["status"] in ("paused", "waiting_approval")


def _summary(document: dict[str, Any]) -> str:
    status = (
        "unchanged" if document.get("unchanged") and document["status"] == "ready" else document["status"]
    )
    remarks = [document["error"]["message"]] if document["error"] else document["warnings"]
    if status in ("queued", "processing"):
        remarks = [f"See `soit runs show {document['run_id']}`."]
    return " ".join([f"{document['name']}: {status}.", *remarks])
