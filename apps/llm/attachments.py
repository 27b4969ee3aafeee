"""The images and files in a client's request, in any of the protocols. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apps.core.errors import join_place
from apps.llm.leniently import object_of
from apps.llm.pricing import BYTES_PER_TOKEN, estimate_tokens

#: What one usually takes, and the most that one is taken to. Its size in bytes says little about either.
IMAGE_TOKENS = 1_500, 50_000
LINKED_FILE_TOKENS = 20_000, 200_000

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_LINKS = ("image_url", "file_url", "audio_url", "video_url", "source")
_HOLD_CONTENT = ("messages", "input", "system", "soit", "earlier", "content", "output", "source")


@dataclass(frozen=True)
class Attachment:
    place: str
    is_image: bool
    #: What the provider is to fetch. Empty if the request holds the bytes.
    url: str
    #: It names a file that the provider holds.
    is_stored: bool
    part: dict[str, Any]


def attachments_in(value: Any, place: str = "") -> Iterator[Attachment]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from attachments_in(item, join_place(place, index))
    if not isinstance(value, dict):
        return
    links = (object_of(link).get("url", link) for name in _LINKS if (link := value.get(name)))
    url = next((link for link in links if isinstance(link, str) and not link.startswith("data:")), "")
    # In a search result, `source` is only a citation.
    url = "" if url == value.get("source") else url
    is_stored = any(object_of(one).get("file_id") for one in (value, value.get("file"), value.get("source")))
    if place and (url or is_stored or value.get("type") in _IMAGES):
        yield Attachment(place, value.get("type") in _IMAGES, url, is_stored, value)
    elif not str(value.get("type")).endswith("tool_use"):
        for name in _HOLD_CONTENT:
            yield from attachments_in(value.get(name), join_place(place, name))


def estimate_prompt(request: Any, *, at_most: bool = False) -> int:
    """`at_most` is for `pricing.most_for`, which multiplies the result by the bytes in a token."""
    tokens = estimate_tokens(request)
    for found in attachments_in(request):
        usual, most = IMAGE_TOKENS if found.is_image else LINKED_FILE_TOKENS
        tokens += (most // BYTES_PER_TOKEN if at_most else usual) - estimate_tokens(found.part)
    return tokens
