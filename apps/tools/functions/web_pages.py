"""Fetches a page through egress, as text."""

import re
from html import unescape
from typing import Any

import httpx

from apps.core.errors import Code, SoitError
from apps.core.loop import in_turn
from apps.egress.replies import text_or_bytes
from apps.ports import Failure
from apps.tools.functions.base import Context, Function, FunctionError

MAX_CHARACTERS = 20_000
# No branch backtracks, so matching takes linear time on any page.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)|<[!?][^>]*+>?|<(?P<closes>/)?(?P<name>[a-z][^\s/>]*+)(?:="[^"]*+"?|='[^']*+'?|[^>])*+>?""",
    re.IGNORECASE | re.DOTALL,
)
_TEXTUAL = re.compile(r"$|text/|application/.*(json|xml|yaml|javascript)")
_UNSEEN = {"script", "style", "noscript", "template", "svg"}
_INLINE = {"a", "abbr", "b", "code", "em", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u"}


def _visible_text(html: str) -> str:
    # Building a page's tree takes time that grows with the square of its depth, and only its text is wanted.
    pieces: list[str] = []
    position = 0
    while (markup := _MARKUP.search(html, position)) is not None:
        pieces.append(" ".join(f"|{unescape(html[position : markup.start()])}|".split())[1:-1])
        name, position = (markup["name"] or "").lower(), markup.end()
        if name in _UNSEEN and not markup["closes"] and not markup[0].endswith("/>"):
            end = re.compile(f"</{name}", re.IGNORECASE).search(html, position)
            position = end.start() if end else len(html)
        pieces.append("" if not name or name in _INLINE else " " if name in ("td", "th") else "\n")
    pieces.append(" ".join(f"|{unescape(html[position:])}".split())[1:])
    return "\n".join(filter(None, (" ".join(line.split()) for line in "".join(pieces).split("\n"))))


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
        if isinstance(text := await text_or_bytes(response), bytes):
            raise FunctionError("This is a file, and not text. An HTTP tool can fetch a file.")
    if "html" in media_type:
        text = await in_turn(_visible_text, text)
    start = int(arguments.get("offset", 0))
    end = _cut(text, start + MAX_CHARACTERS)
    return {
        "content_type": media_type,
        "text": text[_cut(text, start) : end],
        "next_offset": end if end < len(text) else None,
    }


def _cut(text: str, position: int) -> int:
    """The next word boundary from `position`. Half of an echoed secret would escape scrubbing."""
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
    untrusted=True,
)
