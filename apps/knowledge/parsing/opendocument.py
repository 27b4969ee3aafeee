"""OpenDocument texts, spreadsheets and presentations, zipped or flat, read by anydoc.

anydoc reads comments and hidden content as if they were in the text, so these are taken out first.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast
from xml.etree.ElementTree import Element, SubElement, tostring

from apps.knowledge.parsing import slides
from apps.knowledge.parsing.blocks import Block, Findings, damaged, protected, too_large
from apps.knowledge.parsing.converted import blocks_of
from apps.knowledge.parsing.package import Package, packed, parsed
from apps.knowledge.parsing.sheets import warn_of_hidden, warn_of_uncalculated
from apps.knowledge.parsing.typography import in_symbol_font, raised

if TYPE_CHECKING:
    import anydoc

_OFFICE, _STYLE, _TEXT, _TABLE, _DRAW, _SHOW = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "text", "table", "drawing", "presentation")
)
_UNSEEN = {f"{_OFFICE}annotation", f"{_OFFICE}binary-data", f"{_TEXT}page-number", f"{_TEXT}tracked-changes"}
_HIDING = {(f"{_TEXT}display", "none"), (f"{_TABLE}display", "false"), (f"{_SHOW}visibility", "hidden")}
_MANIFEST = "meta-inf/manifest.xml"
#: Repeated rows and cells may add this many cells to a file, and this many for each of its own.
_FREE_REPEATS, _MOST_REPEATS = 200_000, 20


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    blocks = blocks_of(_prepared(data, findings), cast("anydoc.Format", findings.format))
    return slides.numbered(blocks, findings) if findings.format == "odp" else blocks


def _prepared(data: bytes, findings: Findings) -> bytes:
    content, styles = _zipped(Package(data)) if data.startswith(b"PK") else _flat(parsed(data))
    if (body := content.find(f"{_OFFICE}body")) is None:
        raise damaged("document")
    hidden, superscripts, symbols = _marked_styles(styles, content)
    _refuse_repeats(body)
    for sheets in body.iterfind(f"{_OFFICE}spreadsheet"):
        _prepare_sheets(sheets, hidden, findings)
    for slide in body.iterfind(f"*/{_DRAW}page"):
        _mark(slide, slides.HIDDEN if slide.get(f"{_DRAW}style-name") in hidden else slides.SHOWN)
    if findings.format != "ods" and body.find(f".//{_DRAW}object") is not None:
        findings.warnings.append("Its charts and equations are left out. To keep them, save it as a PDF.")
    for element in body.iter():
        style = element.get(f"{_TEXT}style-name")
        is_hidden = any(key.endswith("}display") and value == "none" for key, value in element.items())
        if element.tag in _UNSEEN or style in hidden or is_hidden:
            element.tag, element.text, element[:] = f"{_TEXT}bookmark", None, []
        elif element.text:
            text = in_symbol_font(element.text) if style in symbols else element.text
            element.text = raised(text) if style in superscripts else text
    return packed({"content.xml": tostring(content, "utf-8"), "styles.xml": tostring(styles, "utf-8")})


def _zipped(package: Package) -> tuple[Element, Element]:
    if _MANIFEST in package.parts and b"encryption-data" in package.read(_MANIFEST):
        raise protected("document")
    has_styles = "styles.xml" in package.parts
    styles = parsed(package.read("styles.xml")) if has_styles else Element(f"{_OFFICE}document-styles")
    return parsed(package.read("content.xml")), styles


def _flat(document: Element) -> tuple[Element, Element]:
    styles = Element(f"{_OFFICE}document-styles")
    styles.extend(document.findall(f"{_OFFICE}styles"))
    document.tag = f"{_OFFICE}document-content"
    return document, styles


def _marked_styles(styles: Element, content: Element) -> tuple[set[str], set[str], set[str]]:
    """Returns the names of the styles that hide text, that raise it, and that use the Symbol font."""
    hidden, superscripts, symbols = set(), set(), set()
    for style in [*styles.iterfind(f"{_OFFICE}styles/{_STYLE}style"), *content.iterfind(f"*/{_STYLE}style")]:
        name, parent = style.get(f"{_STYLE}name", ""), style.get(f"{_STYLE}parent-style-name")
        properties = {key: value for group in style for key, value in group.items()}
        if _HIDING & properties.items() or (parent in hidden and f"{_TEXT}display" not in properties):
            hidden.add(name)
        if re.match("super|[1-9]", properties.get(f"{_STYLE}text-position", "")):
            superscripts.add(name)
        if re.fullmatch(r"Symbol\d*", properties.get(f"{_STYLE}font-name", "")):
            symbols.add(name)
    return hidden, superscripts, symbols


def _refuse_repeats(body: Element) -> None:
    written = repeated = 0
    for row in body.iter(f"{_TABLE}table-row"):
        filled = [cell for cell in row if len(cell) or cell.get(f"{_OFFICE}value-type")]
        written += len(filled)
        repeated += _count(row, "rows-repeated") * sum(_count(cell, "columns-repeated") for cell in filled)
    if repeated > _FREE_REPEATS + _MOST_REPEATS * written:
        raise too_large(
            f"it repeats the same cells {repeated:,} times", "Delete the rows that were filled by mistake."
        )


def _count(element: Element, attribute: str) -> int:
    return int(given[:12]) if (given := element.get(f"{_TABLE}number-{attribute}", "")).isdecimal() else 1


def _prepare_sheets(sheets: Element, hidden: set[str], findings: Findings) -> None:
    shown = []
    for sheet in sheets.iterfind(f"{_TABLE}table"):
        if sheet.get(f"{_TABLE}style-name") in hidden:
            warn_of_hidden(sheet.get(f"{_TABLE}name", ""), findings)
        else:
            shown.append(sheet)
            formulas = sheet.iterfind(f".//{_TABLE}table-cell[@{_TABLE}formula]")
            count = sum(not len(cell) and not cell.get(f"{_OFFICE}value-type") for cell in formulas)
            warn_of_uncalculated(count, sheet.get(f"{_TABLE}name", ""), findings)
    # anydoc gives the sheets' names only if there are several. It passes over an empty one.
    sheets[:] = [*shown, Element(f"{_TABLE}table")]
    for cell in sheets.iter(f"{_TABLE}table-cell"):
        # 01/02/26 could be either month, and a column that is too narrow shows ###. With no text in a
        # cell, anydoc gives its value.
        text = cell.findtext(f"{_TEXT}p", "")
        if cell.get(f"{_OFFICE}date-value") or (text.startswith("###") and cell.get(f"{_OFFICE}value")):
            cell[:] = []


def _mark(slide: Element, mark: str) -> None:
    frame = Element(f"{_DRAW}frame", {f"{_SHOW}class": "title"})
    SubElement(SubElement(frame, f"{_DRAW}text-box"), f"{_TEXT}p").text = mark
    slide.insert(0, frame)
