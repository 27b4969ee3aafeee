"""Sends documents to a knowledge base, and waits for them."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.core.limits import MAX_DOCUMENT_BYTES, MIB
from soit_site.cli.client.connection import Client, segment
from soit_site.cli.client.folders import Document
from soit_site.cli.output import Problem, say

Base = Annotated[str, typer.Option("--base", help="A knowledge base. Not needed if there is only one.")]
Prefix = Annotated[str, typer.Option(help="For the files' names, such as hr/, to keep folders apart.")]

_REPLACES = " It replaces the document of that name."
#: Refusals that concern one file, and so do not stop the others.
_OF_ONE_FILE = ("VALIDATION_ERROR", "TOO_LARGE", "FORBIDDEN")


def route_of(client: Client, base: str) -> str:
    if not base:
        names = [one["name"] for one in client.call("GET", "knowledge-bases")["results"]]
        if len(names) != 1:
            choice = f"Name one with --base: {', '.join(names)}." if names else "Add one under Knowledge."
            raise Problem(f"There are {len(names) or 'no'} knowledge bases. {choice}")
        base = names[0]
    return f"knowledge-bases/{segment(base)}"


def every_document(client: Client, route: str) -> list[Document]:
    found, query = [], {"limit": "200"}
    while True:
        found += (page := client.call("GET", route, params=query))["results"]
        if not page["next"]:
            return found
        query["before"] = found[-1]["id"]


def upload(client: Client, route: str, name: str, source: str, *, folder: str, **settings: Any) -> Document:
    """Uploads one document. A bad file is returned as a failed document, so that the others still go."""
    try:
        if not name:
            return dict(client.call("POST", route, {"url": source, **settings}))
        if Path(source).stat().st_size > MAX_DOCUMENT_BYTES:
            return _refused(name, "TOO_LARGE", f"The file is over {MAX_DOCUMENT_BYTES // MIB} MiB. Split it.")
        fields = {"name": name, "folder": folder, **{key: json.dumps(one) for key, one in settings.items()}}
        return dict(
            client.call("POST", route, data=fields, files={"file": ("file", Path(source).read_bytes())})
        )
    except OSError as error:
        return _refused(name, "CLIENT_ERROR", f"It cannot be read: {error.strerror}.")
    except Problem as problem:
        if problem.body["code"] not in _OF_ONE_FILE:
            raise
        return _refused(name or source, problem.body["code"], problem.body["message"])


def follow(client: Client, route: str, added: list[Document], *, wait: bool, quiet: bool) -> None:
    """Updates each document until it is ready or has failed, and prints a line for it."""
    for number, document in enumerate(added, 1):
        replaces = document.get("searchable") and not document["unchanged"] and not document["url"]
        while wait and document["status"] in ("queued", "processing"):
            document |= client.call("GET", f"{route}/{document['id']}?wait=30")
            if document["status"] == "processing" and _needs_a_person(client, document):
                break
        if not quiet:
            say(
                f"[{number}/{len(added)}] {_summary(document)}"
                + (_REPLACES if replaces and document["status"] != "failed" else "")
            )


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
