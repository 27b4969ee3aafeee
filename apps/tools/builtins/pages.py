"""Fetches a page through egress, as text."""

import asyncio
import re
from html.parser import HTMLParser
from typing import Any

import httpx

from apps.core.errors import Code, SoitError
from apps.egress.replies import text_of
from apps.ports import Failure
from apps.tools.functions import Context, Function, FunctionError

MAX_CHARACTERS = 20_000
_MAX_HTML_CHARACTERS = 2_000_000
_TEXTUAL = re.compile(r"$|text/|application/.*(json|xml|yaml|javascript)")
_UNSEEN = {"script", "style", "noscript", "template", "svg"}
_INLINE = {"a", "abbr", "b", "code", "em", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u"}


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden_by = ""

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self._hidden_by = self._hidden_by or (tag if tag in _UNSEEN else "")
        self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        self._hidden_by = "" if tag == self._hidden_by else self._hidden_by
        self._separate(tag)

    def handle_data(self, data: str) -> None:
        if not self._hidden_by:
            self.pieces.append(re.sub(r"\s+", " ", data))

    def _separate(self, tag: str) -> None:
        if tag not in _INLINE:
            self.pieces.append(" " if tag in ("td", "th") else "\n")


def _visible_text(html: str) -> str:
    reader = _Text()
    reader.feed(html[:_MAX_HTML_CHARACTERS])
    reader.close()
    return "\n".join(filter(None, (" ".join(line.split()) for line in "".join(reader.pieces).split("\n"))))


async def _fetch(arguments: dict[str, Any], context: Context) -> dict[str, Any]:
    try:
        url = httpx.URL(arguments["url"].strip())
    except (httpx.InvalidURL, UnicodeError):
        raise FunctionError("This is not a well-formed URL.") from None
    async with context.client.stream(
        "GET", url, headers={"Accept": "text/html, text/*;q=0.9, */*;q=0.1"}
    ) as response:
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if response.has_redirect_location:
            raise FunctionError(
                f"The page has moved to {url.join(response.headers['Location'])}. Fetch that instead."
            )
        if not response.is_success:
            error = SoitError(
                Code.TOOL_ERROR,
                f"The page answered {response.status_code}.",
                {"status": response.status_code},
            )
            raise Failure.of_answer(response, error)
        if not _TEXTUAL.match(media_type):
            raise FunctionError(f"This is {media_type[:100]}, which is not text.")
        text = await text_of(response)
    if "html" in media_type:
        text = await asyncio.to_thread(_visible_text, text)
    start = int(arguments.get("offset", 0))
    end = _cut(text, start + MAX_CHARACTERS)
    return {
        "content_type": media_type,
        "text": text[_cut(text, start) : end],
        "next_offset": end if end < len(text) else None,
    }


def _cut(text: str, position: int) -> int:
    """The next gap between words, because half of an echoed secret would escape scrubbing."""
    if not position:
        return 0
    gap = re.compile(r"""[\s,"<>]|[^\x00-\x7f]|\Z""").search(text, position)
    return gap.start() if gap else len(text)


FETCH = Function(
    "Fetch a web page or a text file, and return its text. Only allowed hosts can be reached.",
    _fetch,
    {
        "type": "object",
        "properties": {
            "url": {"type": "string", "maxLength": 8000},
            "offset": {
                "type": "integer",
                "minimum": 0,
                "maximum": 100_000_000,
                "description": "To read on, the next_offset of the last call.",
            },
        },
        "required": ["url"],
    },
    effect="read",
    url=lambda arguments: arguments["url"].strip(),
)
