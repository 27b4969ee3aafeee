"""Excel's old binary workbooks, read by xlrd."""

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
    for number, sheet in enumerate(book):
        if sheet.visibility:
            sheets.warn_of_hidden(sheet.name, findings)
        else:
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
