"""XLS and XLSB, written record by record, as no library here can."""

import struct

import pytest

from apps.knowledge.parsing.blocks import Findings
from tests.support.documents import archive_of, text_of

EMPTY, ZERO, SEVEN = b"\x03\0\0\0\0\0\xff\xff", bytes(8), struct.pack("<d", 7)


def xls(*results, is_from_excel=False):
    """One row: a label, and a formula for each result."""

    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def start(part):
        return record(0x809, struct.pack("<HH12x", 0x600, part))

    def book(sheet_at):
        engine = record(0x1C1, struct.pack("<HHI", 0x1C1, 0, 191029)) if is_from_excel else b""
        font, style = record(0x31, bytes(14) + b"\1\0A"), record(0xE0, bytes(20))
        sheet = record(0x85, struct.pack("<IHBB", sheet_at, 0, 4, 0) + b"Sums")
        return start(5) + font + style * 16 + sheet + engine + record(0x0A)

    cells = [
        record(0x06, struct.pack("<HHH8sHIH", 0, column, 15, result, 2, 0, 3) + b"\x1e\7\0")
        for column, result in enumerate(results, 1)
    ]
    label = record(0x204, struct.pack("<HHHHB", 0, 0, 15, 5, 0) + b"Total")
    return b"".join([book(len(book(0))), start(0x10), label, *cells, record(0x0A)])


@pytest.mark.parametrize(
    ("data", "row", "warnings"),
    [
        (xls(EMPTY, EMPTY), "Total", ["Formulas with no saved result are left out: 2 in 'Sums'"]),
        (xls(ZERO), "Total", ["Formulas with no saved result are left out: 1 in 'Sums'"]),
        (xls(ZERO, SEVEN), "Total | 0 | 7", []),
        (xls(EMPTY, ZERO, is_from_excel=True), "Total | | 0", []),
    ],
    ids=["empty", "zero", "calculated", "by Excel"],
)
def test_a_formula_that_was_never_calculated_is_reported(data, row, warnings):
    text = text_of(data, "a.xls", findings := Findings())

    assert (text.split(), [one.partition(".")[0] for one in findings.warnings]) == (
        ["Sums", *row.split()],
        warnings,
    )


def xlsb(rows):
    def record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(body)]) + body

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def cell(column, value):
        kind, body = (6, wide(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
        return record(kind, struct.pack("<II", column, 0) + body)

    def link(kind, target):
        schemas = "http://schemas.openxmlformats.org"
        return (
            f'<Relationships xmlns="{schemas}/package/2006/relationships"><Relationship Id="r" '
            f'Type="{schemas}/officeDocument/2006/relationships/{kind}" Target="{target}"/></Relationships>'
        )

    cells = b"".join(
        record(0, struct.pack("<I13x", number)) + b"".join(map(cell, range(len(row)), row))
        for number, row in enumerate(rows)
    )
    sheets = record(143) + record(156, struct.pack("<II", 0, 1) + wide("r") + wide("Prices")) + record(144)
    return archive_of(
        {
            "_rels/.rels": link("officeDocument", "xl/workbook.bin"),
            "xl/_rels/workbook.bin.rels": link("worksheet", "worksheets/sheet1.bin"),
            "xl/workbook.bin": record(131) + sheets + record(132),
            "xl/worksheets/sheet1.bin": record(129) + record(145) + cells + record(146) + record(130),
        }
    )


def test_an_xlsb_workbook_is_read_by_its_content():
    text = text_of(xlsb([["Item", "Price"], ["Größe 2", 12.5]]), "file", findings := Findings())

    assert (findings.format, text.splitlines()[-2:]) == ("xlsb", ["Item | Price", "Größe 2 | 12.5"])
