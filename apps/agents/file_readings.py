"""Works out what a model can be shown of a kept file, in the knowledge parser's process.

The result, a *reading*, is stored with the file, as its text and its view. So every later request shows
exactly the same. A picture or a PDF is shown as a copy without its metadata, which content safety does not
read.
"""

import struct
from collections.abc import Awaitable
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.limits import MIB
from apps.core.loop import in_database, in_turn
from apps.knowledge.ingestion import parser_process
from apps.knowledge.parsing.media import MAX_PICTURE_BYTES, MAX_SIDE
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.storage import run_files
from apps.ledger.storage.run_files import PDF, File
from apps.secrets.resolver import scrub_all

#: It has `text`, or `shown_as` and `size`, or for a PDF all three. `error` says why it has no text.
#: The copy that is shown in place of the file is its `content_base64`. A PDF's comments are its `notes`.
Reading = dict[str, Any]

#: The characters that one request takes from files: about a million tokens. A small ZIP can hold far more.
MAX_TEXT = 4_000_000
#: What one request shows as pictures and PDFs, the newest first. No provider takes less.
MAX_PICTURES, MAX_PAGES, MAX_SHOWN_BYTES = 20, 100, 14 * MIB

_PLAIN_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"gAMA", b"cHRM", b"sRGB", b"sBIT", b"bKGD", b"pHYs")
_MOST_CHUNKS = 1000
_UNREADABLE = (Code.DOCUMENT_UNREADABLE, Code.TOO_LARGE)


def stored(run: Run, file_id: str) -> Reading | None:
    """None if it has not been made yet, or if the file is gone."""
    if (view := run_files.load_view(run, file_id)) is None or not view.get("is_a_document"):
        return view
    return {**(run_files.load_text(run, file_id) or {}), **view}


async def make(journal: Journal, run: Run, file: File) -> None:
    if picture := run_files.picture_type(file.data):
        view = await _or_error(_of_picture(journal, file, picture))
    else:
        view = {"is_a_document": True, **await _of_document(journal, run, file)}
    await in_database(run_files.save_view, run, file.id, view)


async def _or_error(work: Awaitable[Reading]) -> Reading:
    try:
        return await work
    except SoitError as error:
        if error.code not in _UNREADABLE:
            raise
        return {"error": error.message, "code": error.code}


async def _of_picture(journal: Journal, file: File, media_type: str) -> Reading:
    if media_type == "image/png" and _is_a_plain_png(file.data):
        return {"shown_as": media_type, "size": len(file.data)}
    try:
        fitted = await parser_process.result_of(journal, "fit_picture", file.data)
    except SoitError as error:
        if error.code is not Code.DOCUMENT_UNREADABLE:
            raise
        message = "The picture is damaged, or has too many pixels. Save it again, smaller."
        raise SoitError(Code.DOCUMENT_UNREADABLE, message) from None
    return _shown_as(fitted["media_type"], fitted["content_base64"])


def _is_a_plain_png(data: bytes) -> bool:
    """Whether every provider takes it, and it has only pixels. That saves a process for many screenshots."""
    if len(data) > MAX_PICTURE_BYTES or max(struct.unpack(">II", data[16:24].ljust(8))) > MAX_SIDE:
        return False
    position = 8
    for _ in range(_MOST_CHUNKS):
        length, kind = struct.unpack(">I4s", data[position : position + 8].ljust(8))
        position += length + 12
        if kind not in _PLAIN_CHUNKS:
            return (kind, length, position) == (b"IEND", 0, len(data))
    return False


def _shown_as(media_type: str, encoded: str) -> Reading:
    return {"shown_as": media_type, "size": len(encoded) * 3 // 4, "content_base64": encoded}


async def _of_document(journal: Journal, run: Run, file: File) -> Reading:
    """Stores the file's text, unless that is done. Returns how it is shown if it is a PDF."""
    earlier = await in_turn(run_files.load_text, run, file.id)
    found = earlier or await _or_error(_text_of(journal, file))
    # A scan or a drawing cannot be read as text, and is still worth showing.
    if found.get("code") == Code.DOCUMENT_UNREADABLE and b"%PDF-" in file.data[:1024]:
        found = await _or_error(_skimmed(journal, file, found))
    if earlier is None:
        await in_database(run_files.save_text, run, file.id, found)
    view = {} if earlier is None or found is earlier else found
    is_too_long = "text" in found and (found["pages"] or 1) > MAX_PAGES
    if found.get("format") != "pdf" or found.get("held_a_secret") or is_too_long:
        return view
    return {**view, **await _or_error(_pages_of(journal, file, found))}


async def _pages_of(journal: Journal, file: File, found: Reading) -> Reading:
    """A copy of a PDF's pages. Its form and comments are drawn on them, so that joins the text to screen."""
    copy = await parser_process.result_of(journal, "copy_pdf", file.data)
    shown = {**_shown_as(PDF, copy["content_base64"]), "pages": found["pages"] or 1}
    if not (copy["notes"] or copy["drawn"]):
        return shown
    text = "\n".join(filter(None, [found.get("text"), copy["drawn"]]))
    checked = await _scrubbed({"text": text, "warnings": found.get("warnings", [])})
    [notes] = await in_turn(scrub_all, [copy["notes"]])
    return checked if checked["held_a_secret"] else {**checked, **shown, "notes": notes}


async def _text_of(journal: Journal, file: File) -> Reading:
    return await _scrubbed(await parser_process.text_of(journal, file.data, file.name, file.media_type))


async def _skimmed(journal: Journal, file: File, refusal: Reading) -> Reading:
    """A model reads what little text such a PDF has, so content safety must read that too."""
    found = await _or_error(parser_process.result_of(journal, "skim_pdf", file.data))
    if "error" in found:
        return refusal
    if not found["text"]:
        return {**refusal, "format": "pdf", "pages": found["pages"]}
    return await _scrubbed({**found, "format": "pdf", "warnings": [refusal["error"]]})


async def _scrubbed(found: Reading) -> Reading:
    if len(found["text"]) > MAX_TEXT:
        raise too_much_text()
    text, warnings = await in_turn(scrub_all, [found["text"], found["warnings"]])
    return {**found, "text": text, "warnings": warnings, "held_a_secret": text != found["text"]}


def too_much_text() -> SoitError:
    message = (
        f"A message's files may have {MAX_TEXT:,} characters of text in all. Attach less at a time, or put "
        "long documents in a knowledge base."
    )
    return SoitError(Code.TOO_LARGE, message, {"field": "attachments"})
