"""Renders a model's Markdown as HTML that runs no script and loads nothing.

Images become links, because an image's URL could leak whatever the model has read, without a click.
"""

import re
from collections.abc import Iterator

from django.utils.html import format_html
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.token import Token

from apps.console import highlighting

#: Beyond these limits parsing could take seconds, so the text is shown verbatim.
MAX_CHARACTERS = 50_000
MAX_LINES = 2_000
MAX_CELLS = 20_000
MAX_BRACKETS = 2_000
MAX_CHARACTERS_TIMES_IMAGES = 200_000

_ADDRESS = re.compile(r"https?://[^/]|mailto:", re.IGNORECASE | re.ASCII)
_HEADING_OFFSET = 2
_CODE_BLOCK = (
    '<div class="code-block"><pre><code>{}</code></pre>'
    '<button type="button" class="button copy" data-copies aria-label="Copy the code">Copy</button></div>\n'
)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _ADDRESS.match(url) is not None


# References are disabled so that a list of sources such as `[1]: https://…` stays visible.
_PARSER = (
    _Parser("commonmark", {"html": False, "breaks": True})
    .enable(["table", "strikethrough"])
    .disable("reference")
)


def render(text: str) -> SafeString:
    if _is_too_costly(text):
        return _verbatim(text)
    tokens = _PARSER.parse(text)
    # The parser silently drops anything that is nested deeper.
    if any(token.level >= _PARSER.options["maxNesting"] - 1 for token in tokens):
        return _verbatim(text)
    for token in tokens:
        _adjust_block(token)
        if token.children:
            token.children = list(_sanitize_inline(token.children))
    _render_code([token for token in tokens if token.type in ("fence", "code_block")])
    html = _PARSER.renderer.render(tokens, _PARSER.options, {})
    # Only the renderer can have written these tags, since it escapes all text.
    html = html.replace("<table>", '<div class="scrolls" tabindex="0"><table class="list">')
    return SafeString(html.replace("</table>", "</table></div>"))


def _is_too_costly(text: str) -> bool:
    lines = re.split("\r\n?|\n", text[:MAX_CHARACTERS])
    if len(text) > MAX_CHARACTERS or len(lines) > MAX_LINES or text.count("[") > MAX_BRACKETS:
        return True
    # An image's label is parsed again, and may hold further images.
    if len(text) * text.count("![") > MAX_CHARACTERS_TIMES_IMAGES:
        return True
    # A short row is padded to its table's width.
    return len(lines) * max(line.count("|") for line in lines) > MAX_CELLS


def _verbatim(text: str) -> SafeString:
    return format_html('<p class="verbatim">{}</p>', text)


def _adjust_block(token: Token) -> None:
    if token.type in ("heading_open", "heading_close"):
        token.tag = f"h{min(int(token.tag[1]) + _HEADING_OFFSET, 6)}"
    elif style := token.attrs.pop("style", None):
        # The content security policy allows no inline style.
        token.attrSet("class", str(style).replace("text-align:", "to-"))


def _render_code(tokens: list[Token]) -> None:
    """Turns code blocks into finished HTML, highlighted and with a Copy button."""
    # Without its last line break, a pasted command does not run at once.
    blocks = [("".join(one.info.lower().split()[:1]), one.content.removesuffix("\n")) for one in tokens]
    for token, code in zip(tokens, highlighting.as_html(blocks), strict=True):
        token.type, token.content = "html_block", _CODE_BLOCK.format(code)


def _sanitize_inline(tokens: list[Token]) -> Iterator[Token]:
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "image":
            address = str(token.attrs["src"])
            label = _text(f"Image: {token.content.strip() or address}")
            yield from (
                [label] if depth or not address else [_link(address), label, Token("link_close", "a", -1)]
            )
        elif token.type == "link_open":
            depth += 1
            address = str(token.attrs["href"])
            yield _link(address)
            if following and following.type == "link_close":
                yield _text(address)
        else:
            depth -= token.type == "link_close"
            yield token


def _text(content: str) -> Token:
    return Token("text", "", 0, content=content)


def _link(address: str) -> Token:
    """Opens a link whose tooltip is its real address, whatever title the model gave it."""
    if not address:
        return Token("link_open", "a", 1)
    attributes = {"href": address, "title": address, "target": "_blank", "rel": "noopener noreferrer"}
    return Token("link_open", "a", 1, attrs={**attributes})
