"""Turns the kept files in a transcript into the parts of a model's request.

A part has the picture or the PDF itself, and under `otherwise` the text for a model that cannot take it.
`llm/file_parts.py` chooses between the two for each model that is tried.
"""

import asyncio
from base64 import b64encode
from typing import Any

from apps.agents.transcript import KEPT_FILE, Message, kept_files_in
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.knowledge.ingestion import parser_process
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.storage import run_files
from apps.ledger.storage.run_files import File
from apps.llm import file_parts

Part = dict[str, Any]


class FileParts:
    """Opens each file once, however many requests of the run show it."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, bool], list[Part]] = {}

    async def open(self, journal: Journal, messages: list[Message]) -> None:
        """Opens the files that are new in the messages. A document's text is read once, and then stored."""
        for kept in self._unopened(messages):
            run, file, found = await in_database(_load, kept)
            if file and found is None and not run_files.picture_type(file.data):
                await in_database(run_files.save_text, run, file.id, await _read(journal, file))
                found = await in_database(run_files.load_text, run, file.id)
            if found and "error" in found and kept["is_required"]:
                message = f"The attachment {kept['name']} cannot be read. {found['error']}"
                raise SoitError(Code(found["code"]), message)
            self._parts[_key(kept)] = await asyncio.to_thread(_parts_of, kept, file, found)

    def open_as_stored(self, messages: list[Message]) -> None:
        """Like `open`, for requests that have been made already."""
        for kept in self._unopened(messages):
            self._parts[_key(kept)] = _parts_of(kept, *_load(kept)[1:])

    def filled(self, messages: list[Message]) -> list[Message]:
        return [
            {**message, "content": [one for part in message["content"] for one in self._for(part)]}
            if isinstance(message["content"], list)
            else message
            for message in messages
        ]

    def _for(self, part: Part) -> list[Part]:
        return self._parts[_key(part)] if part["type"] == KEPT_FILE else [part]

    def _unopened(self, messages: list[Message]) -> list[Part]:
        found = {_key(part): part for part in kept_files_in(messages)}
        return [part for key, part in found.items() if key not in self._parts]


def _key(kept: Part) -> tuple[str, bool]:
    return kept["file_id"], kept["is_required"]


def _load(kept: Part) -> tuple[Run, File | None, dict[str, Any] | None]:
    run = Run.objects.get(id=kept["run_id"])
    return run, run_files.load(run, kept["file_id"]), run_files.load_text(run, kept["file_id"])


async def _read(journal: Journal, file: File) -> dict[str, Any]:
    try:
        return await parser_process.text_of(journal, file.data, file.name, file.media_type)
    except SoitError as error:
        if error.code not in (Code.DOCUMENT_UNREADABLE, Code.TOO_LARGE):
            raise
        return {"error": error.message, "code": error.code}


def _parts_of(kept: Part, file: File | None, found: dict[str, Any] | None) -> list[Part]:
    heading = f"The file {kept['name']} ({kept['media_type']})"
    if file is None:
        return [_text(f"[{heading} is no longer kept.]")]
    if picture := run_files.picture_type(file.data):
        part = file_parts.picture(kept["name"], _url(picture, file), is_required=kept["is_required"])
        return [_text(f"{heading}:"), part]
    if found is None or "error" in found:
        return [_text(f"[{heading} is not shown, because it cannot be read as a picture or as text.]")]
    if found["format"] == "pdf":
        part = file_parts.pdf(_url(run_files.PDF, file), text=found["text"], pages=found["pages"] or 1)
        return [_text(f"{heading}:"), part]
    return [_text(f"{heading}:\n\n{found['text']}")]


def _text(text: str) -> Part:
    return {"type": "text", "text": text}


def _url(media_type: str, file: File) -> str:
    return f"data:{media_type};base64,{b64encode(file.data).decode()}"
