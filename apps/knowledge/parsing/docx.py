"""Word documents, with their text boxes, notes, headers and footers. Changes count as accepted."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from xml.etree.ElementTree import Element, SubElement

from apps.knowledge.parsing import embedded
from apps.knowledge.parsing.blocks import Block, Findings, flat
from apps.knowledge.parsing.numbering import Numbering
from apps.knowledge.parsing.package import Package
from apps.knowledge.parsing.tables import Cell, Merged, table
from apps.knowledge.parsing.typography import in_symbol_font, raised
from apps.knowledge.parsing.word_xml import number_at, parts_of, value_at

_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "instrText", "rt"}
_HIDING = ("vanish", "strike", "dstrike")
_IN_EQUATIONS = {"num": "", "den": "/", "sup": "^", "sub": "_"}
_SIGNS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    package = Package(data)
    parts, reader = partial(parts_of, package), _Reader(package, findings)
    has_text = False
    for block in reader.blocks(package.xml(package.main_part())):
        has_text |= bool(block.text.strip())
        yield block
    if not has_text:
        # A file with only a header over a pasted scan counts as empty.
        return
    for title, pattern in {"Notes": "(foot|end)notes", "Headers and footers": "(head|foot)er"}.items():
        texts = dict.fromkeys(block.text.strip() for part in parts(pattern) for block in reader.blocks(part))
        if kept := [text for text in texts if re.search(r"[^\W\d]", text)]:
            yield Block(title, level=0)
            yield from map(Block, kept)


def _children(element: Element) -> list[Element]:
    # Each alternative holds the same text.
    shown = element[:1] if element.tag == "AlternateContent" else element
    return [child for child in shown if child.tag not in _UNSEEN and not _is_hidden(child)]


def _is_hidden(element: Element) -> bool:
    marks = _HIDING if element.tag == "r" else ()
    return any(value_at(element, f"rPr/{mark}", "0") in ("", "1", "true", "on") for mark in marks)


def _continues(cell: Element, merge: str) -> bool:
    return value_at(cell, f"tcPr/{merge}", "restart") != "restart"


def _nearest(element: Element, tag: str) -> Iterator[Element]:
    """Yields the nearest descendants with this tag, which content controls may wrap."""
    for child in _children(element):
        yield from [child] if child.tag == tag else _nearest(child, tag)


class _Reader:
    def __init__(self, package: Package, findings: Findings) -> None:
        styles, numbering = (next(parts_of(package, name), Element(name)) for name in ("styles", "numbering"))
        self._package, self._findings = package, findings
        self._links = package.links(package.main_part())
        self._styles = {style.get("styleId", ""): style for style in styles.iter("style")}
        self._numbering = Numbering(numbering)
        self._styles_hide = any(styles.find(f"style/rPr/{mark}") is not None for mark in _HIDING)

    def blocks(self, element: Element) -> Iterator[Block]:
        for child in _children(element):
            if child.tag == "p":
                if self._styles_hide:
                    self._inherit_hiding(child)
                boxes: list[Element] = []
                label, text = self._label(child), self._words(child, boxes)
                yield Block(label + text if text.strip() else "", level=self._level(child))
                for box in boxes:
                    yield from self.blocks(box)
            # A table of one cell is only a frame.
            elif child.tag == "tbl" and len(list(islice(_nearest(child, "tc"), 2))) > 1:
                yield from table(self._rows(child))
            elif child.tag == "altChunk" and (link := self._links.pop(child.get("id", ""), None)):
                # Programs that export to Word often put a whole web page here.
                yield from embedded.read(self._package.read(link.part), link.part, "", self._findings)
            else:
                yield from self.blocks(child)

    def _inherit_hiding(self, paragraph: Element) -> None:
        """Copies to each run the marks by which its own style, or its paragraph's, hides it."""
        for run in list(_nearest(paragraph, "r")):
            styles = [*self._with_styles(run, "rPr/rStyle"), *self._with_styles(paragraph)[1:]]
            marks = [mark for style in styles for mark in style.iterfind("rPr/*") if mark.tag in _HIDING]
            SubElement(run, "rPr").extend(marks)

    def _rows(self, element: Element) -> list[list[Cell]]:
        rows: list[list[Cell]] = []
        above: dict[int, Merged] = {}
        for row in _nearest(element, "tr"):
            cells: list[Cell] = [""] * min(number_at(row, "trPr/gridBefore", 0), 64)
            here: dict[int, Merged] = {}
            last = None
            for cell in _nearest(row, "tc"):
                text, across = flat(self.blocks(cell)), min(number_at(cell, "tcPr/gridSpan", 1) or 1, 64)
                column = len(cells)
                cells += [""] * across
                if not text and _continues(cell, "vMerge") and column in above:
                    here[column] = above[column]
                    here[column].down += 1
                elif not text and _continues(cell, "hMerge") and last:
                    last.across += across
                else:
                    cells[column] = here[column] = last = Merged(text, across=across)
            rows.append(cells)
            above = here
        return rows

    def _words(self, element: Element, boxes: list[Element]) -> str:
        if element.tag == "txbxContent":
            boxes.append(element)
            return ""
        if element.tag == "t" or element.tag in _SIGNS:
            return _SIGNS.get(element.tag) or element.text or ""
        if element.tag == "sym" and element.get("font") == "Symbol":
            code = element.get("char", "")
            return in_symbol_font(chr(int(code, 16))) if re.fullmatch("[0-9A-Fa-f]{2,4}", code) else ""
        text = "".join(self._words(child, boxes) for child in _children(element))
        if element.tag == "r" and element.find("rPr/rFonts[@ascii='Symbol']") is not None:
            text = in_symbol_font(text)
        if element.tag == "r" and value_at(element, "rPr/vertAlign") == "superscript":
            return raised(text)
        # Otherwise a twelfth would read as 112.
        if element.tag in _IN_EQUATIONS and text:
            return _IN_EQUATIONS[element.tag] + (text if text.isalnum() else f"({text})")
        return text

    def _label(self, paragraph: Element) -> str:
        found = (one.find("pPr/numPr") for one in self._with_styles(paragraph))
        marks = [mark for mark in found if mark is not None]
        list_id = next(filter(None, (value_at(mark, "numId") for mark in marks)), "")
        return self._numbering.next_label(list_id, number_at(marks[0], "ilvl", 0)) if marks else ""

    def _level(self, paragraph: Element) -> int | None:
        for holder in self._with_styles(paragraph):
            if (outline := number_at(holder, "pPr/outlineLvl", -1)) >= 0:
                return outline + 1 if outline < 9 else None
            # A style's id depends on the writer's language. Its name does not.
            name = value_at(holder, "name") or value_at(holder, "pPr/pStyle")
            if named := re.fullmatch(r"title|heading ?([1-9])", name, re.IGNORECASE):
                return int(named[1] or 0)
        return None

    def _with_styles(self, element: Element, path: str = "pPr/pStyle") -> list[Element]:
        """A paragraph or a run, its style, and the styles that this style is based on."""
        chain, style_id = [element], value_at(element, path)
        while (style := self._styles.get(style_id)) is not None and style not in chain:
            chain.append(style)
            style_id = value_at(style, "basedOn")
        return chain
