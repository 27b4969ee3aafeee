"""Finds the images and files in a request of any protocol."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apps.core.errors import join_place
from apps.llm.response_fields import object_of, text_of

#: What SOIT adds to the part of a file that is kept with a run. See `file_parts`.
KEPT = "soit_file"

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_LINKS = ("image_url", "file_url", "audio_url", "video_url")
#: All the fields that `_attachment` reads.
_ATTACHMENT_FIELDS = frozenset({"source", "type", "file", "file_id", "file_data", *_LINKS})
_NESTING_FIELDS = ("messages", "system", "soit", "earlier", "content", "output", "source")


@dataclass(frozen=True)
class Attachment:
    place: str
    is_image: bool
    #: URLs that the provider would fetch.
    urls: list[str]
    #: The attachment refers to a file that is stored at the provider.
    is_stored: bool
    #: Bytes of the request that are the image's or the PDF's own data.
    inline_bytes: int
    #: For a kept PDF. Believe it only in a request that SOIT made.
    pages: Any = None


def attachments_in(value: Any, place: str = "") -> Iterator[Attachment]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from attachments_in(item, join_place(place, index))
    if not isinstance(value, dict):
        return
    if place and not _ATTACHMENT_FIELDS.isdisjoint(value) and (found := _attachment(value, place)):
        yield found
    # Below the top, `input` is a tool's arguments.
    for name in _NESTING_FIELDS if place else (*_NESTING_FIELDS, "input"):
        if isinstance(value.get(name), dict | list):
            yield from attachments_in(value[name], join_place(place, name))


def _attachment(value: dict[str, Any], place: str) -> Attachment | None:
    source, is_image = object_of(value.get("source")), value.get("type") in _IMAGES
    given = [*(object_of(value.get(name)).get("url", value.get(name)) for name in _LINKS), source.get("url")]
    links = [link for link in map(text_of, given) if link]
    urls = [link for link in links if not link.startswith("data:")]
    inline = [text_of(source.get("data")), *(link for link in links if link not in urls)]
    files = [text_of(object_of(one).get("file_data")) for one in (value, value.get("file"))]
    urls += [one for one in files if one.startswith(("http://", "https://"))]
    urls += filter(None, [text_of(object_of(value.get("file")).get("file_url"))])
    is_stored = any(object_of(one).get("file_id") for one in (value, value.get("file"), source))
    if not (urls or is_stored or is_image or any(files) or source.get("type") == "base64"):
        return None
    pages = object_of(value.get(KEPT)).get("pages")
    return Attachment(place, is_image, urls, is_stored, max(map(len, [*inline, *files])), pages)
