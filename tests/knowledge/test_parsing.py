import codecs
import datetime
import re
import zipfile
from io import BytesIO

import docx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, tidy
from apps.knowledge.parsing.chunker import MAX_BYTES, MAX_LABEL, pieces_of
from tests.support.documents import compound_file, parse, saved, text_of
from tests.support.knowledge import pdf, scanned

CHINESE = "姓名,部门,城市\n张伟,财务部,北京\n李娜,市场部,上海\n"


def zipped(**parts):
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(f"word/{name}.xml", f'<w:part xmlns:w="w" xmlns:mc="mc">{content}</w:part>')
    return file.getvalue()


def paragraph(text, more=""):
    return f"<w:p><w:r><w:t>{text}</w:t>{more}</w:r></w:p>"


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le", "utf-16-be", "utf-8-sig", "utf-32"])
def test_a_chinese_csv_gives_the_same_text_however_it_was_saved(encoding):
    data = CHINESE.replace("\n", "\r\n").encode(encoding)
    assert text_of(data, "staff.csv") == "姓名 | 部门 | 城市\n张伟 | 财务部 | 北京\n李娜 | 市场部 | 上海"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("张伟在北京", "gbk"),
        ("張偉在台北的財務部", "big5"),
        ("田中さんは営業部です", "cp932"),
        ("田中さんは営業部です", "euc-jp"),
        ("田中さんは営業部です", "iso2022_jp"),
        ("김민수는 영업부", "cp949"),
        ("Müller, Hauptstraße 5: 3,50 €", "cp1252"),
        ("José paid £5 — “cheap”, he said, and went back to the café", "cp1252"),
        ("El señor Muñoz está aquí, y mañana irá a la reunión", "cp1252"),
        ("Le café est très bon à Genève", "mac-roman"),
        ("Zażółć gęślą jaźń w Łodzi", "cp1250"),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy", "cp1250"),
        ("Иван живёт в Москве", "cp1251"),
        ("Die Größe der Straße für Müller in Köln wurde geändert", "cp850"),
        ("Ο Νίκος μένει στην Αθήνα", "cp1253"),  # noqa: RUF001
    ],
)
def test_text_is_read_in_the_encoding_that_it_has(text, encoding):
    assert text_of(text.encode(encoding), "a.txt") == text


def test_ligatures_and_unseen_characters_become_plain_text():
    assert text_of("e\ufb03cient o\ufb00er, Ver\xadtrag,\xa0cafe\u0301") == "efficient offer, Vertrag, café"


def test_a_terminals_colours_and_padding_are_dropped():
    log = "\x1b[32mPassed\x1b[0m in time. " * 10 + "\x00Done.\x00\x00"
    assert text_of(log, "a.md") == "Passed in time. " * 10 + "Done."


def test_a_file_with_a_stray_byte_is_read_with_a_warning():
    assert "for a" in text_of("Größe for a ".encode() + b"caf\xe9 table", findings=(findings := Findings()))
    assert "Check its text" in findings.warnings[0]


@pytest.mark.parametrize("name", ["prices.csv", "PRICES.CSV", "prices.txt", "prices.xls", "prices"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_table_is_the_same_whatever_its_name_delimiter_and_line_ends(name, delimiter, line_end):
    rows = [["Item", "Price"], ["Tea", '"3,50"'], ["Cake", "4"]]
    data = codecs.BOM_UTF8 + line_end.join(map(delimiter.join, rows)).encode()
    assert text_of(data, name) == "Item | Price\nTea | 3,50\nCake | 4"


@pytest.mark.parametrize(
    "title",
    [
        "Price list\n\n",
        "Price list;;;\n;;;\n",
        "sep=;\n",
        "Made;today\n",
        "Made;2026-01-01;by;Ann\n",
        "A;b\n" * 5 + "\n",
    ],
)
def test_each_chunk_of_a_long_table_knows_the_columns_below_the_title(title):
    rows = "".join(f"Item {number};{number},50;kg;yes\n" for number in range(200))
    first, *later = parse(f"{title}Item;Price;Unit;Sold\n{rows}", "a.csv")
    assert "Item 0 | 0,50 | kg | yes" in first.text
    assert {piece.columns for piece in later} == {"Item | Price | Unit | Sold"}
    assert all(piece.text.startswith("\nItem ") and piece.text.endswith("yes") for piece in later)


def test_a_quote_that_never_closes_loses_no_row():
    assert text_of('Item,Size\n"Tea,5\nCake, "6,5"\n', "a.csv") == "Item | Size\nTea,5\nCake | 6,5"


def test_a_word_table_gives_its_cells_in_order():
    document = docx.Document()
    table = document.add_table(3, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "wide"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "tall"
    for place, word in {(0, 2): "a", (1, 1): "b", (1, 2): "c", (2, 1): "d", (2, 2): "e"}.items():
        table.cell(*place).text = word
    inner = table.cell(1, 1).add_table(1, 2)
    inner.cell(0, 0).text, inner.cell(0, 1).text = "left", "right"
    assert text_of(saved(document), "a.DOC") == "wide | wide | a\ntall | b [left | right] | c\ntall | d | e"


def test_word_headings_become_the_paths_of_chunks():
    document = docx.Document()
    for title, level in [("Leave", 1), ("Sickness", 2), ("Pay", 1)]:
        document.add_heading(title, level)
        document.add_paragraph(f"About {title}.")
    assert [piece.heading for piece in parse(saved(document))] == ["Leave", "Leave > Sickness", "Pay"]


def test_word_gives_text_boxes_once_and_notes_and_nothing_that_was_struck_out_or_hidden():
    box = f"<w:txbxContent>{paragraph('boxed')}</w:txbxContent>"
    both = f"<mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent>"  # noqa: E501
    changes = "<w:p><w:del><w:r><w:t>old</w:t></w:r></w:del><w:ins><w:r><w:t>new</w:t></w:r></w:ins></w:p>"
    body = paragraph("anchor", both) + changes + paragraph("secret", "<w:rPr><w:vanish/></w:rPr>")
    text = text_of(zipped(document=body, footnotes=paragraph("noted"), footer1=paragraph("7")))
    assert text.split() == ["anchor", "boxed", "new", "Notes", "noted"]


def test_a_workbook_is_read_as_it_is_shown_and_says_what_it_leaves_out():
    book, findings = openpyxl.Workbook(), Findings()
    sheet = book.active
    for row in [
        ["Rates"],
        ["Zip", "From", "Tax", "Fee"],
        [1234, datetime.date(2026, 3, 1), 0.19, 4.1],
        ["=A3"],
    ]:
        sheet.append(row)
    sheet.merge_cells("A1:D1")
    sheet["A3"].number_format, sheet["C3"].number_format, sheet["D3"].number_format = (
        "00000",
        "0%",
        "0.00 [$€-407]",
    )
    book.create_sheet("Salaries").sheet_state = "hidden"
    book["Salaries"]["A1"] = "private"

    text = text_of(saved(book), "a.csv", findings)

    assert text == "Sheet\n\nRates\nZip | From | Tax | Fee\n01234 | 2026-03-01 | 19% | 4.1 €"
    assert ["no saved result" in findings.warnings[0], "hidden" in findings.warnings[1]] == [True, True]


def test_html_gives_what_a_reader_sees():
    page = (
        "<meta charset=iso-8859-2><style>p{}</style><nav>Menu</nav><h1>Łódź</h1><script>x()</script>"
        "<div>one<b>word</b><p>next</p>last</div><p hidden>unseen</p><p style='display: none'>unseen</p>"
        "<table><tr><th colspan=2>A<th>B<tr><td>1<td>2<td><table><tr><td>x<td>y</table></table>"
    )
    expected = "Łódź\n\noneword\n\nnext\n\nlast\n\nA | A | B\n1 | 2 | [x | y]"
    assert text_of(page.encode("iso-8859-2"), "page.txt") == expected


def test_markdown_keeps_its_code_and_makes_no_heading_of_its_front_matter():
    pieces = parse("---\ntitle: Guide\n---\n# Real\n\n```\n# not a heading\n```\n", "a.MD")
    assert [(piece.heading, piece.text.split("\n")[-1]) for piece in pieces] == [
        ("", "title: Guide"),
        ("Real", "# not a heading"),
    ]


def test_a_pdfs_chunks_keep_their_page_and_heading_and_mend_broken_words():
    body = ["The final settlement is paid with the next sal-", "ary, and no later than that."]
    pieces = parse(pdf(["# Leaving", "", *body], ["It goes on here."]), "a.docx")
    assert [(piece.page, piece.heading) for piece in pieces] == [(1, "Leaving"), (2, "Leaving")]
    assert "The final settlement is paid with the next salary," in pieces[0].text


def test_a_pdf_with_one_scanned_page_names_it():
    findings = Findings()
    assert text_of(pdf(["One."], scanned("Two."), ["Three."]), findings=findings) == "One.\n\nThree."
    assert "no text on page 2" in findings.warnings[0]


def drawn(*places):
    return lambda canvas: [canvas.drawString(*place) for place in places]


LEFT = ["Returns are accepted within", "thirty days of the delivery", "if the item is still unused."]
RIGHT = ["Travel must be booked by", "the office two weeks before", "the day of the departure."]
LAYOUTS = {
    "columns, one after the other": (
        [
            (x, 700 - 14 * row, text)
            for x, side in [(50, LEFT), (300, RIGHT)]
            for row, text in enumerate(side)
        ],
        [*LEFT, *RIGHT],
    ),
    "columns, a line of each": (
        [(x, 700 - 14 * row, side[row]) for row in range(3) for x, side in [(50, LEFT), (300, RIGHT)]],
        [*LEFT, *RIGHT],
    ),
    "a table, column by column": (
        [(50, 700, "Due"), (50, 686, "Total"), (300, 700, "March"), (300, 686, "99")],
        ["Due March", "Total 99"],
    ),
    "a word and a line drawn last": (
        [
            (50, 700, "Book"),
            (100, 700, "flights."),
            (50, 672, "Third."),
            (82, 700, "no"),
            (50, 686, "Second."),
        ],
        ["Book no flights.", "Second.", "Third."],
    ),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_a_pdf_is_read_as_a_person_would(case):
    places, lines = LAYOUTS[case]
    assert text_of(pdf(drawn(*places))).split() == " ".join(lines).split()


def test_a_blank_page_and_a_slide_are_no_scans():
    def blank(canvas):
        canvas.setFillColor("white")
        canvas.rect(0, 0, 595, 842, stroke=0, fill=1)

    def slide(canvas):
        scanned("")(canvas)
        canvas.drawString(50, 400, "Core hours are 10 to 4")

    assert (text_of(pdf(blank, slide, blank), findings=(found := Findings())), found.warnings) == (
        "Core hours are 10 to 4",
        [],
    )


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        (
            "Name it <template>.docx, or List<String>.\n\nNext.",
            "Name it <template>.docx, or List<String>.\n\nNext.",
        ),
        ("~~60~~ 30 days, 2<sup>10</sup>", "30 days, 2^10"),
        ("4. four\n5. five", "4. four\n\n5. five"),
        ("Free.[^1]\n\n[^1]: Mostly.", "Free.[^1]\n\n[^1]: Mostly."),
        ("<table><tr><td rowspan=2>EU<td>Paris<tr><td>Rome</table>", "EU | Paris\nEU | Rome"),
    ],
)
def test_markup_neither_loses_words_nor_joins_numbers(markdown, text):
    assert text_of(markdown, "a.md") == text


def test_word_keeps_clause_numbers_and_powers():
    document = docx.Document()
    document.add_paragraph("Terms", "List Number")
    document.add_paragraph("Up to 10", "List Number").add_run("6").font.superscript = True
    assert text_of(saved(document)) == "1. Terms\n\n2. Up to 10^6"


def stamped_scan(canvas):
    scanned("The real text.")(canvas)
    canvas.drawString(50, 820, "Envelope ID: 5D1E8B2F-4A7C-4E0B-9C3D-7F3A9C5B2E10, signed and sealed")


def garbled():
    """Its font maps every letter to a private code."""
    data = pdf(["abc abc abc cab"], pageCompression=0)
    return data.replace(
        b"/Encoding /WinAnsiEncoding", b"/Encoding << /Differences [97 /uniE001 /uniE002 /uniE003] >>"
    )


UNREADABLE = {
    "no bytes": (lambda: b"", "empty"),
    "only a mark and spaces": (lambda: codecs.BOM_UTF8 + b" \r\n", "empty"),
    "a scan": (lambda: pdf(scanned("Words.")), "OCR"),
    "a stamped scan": (lambda: pdf(stamped_scan), "scan"),
    "meaningless letters": (garbled, "fonts"),
    "a password": (lambda: pdf(["Words."], encrypt="secret"), "password"),
    "an Office password": (lambda: compound_file("EncryptedPackage"), "password"),
    "an old format": (lambda: compound_file("VisioDocument"), "old Office"),
    "half a PDF": (lambda: pdf(["Words."])[:700], "damaged"),
    "a hole in a PDF": (
        lambda: re.sub(rb"(?s)(stream\n.{20}).{9}", rb"\1" + b"!" * 9, pdf(["Some words."])),
        "damaged",
    ),
    "half a DOCX": (lambda: saved(docx.Document())[:9000], "damaged"),
    "noise": (lambda: bytes(range(256)) * 9, "damaged"),
    "a picture": (lambda: b"\x89PNG\r\n", "picture"),
    "another archive": (lambda: zipped(other=""), "not supported"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_fails_with_its_cause(case):
    make, cause = UNREADABLE[case]
    with pytest.raises(Unreadable, match=cause):
        parse(make(), "a.pdf")


TEXTS = st.builds(lambda text, times: text * times, st.text("ab .\n语。", max_size=30), st.integers(1, 300))


@given(
    st.lists(
        st.builds(Block, TEXTS, st.integers(1, 2), st.none() | st.integers(1, 3), st.booleans()), max_size=8
    )
)
def test_chunks_are_bounded_and_add_up_to_the_document(blocks):
    pieces = list(pieces_of(blocks))
    assert (
        "".join(piece.text for piece in pieces).split() == " ".join(tidy(one.text) for one in blocks).split()
    )
    assert all(piece.text.strip() and len(piece.text.encode()) <= MAX_BYTES + MAX_LABEL for piece in pieces)
