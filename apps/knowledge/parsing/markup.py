"""HTML, and Markdown by way of it."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from apps.knowledge.parsing.blocks import Block, line_of, table

_UNSEEN = {"head", "script", "style", "noscript", "template", "svg", "nav", "iframe", "select", "-comment"}
_INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em", "font", "i", "ins"),
    *("kbd", "label", "mark", "q", "s", "samp", "small", "span", "strong", "sub", "sup", "time", "tt", "u"),
    *("var", "wbr", "ruby", "nobr"),
}
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\A---\n(\w+:.*?)\n(?:---|\.\.\.)\n", re.DOTALL)


def html_of(markdown: str) -> str:
    from markdown_it import MarkdownIt

    # Its closing dashes would make a heading of it.
    text = _FRONT_MATTER.sub(r"~~~~~\n\1\n~~~~~\n", markdown)
    return str(MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"]).render(text))


def read(html: str) -> Iterator[Block]:
    page = LexborHTMLParser(html)
    if (
        (title := page.css_first("head > title"))
        and not page.css_first("h1")
        and page.body
        and page.body.text().strip()
    ):
        yield Block(title.text(), level=0)
    if page.body is not None:
        yield from _blocks(page.body)


def _shown(node: LexborNode) -> Iterator[LexborNode]:
    for child in node.iter(include_text=True):
        attributes = child.attributes if child.is_element_node else {}
        is_hidden = "hidden" in attributes or _HIDDEN.search(attributes.get("style") or "")
        if child.tag not in _UNSEEN and not is_hidden:
            yield child


def _blocks(node: LexborNode) -> Iterator[Block]:
    words = ""
    for part in _parts(node):
        if isinstance(part, str):
            words += part
            continue
        if words.strip():
            yield Block(words)
        words = ""
        yield part
    if words.strip():
        yield Block(words)


def _parts(node: LexborNode) -> Iterator[str | Block]:
    """Text that runs on, and the blocks that interrupt it."""
    for child in _shown(node):
        tag = child.tag or ""
        if child.is_text_node:
            yield re.sub(r"\s+", " ", child.text_content or "")
        elif tag in ("br", "img"):
            yield "\n" if tag == "br" else f" {child.attributes.get('alt') or ''} "
        elif tag in _INLINE:
            yield from _parts(child)
        elif tag == "pre":
            yield Block(child.text())
        elif re.fullmatch("h[1-6]", tag):
            yield Block(_flat(child), level=int(tag[1]))
        elif tag == "table" and not child.css_first("h1, h2, h3"):
            yield from (Block(_flat(one)) for one in _shown(child) if one.tag == "caption")
            yield from table(list(_cells(row)) for row in _rows(child))
        else:
            # An empty block still ends the words before it.
            yield Block("")
            yield from _blocks(child)


def _rows(node: LexborNode) -> Iterator[LexborNode]:
    for child in _shown(node):
        if child.tag != "caption":
            yield from [child] if child.tag == "tr" else _rows(child)


def _cells(row: LexborNode) -> Iterator[str]:
    for cell in (one for one in _shown(row) if one.tag in ("td", "th")):
        span = (cell.attributes.get("colspan") or "").strip()
        yield from [_flat(cell), *[""] * (min(int(span[:3]), 64) - 1 if span.isdecimal() else 0)]


def _flat(node: LexborNode) -> str:
    texts = (f"[{one.text}]" if one.is_row else line_of([one.text]) for one in _blocks(node))
    return " ".join(filter(None, texts))
