"""Exports and bundles as HTTP responses. Django would buffer an iterator that is not asynchronous."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import IO

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes

_CHUNK_BYTES = 1 << 18


def download(chunks: AsyncIterator[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    headers = {
        "Content-Disposition": content_disposition_header(as_attachment=True, filename=name),
        "Cache-Control": "no-store",
    }
    return StreamingHttpResponse(chunks, content_type=content_type, headers=headers)


def download_zip(file: IO[bytes], name: str) -> StreamingHttpResponse:
    async def chunks() -> AsyncIterator[bytes]:
        with file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                yield chunk

    response = download(chunks(), name, "application/zip")
    response["Content-Length"] = file.seek(0, os.SEEK_END)
    file.seek(0)
    return response


ZIP_RESPONSE = {(200, "application/zip"): OpenApiTypes.BINARY}
