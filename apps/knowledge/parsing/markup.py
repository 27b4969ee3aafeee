"""Reads HTML, and Markdown by converting it to HTML."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from selectolax.lexbor import LexborHTMLParser, LexborNode

from apps.knowledge.parsing.blocks import Block, flat
from apps.knowledge.parsing.tables import Cell, Merged, checked, table
from apps.knowledge.parsing.typography import raised

_UNSEEN = {
    *("head", "script", "style", "noscript", "template", "svg", "nav", "iframe", "select", "-comment"),
    *("del", "s", "strike", "rt", "rp"),
}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "button", "caption", "center", "dd", "details", "dialog"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hgroup", "hr"),
    *("legend", "li", "main", "menu", "ol", "p", "section", "summary", "table", "tbody", "td", "tfoot"),
    *("th", "thead", "tr", "ul", "textarea"),
}
#: In Markdown, any other tag is more likely a placeholder, such as <token>.
_MARKUP = {
    *(_BLOCKS - {"address", "textarea"}),
    *("a", "abbr", "b", "br", "code", "col", "colgroup", "del", "em", "font", "h1", "h2", "h3", "h4", "h5"),
    *(
        "h6",
        "i",
        "img",
        "ins",
        "kbd",
        "mark",
        "picture",
        "pre",
        "s",
        "small",
        "span",
        "strong",
        "sub",
        "sup",
        "u",
    ),
}
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
#: How many positions the spans of a table may cover.
_FREE_POSITIONS, _POSITIONS_PER_CELL = 100_000, 100
#: XHTML may close any tag this way. Read as HTML, an empty title or script would swallow the page.
_SELF_CLOSED = re.compile(r"<(?!br\b)(\w++)([^<>]*)/>", re.IGNORECASE)
#: Tags that generated pages often leave open. The first line passes over comments and scripts.
_NESTING = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea)\b.*?(?:</\1|\Z)"
    r"|<(?P<end>/?)(?P<name>div|span|font|[biu]|em|strong|small|center|blockquote|section|article|[uod]l)"
    r"(?=[\s>])(?:\"[^\"<]*+\"|[^<>])*+>",
    re.IGNORECASE | re.DOTALL,
)
_MAX_OPEN = 50
_FRONT_MATTER = re.compile(r"\A---\n(\w+:.*?)\n(?:---|\.\.\.)\n", re.DOTALL)


def html_of(markdown: str) -> str:
    from markdown_it import MarkdownIt

    # Fence the front matter, whose closing dashes would make it a heading.
    text = _FRONT_MATTER.sub(r"~~~~~\n\1\n~~~~~\n", markdown)
    # A footnote would pass for the definition of a link.
    text = re.sub(r"(?m)^(?=\[\^[^\]\n]+\]:)", r"\\", text)
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    for rule in ("html_inline", "html_block"):
        parser.add_render_rule(rule, lambda _, tokens, at, *__: _without_placeholders(tokens[at].content))
    return str(parser.render(text))


def _without_placeholders(html: str) -> str:
    def escaped(tag: re.Match[str]) -> str:
        name = tag[1].lower()
        is_markup = name in _MARKUP or (name in _UNSEEN and f"<{name}" in html and f"</{name}" in html)
        return tag[0] if is_markup else f"&lt;{tag[0][1:]}"

    return re.sub(r"</?([A-Za-z][\w:-]*)", escaped, html)


def read(html: str) -> Iterator[Block]:
    if "http://www.w3.org/1999/xhtml" in html[:2000]:
        html = _SELF_CLOSED.sub(r"<\1\2></\1>", html)
    page = LexborHTMLParser(_flattened(html))
    if (
        (title := page.css_first("head > title"))
        and not page.css_first("h1")
        and page.body
        and page.body.text().strip()
    ):
        yield Block(title.text(), level=0)
    if page.body is not None:
        yield from _blocks(page.body)


def _flattened(html: str) -> str:
    """Closes a tag at once if very many of its kind are open, as browsers do.

    The time to parse a page grows with the square of its depth.
    """
    #: The depth of each open tag among its kind. It starts again at a hidden one, which keeps its content.
    depths: dict[str, list[int]] = defaultdict(list)

    def edited(tag: re.Match[str]) -> str:
        if not tag["name"]:
            return tag[0]
        others = depths[name := tag["name"].lower()]
        if tag["end"]:
            depth = others.pop() if others else 0
        else:
            is_hidden = re.search(r"(?i)\shidden\b", tag[0]) or _HIDDEN.search(tag[0])
            depth = others[-1] + 1 if others and not is_hidden else 1
            others.append(depth)
        return f"<{name}></{name}>" if depth > _MAX_OPEN else tag[0]

    return _NESTING.sub(edited, html)


def _shown(node: LexborNode) -> Iterator[LexborNode]:
    for child in node.iter(include_text=True):
        attributes = child.attributes if child.is_element_node else {}
        is_hidden = attributes.get("hidden", "until-found") != "until-found" or _HIDDEN.search(
            attributes.get("style") or ""
        )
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
    """Yields inline text, and the blocks that interrupt it."""
    for child in _shown(node):
        tag = child.tag or ""
        if child.is_text_node:
            yield re.sub(r"\s+", " ", child.text_content or "")
        elif tag in ("br", "img"):
            yield "\n" if tag == "br" else f" {child.attributes.get('alt') or ''} "
        elif tag == "sup":
            yield raised(_flat(child))
        elif tag == "pre":
            yield Block(child.text())
        elif re.fullmatch("h[1-6]", tag):
            yield Block(_flat(child), level=int(tag[1]))
        elif tag == "table" and not _is_layout(child):
            yield from (Block(_flat(one)) for one in _shown(child) if one.tag == "caption")
            yield from table(_grid(child))
        elif tag == "ol":
            yield from _numbered(child)
        elif tag in _BLOCKS:
            # An empty block still ends the words before it.
            yield Block("")
            yield from _blocks(child)
        else:
            yield from _parts(child)


def _numbered(items: LexborNode) -> Iterator[Block]:
    number = _count(items, "start")
    for item in _shown(items):
        label = f"{number}. " if item.tag == "li" else ""
        number += bool(label)
        for block in _blocks(item):
            yield replace(block, text=label + block.text.strip())
            label = ""


def _row_groups(node: LexborNode) -> Iterator[list[LexborNode]]:
    """Yields the rows of a table's head, bodies and foot. No cell reaches from one into the next."""
    for group in _shown(node):
        if group.tag != "caption":
            yield [row for row in _shown(group) if row.tag == "tr"]


def _is_layout(node: LexborNode) -> bool:
    """Whether a table only arranges a page, as those of most designed mail do, and holds no data."""
    rows = [row for group in _row_groups(node) for row in group]
    tags = [[cell.tag for cell in row.iter() if cell.tag in ("td", "th")] for row in rows]
    if any("th" in row for row in tags):
        return False
    return (
        all(len(row) < 2 for row in tags)
        or 2 * sum(bool(row.css_first("table")) for row in rows) > len(rows)
        or bool(node.css_first("h1, h2, h3") and not node.css_first("th"))
    )


def _grid(node: LexborNode) -> Iterator[list[Cell]]:
    """Yields a table's rows, with each cell under its column."""
    allowance = _FREE_POSITIONS
    for rows in _row_groups(node):
        free_from: dict[int, int] = {}
        for number, row in enumerate(rows):
            cells: list[Cell] = []
            for cell in (one for one in _shown(row) if one.tag in ("td", "th")):
                while free_from.get(len(cells), 0) > number:
                    cells.append("")
                # A rowspan of 0 reaches to the last row.
                down = min(_count(cell, "rowspan") or len(rows), len(rows) - number)
                across = min(_count(cell, "colspan") or 1, 64)
                free_from |= dict.fromkeys(range(len(cells), len(cells) + across), number + down)
                cells += [Merged(_flat(cell), down, across), *[""] * (across - 1)]
                allowance += _POSITIONS_PER_CELL
            allowance = checked(allowance - len(cells))
            yield cells


def _count(node: LexborNode, attribute: str) -> int:
    given = (node.attributes.get(attribute) or "").strip()
    return int(given[:9]) if given.isdecimal() else 1


def _flat(node: LexborNode) -> str:
    return flat(_blocks(node))
