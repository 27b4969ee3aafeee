"""Works out what a model can be shown of a kept file, in the knowledge parser's process.

The result, a *reading*, is stored with the file. So every later request shows exactly the same.
"""

import struct
from contextlib import suppress
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.knowledge.ingestion import parser_process
from apps.knowledge.parsing.media import MAX_PICTURE_BYTES, MAX_SIDE
from apps.ledger.journal.journal import Journal
from apps.ledger.storage import run_files
from apps.ledger.storage.run_files import PDF, File
from apps.secrets.resolver import scrub_all

#: It has `text`, or `shown_as` and `size`, or for a PDF all three. `error` says why it has no text.
#: A picture that had to be made smaller has its own `content_base64`.
Reading = dict[str, Any]


async def reading_of(journal: Journal, file: File) -> Reading:
    try:
        if picture := run_files.picture_type(file.data):
            return await _of_picture(journal, file, picture)
        return await _of_document(journal, file)
    except SoitError as error:
        if error.code not in (Code.DOCUMENT_UNREADABLE, Code.TOO_LARGE):
            raise
        return {"error": error.message, "code": error.code}


async def _of_picture(journal: Journal, file: File, media_type: str) -> Reading:
    as_it_is = {"shown_as": media_type, "size": len(file.data)}
    could_go = len(file.data) <= MAX_PICTURE_BYTES
    # Most are screenshots, whose size in pixels is quick to read.
    if (
        could_go
        and media_type == "image/png"
        and max(struct.unpack(">II", file.data[16:24].ljust(8))) <= MAX_SIDE
    ):
        return as_it_is
    try:
        fitted = await parser_process.result_of(journal, "fit_picture", file.data)
    except SoitError as error:
        if error.code is not Code.DOCUMENT_UNREADABLE:
            raise
        if could_go:
            # The provider's decoder may do better, and its refusal says more.
            return as_it_is
        message = "The picture is damaged, or has too many pixels. Save it again, smaller."
        raise SoitError(Code.DOCUMENT_UNREADABLE, message) from None
    if not fitted:
        return as_it_is
    encoded = fitted["content_base64"]
    return {"shown_as": fitted["media_type"], "size": len(encoded) * 3 // 4, "content_base64": encoded}


async def _of_document(journal: Journal, file: File) -> Reading:
    as_pdf = {"shown_as": PDF, "size": len(file.data)}
    try:
        found = await parser_process.text_of(journal, file.data, file.name, file.media_type)
    except SoitError as error:
        # A scan or a drawing has no text, and is still worth showing.
        if error.code is Code.DOCUMENT_UNREADABLE and b"%PDF-" in file.data[:1024]:
            with suppress(SoitError):
                pages = await parser_process.result_of(journal, "count_pages", file.data)
                return {**as_pdf, **pages, "error": error.message, "code": error.code}
        raise
    # Egress scrubs a tool's answer, but a secret in a compressed file shows only now.
    text = await in_database(scrub_all, found["text"])
    reading = {"text": text, "warnings": found["warnings"]}
    is_shown = found["format"] == "pdf" and text == found["text"]
    return {**reading, **as_pdf, "pages": found["pages"] or 1} if is_shown else reading
