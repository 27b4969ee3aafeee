"""Workbooks. Each sheet is a section, and a cell is read as it was last shown."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from io import BytesIO
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from apps.knowledge.parsing.blocks import Block, Findings, table

#: The literal text in a number format, such as a currency or a unit.
_LITERAL = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|(R?[$€£¥₹₩])')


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
    uncalculated = 0
    for cells, written in zip(sheet.iter_rows(), as_written.iter_rows(), strict=True):
        end = next((at for at in range(len(written), 0, -1) if written[at - 1].value is not None), 0)
        uncalculated += sum(
            other.data_type == "f" and cell.value is None and cell.data_type != "str"
            for cell, other in zip(cells[:end], written, strict=False)
        )
        yield [
            "" if cell.value is None else _shown(cell.value, cell.number_format or "") for cell in cells[:end]
        ]
    if uncalculated:
        findings.warnings.append(
            f"Formulas with no saved result are left out: {uncalculated} in {sheet.title!r}. "
            "Open the workbook, and save it again."
        )


def _shown(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if isinstance(value, timedelta):
        hours, seconds = divmod(round(value.total_seconds()), 3600)
        return f"{hours}:{seconds // 60:02}:{seconds % 60:02}".removesuffix("" if seconds % 60 else ":00")
    if not isinstance(value, int | float):
        return str(unescape(str(value)))
    # Drop the format's colours, its padding and its section for negative numbers.
    pattern = re.sub(r"\[(?!\$)[^\]]*\]|[_*].", "", number_format).partition(";")[0]
    digits = _LITERAL.sub(lambda found: " " * len(found[0]), pattern)
    if "%" in digits:
        return f"{value * 100:.12g}%"
    if re.fullmatch("00+", pattern):
        return f"{value:0{len(pattern)}.0f}"
    first = found.start() if (found := re.search("[0#?]", digits)) else 0
    before, after = (
        "".join("".join(parts) for parts in _LITERAL.findall(side))
        for side in (pattern[:first], pattern[first:])
    )
    number = str(value) if isinstance(value, int) else f"{value:.15g}"
    # Commas after the digits show thousands, whose unit would be wrong for the whole number.
    return number if re.search(r"[0#],+(?![0#,])", digits) else f"{before}{number} {after.strip(' -()')}"
