"""Excel's old binary workbooks, read by xlrd."""

import struct
from collections.abc import Iterator
from io import StringIO
from itertools import pairwise
from typing import Any

import xlrd

from apps.knowledge.parsing import sheets
from apps.knowledge.parsing.blocks import Block, Findings, damaged, protected
from apps.knowledge.parsing.number_formats import shown, typed
from apps.knowledge.parsing.typography import raised

_SUPERSCRIPT = 1
#: The records for a formula, for the end of a sheet, and for the engine that last calculated the workbook.
_FORMULA, _END, _ENGINE = 0x06, 0x0A, 0x1C1
_EMPTY_RESULT, _CALCULATE_ON_LOAD = b"\x03\0\0\0\0\0\xff\xff", 2


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    try:
        book = xlrd.open_workbook(
            file_contents=data,
            logfile=StringIO(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            # Many exporters write a container that is slightly wrong, and that Excel opens.
            ignore_workbook_corruption=True,
        )
    except xlrd.XLRDError as error:
        raise protected("workbook") if "encrypted" in str(error) else damaged("workbook") from None
    codes = {key: one.format_str or "" for key, one in book.format_map.items()}
    formats = {number: codes.get(style.format_key, "") for number, style in enumerate(book.xf_list)}
    was_calculated = any(kind == _ENGINE and any(body[4:]) for kind, body in _records(book, book.base))
    for number, sheet in enumerate(book):
        if sheet.visibility:
            sheets.warn_of_hidden(sheet.name, findings)
        else:
            unknown = [] if was_calculated else _uncalculated(book, number)
            sheets.warn_of_uncalculated(len(unknown), sheet.name, findings)
            for down, across in unknown:
                sheet.put_cell(down, across, xlrd.XL_CELL_EMPTY, "", 0)
            rows = (
                [
                    _rich_text(cell.value, runs, book)
                    if (runs := sheet.rich_text_runlist_map.get((down, across)))
                    else _text(cell, formats.get(cell.xf_index, ""), book.datemode)
                    for across, cell in enumerate(row)
                ]
                for down, row in enumerate(sheet.get_rows())
            )
            yield from sheets.section(sheet.name, enumerate(rows), sheet.merged_cells)
        book.unload_sheet(number)


def _uncalculated(book: Any, number: int) -> list[tuple[int, int]]:
    """The places of a sheet's formulas, if none has a result.

    A library that writes a formula stores an empty text or a zero for it, which xlrd gives as its value.
    """
    formulas = [body for kind, body in _records(book, book._sh_abs_posn[number]) if kind == _FORMULA]
    has_no_results = all(
        one[6:14] == _EMPTY_RESULT or (not any(one[6:14]) and one[14] & _CALCULATE_ON_LOAD)
        for one in formulas
    )
    return [struct.unpack_from("<HH", one) for one in formulas] if has_no_results else []


def _records(book: Any, position: int) -> Iterator[tuple[int, bytes]]:
    # Before Excel 5, records had other forms.
    while book.biff_version >= 50 and position + 4 <= len(book.mem):
        kind, length = struct.unpack_from("<HH", book.mem, position)
        if kind == _END:
            return
        position += 4 + length
        if kind in (_FORMULA, _ENGINE):
            yield kind, book.mem[position - length : position]


def _rich_text(text: str, runs: list[tuple[int, int]], book: Any) -> str:
    """Returns a text that changes its font at the start of each run."""
    fonts = book.font_list
    return "".join(
        raised(text[start:end])
        if font < len(fonts) and fonts[font].escapement == _SUPERSCRIPT
        else text[start:end]
        for (start, font), (end, _) in pairwise([(0, 0), *runs, (len(text), 0)])
    )


def _text(cell: Any, number_format: str, is_from_1904: bool) -> str:
    value = cell.value
    if cell.ctype == xlrd.XL_CELL_ERROR:
        value = xlrd.error_text_from_code.get(value, "#N/A")
    elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
        value = bool(value)
    elif cell.ctype == xlrd.XL_CELL_DATE:
        value = typed(value, number_format, is_from_1904)
    return shown(value, number_format)
