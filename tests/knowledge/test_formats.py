"""Office files, OpenDocument, RTF and EPUB as people have them, and what is refused."""

import base64
import datetime
import hashlib
import json
import re

import docx
import openpyxl
import pytest

from apps.knowledge.parsing import encoded
from apps.knowledge.parsing.blocks import Findings, Unreadable
from tests.support.documents import (
    archive_of,
    edited,
    flat_opendocument,
    parse,
    parts_in,
    sample,
    saved,
    text_of,
    without,
)

TABLE = "wide | wide | a\ntall | b | c\ntall | d | e"
PICTURE = base64.b64encode(bytes(range(256)) * 6).decode()
CHAPTER = "OEBPS/sections/section0001.xhtml"
STRICT = [
    (
        "schemas.openxmlformats.org/officeDocument/2006/relationships",
        "purl.oclc.org/ooxml/officeDocument/relationships",
    )
]


def strict(*languages):
    return STRICT + [
        (f"schemas.openxmlformats.org/{one}/2006/main", f"purl.oclc.org/ooxml/{one}/main")
        for one in languages
    ]


@pytest.mark.parametrize("kind", ["odt", "rtf"])
@pytest.mark.parametrize("name", ["a.doc", "a"])
def test_a_text_document_gives_what_a_reader_sees_whatever_its_name(kind, name):
    text = text_of(sample(f"text.{kind}"), name, findings := Findings())

    assert text == f"Sample\n\nLeave\n\nGröße 北京 Москва 😀 10^6\n\n1. one\n\n2. two\n\n- bul\n\n{TABLE}"
    assert findings == Findings(kind)


def test_an_old_word_file_gives_its_text_and_tables_and_says_what_it_loses():
    text = text_of(sample("text.doc"), findings=(findings := Findings()))

    assert ("Größe 北京 Москва" in text, "struck" in text, text.endswith(TABLE)) == (True, False, True)
    assert (findings.format, "Save it as DOCX" in findings.warnings[0]) == ("doc", True)


def test_a_book_gives_its_chapters_in_order_though_one_is_not_well_formed():
    book = edited(sample("text.epub"), (">Leave<", ">Leave&nbsp;& pay<br><"), ("<head>", "<head><title/>"))

    text = text_of(book, findings=(findings := Findings()))

    assert text.startswith("Sample\n\nLeave & pay\n\nGröße 北京 Москва")
    assert (text.endswith(TABLE), findings) == (True, Findings("epub"))


def test_a_book_names_a_chapter_that_is_missing():
    text = text_of(without(sample("text.epub"), CHAPTER), findings=(findings := Findings()))
    assert (text.startswith("Leave"), "section0001" in findings.warnings[0]) == (True, True)


def test_rtf_is_read_in_its_code_page_without_pictures_or_deletions():
    rtf = r"{\rtf1\ansi\ansicpg1251 \'cc\'e8\'f0 C:\\v {\deleted old}{\pict\pngblip 89504e47}new\par"

    assert text_of(rtf, findings=(findings := Findings())) == r"Мир C:\v new"
    assert "cut short" in findings.warnings[0]


def test_rtf_that_a_script_filled_with_utf8_is_not_garbled():
    assert text_of(r"{\rtf1\ansi Zoë \b 東京 🎨\b0  caf\'e9\par}".encode()) == "Zoë 東京 🎨 café"
    assert text_of(r"{\rtf1\ansi Zoë\par}".encode("cp1252")) == "Zoë"


def test_rtf_that_is_hidden_and_not_struck_through_is_left_out():
    assert text_of(r"{\rtf1 {\v\b\strike0 old}{\v\v0\strike0 new}\par}") == "new"


@pytest.mark.parametrize("kind", ["pptx", "odp"])
def test_slides_are_pages_with_their_notes_groups_and_tables(kind):
    first, second = parse(sample(f"slides.{kind}"), findings=(findings := Findings()))

    assert [(one.page, one.heading) for one in (first, second)] == [(1, "First"), (2, "Slide 2")]
    assert first.text.strip() == "First\n\n- Body\n\n- more than 10^6\n\nSpeaker note"
    assert "grouped\n\nA | B\ntall | 1\ntall | 2" in second.text
    assert (findings.format, findings.pages) == (kind, 3)
    charts = (
        ["Its charts and equations are left out. To keep them, save it as a PDF."] if kind == "odp" else []
    )
    assert findings.warnings == [*charts, "The hidden slide 3 is left out."]


def test_a_presentation_says_that_a_slide_is_missing():
    text = text_of(without(sample("slides.pptx"), "ppt/slides/slide1.xml"), findings=(findings := Findings()))
    assert ("grouped" in text, "Damaged slides" in findings.warnings[-1]) == (True, True)


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("xls", "01234 | 2026-03-01 | 19.5% | 4.1 € | TRUE | 30:00 | 2026-01-02 03:04:00\nEU | 1234567.891"),
        (
            "ods",
            "01234 | 2026-03-01 | 20% | 4.10 € | TRUE | 30:00:00 | 2026-01-02T03:04:00\nEU | 1,234,567.89",
        ),
    ],
)
def test_other_workbooks_keep_units_dates_and_merges_and_leave_out_hidden_sheets(kind, rows):
    [piece] = parse(sample(f"workbook.{kind}"), "a.xlsx", findings := Findings())

    assert (piece.heading, rows in piece.text, "\nEU | 2\n" in piece.text) == ("Rates", True, True)
    assert "private" not in piece.text
    assert findings == Findings(kind, None, ["The hidden sheet 'Sal' is left out."])


def ods_cell(text, more=""):
    return f"<table:table-cell {more}><text:p>{text}</text:p></table:table-cell>"


def ods(*rows):
    """Each row is its attributes and its cells."""
    xml = "".join(f"<table:table-row {more}>{cells}</table:table-row>" for more, cells in rows)
    return flat_opendocument("spreadsheet", f'<table:table table:name="S">{xml}</table:table>')


def test_a_sheet_padded_to_its_last_cell_is_read_and_so_is_a_narrow_column():
    padding = '<table:table-cell table:number-columns-repeated="16000"/>'
    narrow = ods_cell("###", 'office:value-type="float" office:value="1250"')
    sheet = ods(("", ods_cell("Tea") + narrow + padding), ('table:number-rows-repeated="1048000"', padding))
    assert text_of(sheet) == "S\n\nTea | 1250"


ITEMS = [f"Item {number} of the long list" for number in range(120)]


def merged_xlsx():
    book = openpyxl.Workbook()
    for row in [["Region", "Item"], *(["North", item] for item in ITEMS), [None, "Other"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A121")
    return saved(book)


def merged_docx():
    def row(merge, *texts):
        first, second = (f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:tc>" for text in texts)
        return f"<w:tr><w:tc><w:tcPr>{merge}</w:tcPr>{first}<w:tc>{second}</w:tr>"

    rows = row("", "Region", "Item") + row('<w:vMerge w:val="restart"/>', "North", ITEMS[0])
    rows += "".join(row("<w:vMerge/>", "", item) for item in ITEMS[1:]) + row("", "", "Other")
    return edited(saved(docx.Document()), ("<w:body>", f"<w:body><w:tbl>{rows}</w:tbl>"))


def merged_html():
    rows = "<tr>".join(f"<td>{item}" for item in ITEMS)
    return f"<table><tr><th>Region<th>Item<tr><td rowspan=0>North{rows}<tfoot><tr><td><td>Other</table>"


def merged_ods():
    cells = [
        ods_cell("Region") + ods_cell("Item"),
        ods_cell("North", 'table:number-rows-spanned="120"') + ods_cell(ITEMS[0]),
        *(f"<table:covered-table-cell/>{ods_cell(item)}" for item in ITEMS[1:]),
        ods_cell("") + ods_cell("Other"),
    ]
    return ods(*(("", one) for one in cells))


def merged_rtf():
    rows = [("", "Region", "Item"), (r"\clvmgf", "North", ITEMS[0])]
    rows += [*((r"\clvmrg", "", item) for item in ITEMS[1:]), ("", "", "Other")]
    row = r"\trowd{}\cellx1000\cellx2000\pard\intbl {}\cell {}\cell\row"
    return r"{\rtf1\ansi" + "".join(row.format(*one) for one in rows) + "}"


@pytest.mark.parametrize("make", [merged_xlsx, merged_docx, merged_html, merged_ods, merged_rtf])
def test_a_cell_that_is_merged_down_120_rows_is_in_each_of_them_and_no_further(make):
    pieces = parse(make())

    lines = "".join(piece.text for piece in pieces).split("\n")
    assert lines[-122:] == ["Region | Item", *(f"North | {item}" for item in ITEMS), "| Other"]
    assert {piece.columns for piece in pieces[1:]} == {"Region | Item"}


def test_a_header_keeps_the_groups_that_are_merged_above_it():
    head = "<tr><th colspan=5>Sales<tr><th rowspan=2>Shop<th colspan=2>Tea<th colspan=2>Cake"
    rows = "<tr><th>In<th>Out<th>In<th>Out" + "<tr><td>Harbour<td>1<td>2<td colspan=2>closed" * 90

    first, *_, last = parse(f"<table>{head}{rows}</table>")

    assert first.text.startswith("\n\nSales\nShop")
    assert last.columns == "Shop | Tea | Tea | Cake | Cake\nShop | In | Out | In | Out"
    assert last.text.endswith("Harbour | 1 | 2 | closed | closed")


def test_the_copies_of_a_long_merged_cell_end_after_a_whole_word():
    text = text_of(f"<table><tr><td rowspan=2>{'1234567 ' * 50}<td>a<tr><td>b</table>")
    assert text == f"{'1234567 ' * 50}| a\n{'1234567 ' * 37}… | b"


def workbook():
    book = openpyxl.Workbook()
    for row in [["Item", "From", "Tax"], ["Tea", datetime.date(2026, 3, 1), 0.19]]:
        book.active.append(row)
    book.active["C2"].number_format = "0%"
    return saved(book)


def letter():
    document = docx.Document()
    document.add_heading("Terms", 1)
    document.add_paragraph("Pay", "List Number")
    return saved(document)


def slides():
    return sample("slides.pptx")


TYPE = "application/vnd.openxmlformats-officedocument."
ODD_FILES = {
    "a strict workbook": (workbook, strict("spreadsheetml")),
    "a strict letter": (letter, strict("wordprocessingml")),
    "strict slides": (slides, strict("presentationml", "drawingml")),
    "a workbook's template": (workbook, [("sheet.main", "template.main")]),
    "a letter's template": (letter, [("document.main", "template.main")]),
    "a slide show": (slides, [("presentation.main", "slideshow.main")]),
    "a workbook with macros": (
        workbook,
        [(f"{TYPE}spreadsheetml.sheet", "application/vnd.ms-excel.sheet.macroEnabled")],
    ),
    "slides with macros": (
        slides,
        [(f"{TYPE}presentationml.presentation", "application/vnd.ms-powerpoint.presentation.macroEnabled")],
    ),
    "an empty fill": (workbook, [("<fill>", "<fill/><fill>")]),
    "an odd font": (workbook, [('<family val="2"', '<family val="34" odd="1"'), ('theme="1"', 'rgb="red"')]),
    "a style that is not there": (workbook, [('r="A2"', 'r="A2" s="99"')]),
    "an odd view": (workbook, [("<sheetView ", '<sheetView view="odd" showZeroes="1" ')]),
    "too small a dimension": (workbook, [("A1:C2", "A1")]),
    "too large a dimension": (workbook, [("A1:C2", "A1:XFD1048576")]),
    "cells with no address": (workbook, [(f' r="{column}2"', "") for column in "ABC"]),
    "a merge to the last row": (
        workbook,
        [("</sheetData>", '</sheetData><mergeCells><mergeCell ref="A2:A1048576"/></mergeCells>')],
    ),
    "a dangling drawing": (
        workbook,
        [("</Relationships>", '<Relationship Id="x" Type="a/drawing" Target="gone.xml"/></Relationships>')],
    ),
    "a dangling picture": (
        slides,
        [("</Relationships>", '<Relationship Id="x" Type="a/image" Target="NULL"/></Relationships>')],
    ),
    "a dangling header": (
        letter,
        [("</Relationships>", '<Relationship Id="x" Type="a/header" Target="gone.xml"/></Relationships>')],
    ),
    "a letter's own name for its text": (letter, [("document.xml", "main.xml")]),
    "a workbook's own name for its index": (workbook, [("workbook.xml", "Book.xml")]),
    "backslashes": (workbook, [("worksheets/", "worksheets\\")]),
}


@pytest.mark.parametrize("case", ODD_FILES)
def test_a_file_that_its_own_program_opens_reads_like_a_plain_one(case):
    make, changes = ODD_FILES[case]
    plain, odd = Findings(), Findings()
    assert parse(edited(make(), *changes), "a.pdf", odd) == parse(make(), findings=plain) != []
    assert odd == plain


@pytest.mark.parametrize("name", ["export.xls", "export.doc"])
@pytest.mark.parametrize(
    "content", ["<table><tr><td>Item<td>Price<tr><td>Tea<td>3<tr><td>Jam<td>4", "Item\tPrice\nTea\t3\nJam\t4"]
)
def test_a_page_or_a_csv_that_is_named_as_an_office_file_is_read_as_what_it_is(name, content):
    assert text_of(content, name, findings := Findings()) == "Item | Price\nTea | 3\nJam | 4"
    assert "but holds" in findings.warnings[0]


def test_a_page_that_an_exporter_put_inside_a_word_file_is_read():
    link = '<Relationship Id="page" Type="a/aFChunk" Target="/word/page.mht"/></Relationships>'
    parts = parts_in(
        edited(letter(), ("<w:sectPr", '<w:altChunk r:id="page"/><w:sectPr'), ("</Relationships>", link))
    )
    page = "Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n<p>Gr=C3=BC=C3=9Fe"
    assert text_of(archive_of({**parts, "word/page.mht": page})) == "Terms\n\n1. Pay\n\nGrüße"


def test_a_notebook_gives_its_prose_code_and_results_and_no_picture():
    outputs = [{"data": {"image/png": PICTURE, "text/plain": ["<Figure>"]}}, {"text": ["4", "2\n"]}]
    cells = [
        {"cell_type": "markdown", "source": ["# Größe\n", f"![plot](data:image/png;base64,{PICTURE})"]},
        {"cell_type": "code", "source": ["print(42)"], "outputs": outputs},
    ]
    assert (
        text_of(json.dumps({"cells": cells, "nbformat": 4})) == "Größe\n\nplot\n\nprint(42)\n\n<Figure>\n\n42"
    )


def test_flat_opendocument_gives_its_text_and_not_its_xml():
    body = f"<text:p>Before <office:binary-data>{PICTURE}</office:binary-data>after</text:p>"
    assert text_of(flat_opendocument("text", body), "a.xml") == "Before after"


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html", "a.csv", "a.json"])
@pytest.mark.parametrize(
    "data",
    [
        f"data:application/pdf;base64,{PICTURE}",
        "data:image/gif;base64,R0lGODlhAQABAAAAACw=",
        PICTURE,
        "\n".join(re.findall(".{64}", PICTURE)),
    ],
    ids=["a long address", "a short address", "one line", "many lines"],
)
def test_base64_in_a_text_is_left_out_with_a_warning(name, data):
    text = text_of(f'a,b,c\nBefore,"{data}",after', name, findings := Findings())
    assert (re.findall(r"\w+", text)[3:], findings.warnings) == (["Before", "after"], [encoded.WARNING])


@pytest.mark.parametrize(
    "text", ["\n".join([hashlib.sha256(b"test").hexdigest()] * 20), "GATTACA" * 90, "data: none"]
)
def test_checksums_and_sequences_are_no_base64(text):
    assert text_of(text, "a.txt") == text


def locked(name, part, xml):
    return lambda: archive_of({**parts_in(sample(name)), part: xml})


MICROSOFT = "http://schemas.microsoft.com/office"
XML = '<?xml version="1.0"?>\n<?mso-application progid="Office"?>\n'
REFUSED = {
    "PostScript.*PDF": lambda: "%!PS-Adobe-3.0\n(Hello) show",
    "Word 2003 XML.*DOCX": lambda: f'{XML}<w:wordDocument xmlns:w="w"/>'.encode("utf-16"),
    "Excel 2003 XML.*XLSX": lambda: f'{XML}<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet"/>',
    "PowerPoint XML.*DOCX": lambda: f'{XML}<p:package xmlns:p="{MICROSOFT}/2006/xmlPackage"/>',
    "a drawing, which.*PDF": lambda: '<svg viewBox="0 0 1 1"/>',
    "another kind of OpenDocument": lambda: flat_opendocument("graphics", ""),
    "an encoded file.*Unpack": lambda: "begin 644 a.txt\n#0V%T\n`\nend\n",
    "an archive.*Unpack": lambda: b"\x1f\x8b\x08\x00",
    "ZIP archive.*Unpack": lambda: archive_of({"a.txt": "Words."}),
    "Pages.*Export": lambda: archive_of({"Index/Document.iwa": ""}),
    "winmail.*MSG": lambda: b"x\x9f>\x22\x00",
    "needs a password": locked("text.odt", "META-INF/manifest.xml", "<m><encryption-data/></m>"),
    "copy-protected": locked(
        "text.epub", "META-INF/encryption.xml", f'<e><CipherReference URI="{CHAPTER}"/></e>'
    ),
    "unpacks to over 150 times": lambda: archive_of({"word/document.xml": bytes(9 * 2**20)}),
    "repeats the same cells": lambda: ods(('table:number-rows-repeated="1000000"', ods_cell("x"))),
    "more cells or parts": lambda: ods(
        ("", ods_cell("x", 'table:number-rows-spanned="999999" table:number-columns-spanned="9999"'))
    ),
    "merged or empty": lambda: "<table><tr>" + "<td rowspan=0 colspan=60>" * 200 + "<tr><td>" * 200,
    "nearly all merged": lambda: "<table><tr>" + "<td rowspan=0 colspan=60>word" * 200 + "<tr><td>x" * 200,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_read_is_refused_by_name_and_with_its_cure(message):
    with pytest.raises(Unreadable, match=message):
        parse(REFUSED[message](), "a.txt")


@pytest.mark.parametrize("name", ["text.odt", "text.epub", "text.doc", "workbook.xls", "mail.msg"])
def test_half_a_file_is_damaged(name):
    data = sample(name)
    with pytest.raises(Unreadable, match="cut short"):
        parse(data[: len(data) // 2], name)


@pytest.mark.parametrize(
    "text", ["ID3 tags name a song.", "BMW sells cars.", "From: Sales\nTo: All\n\nHello."]
)
def test_a_text_that_begins_like_another_format_is_still_text(text):
    assert text_of(text, "a.txt") == text


def test_a_table_that_begins_like_sylk_and_a_page_that_begins_with_its_logo_are_read():
    assert text_of("ID;Price\n1;2", "a.csv") == "ID | Price\n1 | 2"
    assert text_of("<svg></svg><p>Hello.", "a.html") == "Hello."


def test_a_broken_notebook_is_not_read_as_its_json():
    with pytest.raises(Unreadable, match="notebook is damaged"):
        parse('// Exported\n{"cells": [{"cell_type": "code"}], "nbformat": 4}', "a.ipynb")
