"""Turns the kept files in a transcript into the parts of a model's request.

A picture's or a PDF's part also has the text for a model that cannot take it. `llm/file_parts.py` chooses
between the two, for each model that is tried.
"""

from base64 import b64encode
from typing import Any

from apps.agents import file_readings
from apps.agents.file_readings import MAX_PAGES, MAX_PICTURES, MAX_SHOWN_BYTES, MAX_TEXT, Reading
from apps.agents.transcript import KEPT_FILE, Message, kept_files_in
from apps.core.errors import Code, SoitError
from apps.core.loop import in_turn
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.storage import content, run_files
from apps.ledger.storage.run_files import PDF, File
from apps.llm import file_parts

Part = dict[str, Any]

#: Of a conversation's files, so many of the newest are opened.
MAX_OPENED = 50


class FileParts:
    """Opens each file once, however many requests of the run show it.

    Files are large, so the work takes the workspace's own turns, and not the database threads that all share.
    """

    def __init__(self) -> None:
        #: These are all by a file's id. A file that is gone has the reading None.
        self._readings: dict[str, Reading | None] = {}
        self._urls: dict[str, str] = {}
        self._parts: dict[str, list[Part]] = {}

    async def open(self, journal: Journal, messages: list[Message]) -> None:
        """Opens the files that are new in the messages. Raises if an attachment of this run is no use."""
        if not (files := self._files_if_any_is_new(messages)):
            return
        for kept in files[:MAX_OPENED]:
            if kept["file_id"] not in self._readings and (unread := await in_turn(self._load, kept)):
                await file_readings.make(journal, *unread)
                await in_turn(self._load, kept)
            reading = self._readings[kept["file_id"]]
            if kept["is_required"] and reading is None:
                raise content.missing(journal.run)
            if kept["is_required"] and reading and not reading.keys() & {"text", "shown_as"}:
                message = f"The attachment {kept['name']} cannot be read. {reading['error']}"
                raise SoitError(Code(reading["code"]), message)
        await in_turn(self._choose, files)

    def open_as_stored(self, messages: list[Message]) -> None:
        """Like `open`, for requests that have been made already."""
        if files := self._files_if_any_is_new(messages):
            for kept in files[:MAX_OPENED]:
                if kept["file_id"] not in self._readings:
                    self._load(kept)
            self._choose(files)

    def filled(self, messages: list[Message]) -> list[Message]:
        return [
            {**message, "content": [one for part in message["content"] for one in self._for(part)]}
            if isinstance(message["content"], list)
            else message
            for message in messages
        ]

    def _for(self, part: Part) -> list[Part]:
        return self._parts[part["file_id"]] if part["type"] == KEPT_FILE else [part]

    def _files_if_any_is_new(self, messages: list[Message]) -> list[Part]:
        """All the files, each once: this run's attachments, and then the others from the newest."""
        files: dict[str, Part] = {}
        newest = kept_files_in(messages)[::-1]
        for kept in (*(one for one in newest if one["is_required"]), *newest):
            files.setdefault(kept["file_id"], kept)
        return [] if files.keys() <= self._parts.keys() else list(files.values())

    def _load(self, kept: Part) -> tuple[Run, File] | None:
        """Notes the file's stored reading. If it has none yet, returns the file and its run."""
        run = Run.objects.get(id=kept["run_id"])
        self._readings[kept["file_id"]] = reading = file_readings.stored(run, kept["file_id"])
        file = run_files.load(run, kept["file_id"]) if reading is None else None
        return (run, file) if file else None

    def _choose(self, files: list[Part]) -> None:
        """Decides which files there is room to show, and makes every file's parts."""
        pictures = pages = size = 0
        urls, opened = {}, self._with_room_for_their_text(files[:MAX_OPENED])
        for kept in opened:
            if "shown_as" not in (reading := self._readings[kept["file_id"]] or {}):
                continue
            more = (
                pictures + (reading["shown_as"] != PDF),
                pages + reading.get("pages", 0),
                size + reading["size"],
            )
            has_room = more[0] <= MAX_PICTURES and more[1] <= MAX_PAGES and more[2] <= MAX_SHOWN_BYTES
            # An attachment that has no text to stand in for it is never left out. Its provider may refuse it.
            if has_room or (kept["is_required"] and "text" not in reading):
                pictures, pages, size = more
                urls[kept["file_id"]] = self._urls.get(kept["file_id"]) or _url_of(kept, reading)
        self._urls = urls
        self._parts = {kept["file_id"]: [_note(kept, _NO_ROOM)] for kept in files}
        for kept in opened:
            file_id = kept["file_id"]
            self._parts[file_id] = _parts_of(kept, self._readings[file_id], urls.get(file_id))

    def _with_room_for_their_text(self, files: list[Part]) -> list[Part]:
        room, fitting = MAX_TEXT, []
        for kept in files:
            if (length := len((self._readings[kept["file_id"]] or {}).get("text", ""))) <= room:
                room -= length
                fitting.append(kept)
            elif kept["is_required"]:
                raise file_readings.too_much_text()
        return fitting


_NO_ROOM = "is left out, to make room for newer files."


def _url_of(kept: Part, reading: Reading) -> str:
    if (encoded := reading.get("content_base64")) is None:
        if (file := run_files.load(run := Run.objects.get(id=kept["run_id"]), kept["file_id"])) is None:
            raise content.missing(run)
        encoded = b64encode(file.data).decode()
    return f"data:{reading['shown_as']};base64,{encoded}"


def _parts_of(kept: Part, reading: Reading | None, url: str | None) -> list[Part]:
    if reading is None:
        return [_note(kept, "is no longer kept.")]
    text = "\n\n".join([reading.get("text", ""), *(f"[{one}]" for one in reading.get("warnings", ()))])
    if url is None and "text" in reading:
        return [_text(f"{_title(kept)}:\n\n{text}")]
    if url is None:
        is_usable = "shown_as" in reading
        return [
            _note(kept, _NO_ROOM if is_usable else "is not shown. It cannot be read as a picture or as text.")
        ]
    required_as = kept["name"] if kept["is_required"] else ""
    if reading["shown_as"] == PDF:
        part = file_parts.pdf(url, text=text, pages=reading["pages"], required_as=required_as)
    else:
        part = file_parts.picture(url, required_as=required_as)
    notes = f", whose form and comments say:\n{reading['notes']}\n\nIts pages" if reading.get("notes") else ""
    return [_text(f"{_title(kept)}{notes}:"), part]


def _title(kept: Part) -> str:
    return f"The file {kept['name']} ({kept['media_type']})"


def _note(kept: Part, what: str) -> Part:
    return _text(f"[{_title(kept)} {what}]")


def _text(text: str) -> Part:
    return {"type": "text", "text": text}
