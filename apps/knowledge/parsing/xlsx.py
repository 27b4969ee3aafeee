"""Workbooks. Each sheet is a section, and a cell is read as it was last shown."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from io import BytesIO
from typing import Any

from openpyxl import load_workbook

from apps.knowledge.parsing.blocks import Block, Findings, table


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    warnings.simplefilter("ignore")
    values, formulas = (
        load_workbook(BytesIO(data), read_only=True, data_only=only) for only in (True, False)
    )
    sheet: Any
    for sheet in values.worksheets:
        if sheet.sheet_state != "visible":
            findings.warnings.append(f"The hidden sheet {sheet.title!r} is left out.")
            continue
        for number, row in enumerate(table(_rows(sheet, formulas[sheet.title], findings))):
            if not number:
                yield Block(sheet.title, level=1)
            yield row


def _rows(sheet: Any, as_written: Any, findings: Findings) -> Iterator[list[str]]:
    # Some programs state a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    as_written.reset_dimensions()
    unworked = 0
    for cells, written in zip(sheet.iter_rows(), as_written.iter_rows(), strict=True):
        unworked += sum(
            other.data_type == "f" and cell.value is None and cell.data_type != "str"
            for cell, other in zip(cells, written, strict=True)
        )
        yield [_shown(cell.value, cell.number_format or "") for cell in cells]
    if unworked:
        findings.warnings.append(
            f"Formulas with no saved result are left out: {unworked} in {sheet.title!r}. "
            "Open the workbook, and save it again."
        )


def _shown(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    if "%" in re.sub(r'"[^"]*"|\\.', "", number_format):
        return f"{value * 100:.12g}%"
    if re.fullmatch("00+", number_format):
        return f"{value:0{len(number_format)}.0f}"
    currency = re.search("[$€£¥₹₩]", re.sub(r"\[\$([^\]-]*)[^\]]*\]", r"\1", number_format))
    return (currency[0] if currency else "") + (str(value) if isinstance(value, int) else f"{value:.15g}")
