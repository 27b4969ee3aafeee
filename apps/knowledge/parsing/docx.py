"""Word documents, with their text boxes, notes, headers and footers. Changes count as accepted."""

import re
import zipfile
from collections.abc import Iterator
from io import BytesIO
from xml.etree.ElementTree import Element, fromstring

from apps.knowledge.parsing.blocks import Block, Findings, line_of, table

_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "instrText", "rt"}
_SIGNS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    archive = zipfile.ZipFile(BytesIO(data))

    def parts(pattern: str) -> Iterator[Element]:
        for name in sorted(archive.namelist()):
            if re.fullmatch(rf"word/{pattern}\d*\.xml", name):
                yield _without_namespaces(fromstring(archive.read(name)))  # noqa: S314

    reader = _Reader(next(parts("styles"), Element("styles")))
    yield from reader.blocks(next(parts("document")))
    for title, pattern in {"Notes": "(foot|end)notes", "Headers and footers": "(head|foot)er"}.items():
        texts = dict.fromkeys(block.text.strip() for part in parts(pattern) for block in reader.blocks(part))
        if kept := [text for text in texts if re.search(r"[^\W\d]", text)]:
            yield Block(title, level=0)
            yield from map(Block, kept)


def _without_namespaces(root: Element) -> Element:
    """The strict and the transitional format differ only in those."""
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    return root


def _children(element: Element) -> list[Element]:
    # Each alternative holds the same text.
    shown = element[:1] if element.tag == "AlternateContent" else element
    return [child for child in shown if child.tag not in _UNSEEN and not _is_hidden(child)]


def _is_hidden(element: Element) -> bool:
    return element.tag == "r" and _value(element, "rPr/vanish", "0") in ("", "1", "true", "on")


def _value(element: Element, path: str, absent: str = "") -> str:
    return absent if (found := element.find(path)) is None else found.get("val", "")


def _nearest(element: Element, tag: str) -> Iterator[Element]:
    """Content controls may wrap any of them."""
    for child in _children(element):
        yield from [child] if child.tag == tag else _nearest(child, tag)


class _Reader:
    def __init__(self, styles: Element) -> None:
        self._styles = {style.get("styleId", ""): style for style in styles.iter("style")}

    def blocks(self, element: Element) -> Iterator[Block]:
        for child in _children(element):
            if child.tag == "p":
                boxes: list[Element] = []
                text, level = "".join(self._words(child, boxes)), self._level(child)
                is_item = level is None and child.find("pPr/numPr") is not None and bool(text.strip())
                yield Block("- " * is_item + text, level=level)
                for box in boxes:
                    yield from self.blocks(box)
            elif child.tag == "tbl":
                yield from table(list(self._cells(row)) for row in _nearest(child, "tr"))
            else:
                yield from self.blocks(child)

    def _cells(self, row: Element) -> Iterator[str]:
        for cell in _nearest(row, "tc"):
            texts = (f"[{one.text}]" if one.is_row else line_of([one.text]) for one in self.blocks(cell))
            yield " ".join(filter(None, texts))
            span = _value(cell, "tcPr/gridSpan")
            yield from [""] * (min(int(span), 64) - 1 if span.isdecimal() else 0)

    def _words(self, element: Element, boxes: list[Element]) -> Iterator[str]:
        for child in _children(element):
            if child.tag == "txbxContent":
                boxes.append(child)
            elif child.tag == "t":
                yield child.text or ""
            elif child.tag in _SIGNS:
                yield _SIGNS[child.tag]
            else:
                yield from self._words(child, boxes)

    def _level(self, paragraph: Element) -> int | None:
        """A style's id depends on the writer's language. Its name does not."""
        holder, style_id = paragraph, _value(paragraph, "pPr/pStyle")
        for _ in range(10):
            if (outline := _value(holder, "pPr/outlineLvl")).isdecimal():
                return int(outline) + 1 if int(outline) < 9 else None
            style = self._styles.get(style_id)
            name = style_id if style is None else _value(style, "name")
            if named := re.fullmatch(r"title|heading ?([1-9])", name, re.IGNORECASE):
                return int(named[1] or 0)
            if style is None:
                break
            holder, style_id = style, _value(style, "basedOn")
        return None
