"""Excel's old binary workbooks, read by xlrd."""

from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from typing import Any

import xlrd
from openpyxl.styles.numbers import is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from apps.knowledge.parsing import sheets
from apps.knowledge.parsing.blocks import Block, Findings, damaged, protected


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
                [_text(cell, formats.get(cell.xf_index, ""), book.datemode) for cell in row]
                for row in sheet.get_rows()
            )
            yield from sheets.section(sheet.name, enumerate(rows), sheet.merged_cells)
        book.unload_sheet(number)


def _text(cell: Any, number_format: str, is_from_1904: bool) -> str:
    value = cell.value
    if cell.ctype == xlrd.XL_CELL_ERROR:
        value = xlrd.error_text_from_code.get(value, "#N/A")
    elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
        value = bool(value)
    elif cell.ctype == xlrd.XL_CELL_DATE:
        # A number that is no date stays a number.
        with suppress(OverflowError, ValueError):
            epoch = MAC_EPOCH if is_from_1904 else WINDOWS_EPOCH
            value = from_excel(value, epoch, timedelta=is_timedelta_format(number_format))
    return sheets.shown(value, number_format)
