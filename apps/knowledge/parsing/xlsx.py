"""Excel workbooks. A cell is read as it was last calculated.

openpyxl parses the cells. Its `load_workbook` is not used: that rejects a whole file for one odd style,
view or drawing, finds no sheet in a strict one, and gives no merged cells when it streams.
"""

import re
import warnings
from collections.abc import Iterator
from io import BytesIO
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS

from apps.knowledge.parsing import sheets
from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.number_formats import shown
from apps.knowledge.parsing.package import Package
from apps.knowledge.parsing.typography import raised

_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/spreadsheetml/main"
_ROW, _CELL, _FORMULA = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "c", "f"))
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^<>]*?ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})["']""")
#: Excel's Chinese, Japanese and Korean editions have these dates built in, and openpyxl does not.
_ASIAN_DATES = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd")
#: openpyxl's copy of the accounting format lacks the semicolons between its sections.
_BUILT_IN = {**BUILTIN_FORMATS, **_ASIAN_DATES, 44: '"$"#,##0.00'}


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    warnings.simplefilter("ignore")
    package = Package(data)
    book, links = package.xml(package.main_part()), package.links(package.main_part())
    parts = {link.kind: link.part for link in links.values()}
    styles, strings = (
        package.xml(part)
        if (part := parts.get(kind, f"xl/{kind.lower()}.xml")) in package.parts
        else Element("")
        for kind in ("styles", "sharedStrings")
    )
    cells = _Cells(book, styles, strings)
    del styles, strings
    for sheet in book.iterfind("sheets/sheet"):
        title = unescape(sheet.get("name", ""))
        if sheet.get("state", "visible").lower() in ("hidden", "veryhidden"):
            sheets.warn_of_hidden(title, findings)
        elif (link := links.get(sheet.get("id", ""))) is None:
            findings.warnings.append(f"The sheet {title!r} is listed, but is not in the file.")
        else:
            xml = package.read(link.part).lstrip().replace(_STRICT_NAMESPACE, SHEET_MAIN_NS.encode())
            yield from sheets.section(title, cells.rows(xml, title, findings), _merges(xml))


def _merges(xml: bytes) -> Iterator[sheets.Range]:
    # They follow the cells, and are needed before them.
    for found in _MERGE.finditer(xml, max(0, xml.rfind(b"sheetData>"))):
        left, top, right, bottom = (edge or 1 for edge in range_boundaries(found[1].decode()))
        yield top - 1, bottom, left - 1, right


def _string(string: Element) -> str:
    # The other text in a string is a guide to its pronunciation.
    text = string.findtext("t", "")
    for run in string.findall("r"):
        is_raised = run.find("rPr/vertAlign[@val='superscript']") is not None
        text += raised(run.findtext("t", "")) if is_raised else run.findtext("t", "")
    return text


class _Cells:
    def __init__(self, book: Element, styles: Element, strings: Element) -> None:
        codes = {str(number): code for number, code in _BUILT_IN.items()}
        codes |= {one.get("numFmtId", ""): one.get("formatCode", "") for one in styles.iterfind("numFmts/*")}
        self._formats = {
            number: codes.get(style.get("numFmtId", ""), "")
            for number, style in enumerate(styles.iterfind("cellXfs//xf"))
        }
        self._strings = [_string(one) for one in strings.iterfind("si")]
        is_from_1904 = any(one.get("date1904") in ("1", "true") for one in book.iterfind("workbookPr"))
        self._options: dict[str, Any] = {
            "data_only": True,
            "epoch": MAC_EPOCH if is_from_1904 else WINDOWS_EPOCH,
            "date_formats": {key for key, code in self._formats.items() if is_date_format(code)},
            "timedelta_formats": {key for key, code in self._formats.items() if is_timedelta_format(code)},
        }

    def rows(self, xml: bytes, title: str, findings: Findings) -> Iterator[tuple[int, list[str]]]:
        source: Any = None
        parser, uncalculated = WorkSheetParser(source, self._strings, **self._options), 0
        for _, element in iterparse(BytesIO(xml)):  # noqa: S314
            if element.tag != _ROW:
                continue
            row: Any = Element(_ROW, {"r": given} if (given := element.get("r")) else {})
            row.extend(element.findall(_CELL))
            number, cells = parser.parse_row(row)
            uncalculated += sum(
                cell["value"] is None and cell["data_type"] != "str" and written.find(_FORMULA) is not None
                for cell, written in zip(cells, row, strict=True)
            )
            texts = {cell["column"]: self._text(cell) for cell in cells if cell["value"] is not None}
            width = max((column for column, text in texts.items() if text.strip()), default=0)
            yield number - 1, [texts.get(column + 1, "") for column in range(width)]
            element.clear()
        sheets.warn_of_uncalculated(uncalculated, title, findings)

    def _text(self, cell: dict[str, Any]) -> str:
        if isinstance(value := cell["value"], str):
            return unescape(value)
        return shown(value, self._formats.get(cell["style_id"] or 0, ""))
