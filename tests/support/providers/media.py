"""The pictures and documents in a request of any API, and the providers' published rules for them."""

import base64
import binascii
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from tests.support.providers.common import Refusal, require

PDF = "application/pdf"
_PICTURES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


class Media(NamedTuple):
    media_type: str
    data: bytes
    name: str | None = None


def media_in(value):
    """All that a request carries inline, in order."""
    if isinstance(value, list):
        return [found for item in value for found in media_in(item)]
    if not isinstance(value, dict):
        return []
    if value.get("type") == "base64" and "media_type" in value:
        return [Media(value["media_type"], _decoded(value["data"]))]
    if {"mime_type", "data"} <= value.keys():
        return [Media(value["mime_type"], _decoded(value["data"]))]
    if "format" in value and "bytes" in value.get("source", {}):
        kind = PDF if value["format"] == "pdf" else f"image/{value['format']}"
        return [Media(kind, _decoded(value["source"]["bytes"]), value.get("name"))]
    for name in ("url", "image_url", "file_data"):
        if isinstance(url := value.get(name), str) and url.startswith("data:"):
            heading, _, data = url.removeprefix("data:").partition(";base64,")
            return [Media(heading, _decoded(data), value.get("filename"))]
    return media_in(list(value.values()))


def _decoded(text):
    try:
        return base64.b64decode(text, validate=True)
    except binascii.Error:
        raise Refusal("Invalid base64 data.") from None


def _opened(media):
    """None if it is a test's stand-in, and no real picture."""
    from PIL import Image

    with suppress(OSError):
        return Image.open(BytesIO(media.data))
    return None


def _pages(media):
    import pypdfium2

    with suppress(pypdfium2.PdfiumError):
        return len(pypdfium2.PdfDocument(media.data))
    return 1


def _split(body):
    found = media_in(body)
    return [one for one in found if one.media_type.startswith("image/")], [
        one for one in found if one.media_type == PDF
    ]


def check_openai(asked):
    pictures, documents = _split(asked.body)
    for picture in pictures:
        require(picture.media_type in _PICTURES, "You uploaded an unsupported image.")
        require(not getattr(_opened(picture), "is_animated", False), "Animated images are not supported.")
        if asked.is_openai and asked.facts:
            require(asked.facts.get("supports_vision"), "image_url is only supported by certain models.")
    for document in documents if asked.is_openai else ():
        require(document.name, "Missing required parameter: 'filename'.")
        require(
            not asked.facts or asked.facts.get("supports_pdf_input"), "This model does not support files."
        )
    for message in asked.body.get("messages", []) if asked.is_openai else ():
        require(
            message["role"] == "user" or not media_in(message), "Images are only allowed for the role user."
        )


def check_anthropic(asked):
    pictures, documents = _split(asked.body)
    for picture in pictures:
        require(len(picture.data) * 4 / 3 <= 5 * 2**20, "image exceeds 5 MB maximum")
        if opened := _opened(picture):
            require(
                opened.get_format_mimetype() == picture.media_type, "Image does not match its media type."
            )
            most = 2000 if len(pictures) > 20 else 8000
            require(max(opened.size) <= most, f"An image's dimensions exceed the maximum of {most} pixels.")
    require(sum(map(_pages, documents)) <= 100, "A maximum of 100 PDF pages may be provided.")


def check_gemini(asked):
    require(len(asked.request.body) <= 20 * 2**20, "Request payload size exceeds the limit.")
    for picture in _split(asked.body)[0]:
        require(picture.media_type != "image/gif", "Unsupported MIME type: image/gif")


def check_converse(body):
    names = [document.name for document in _split(body)[1]]
    require(len(names) == len(set(names)), "Messages can't contain duplicate document names.")
    for message in body["messages"]:
        pictures, documents = _split(message)
        require(len(pictures) <= 20 and len(documents) <= 5, "Too many images or documents.")
        require(all(len(one.data) <= 3_750_000 for one in pictures), "An image is over 3.75 MB.")
        require(all(len(one.data) <= 4_500_000 for one in documents), "A document is over 4.5 MB.")
        has_text = any("text" in block for block in message["content"])
        require(has_text or not documents, "A text block must be included when using documents.")
