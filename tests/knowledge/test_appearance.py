"""Text whose meaning depends on how it is shown: by a number format, a font, a style or a layout."""

import datetime
import re

import docx
import openpyxl
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn

from apps.knowledge.parsing.blocks import Findings
from apps.knowledge.parsing.number_formats import shown
from tests.support.documents import archive_of, edited, flat_opendocument, parts_in, sample, saved, text_of


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (-50, '0.00" Cr";0.00" Dr"', "50 Dr"),
        (-0.05, "▲0%;▼0%", "▼5%"),
        (-1234.5, '"$"#,##0.00;[Red]\\("$"#,##0.00\\)', "-$1234.5"),
        (-5, "0;[Red]0", "-5"),
        (-5, '"$"0;-0', "-5"),
        (-5, "0;@", "-5"),
        (0, '"Yes";"Yes";"No"', "No"),
        (0, '0;-0;"-"', "0"),
        (5, '[=1]0" item";0" items"', "5 items"),
        (5, '0" a;b"', "5 a;b"),
        (2125551234, "\\(000\\) 000-0000", "(212) 555-1234"),
        (12345678, "00000-0000", "01234-5678"),
        (123456, "000", "123456"),
        (42, '"INV-"0000', "INV-0042"),
        (1.5, "# ?/?", "1.5"),
        (1234567, '#,##0,"K"', "1234567"),
        (1234567890123456.0, "0", "1234567890123456"),
        (1e12, "yyyy-mm-dd", "1000000000000"),
        (datetime.timedelta(minutes=-90), "[h]:mm", "-1:30"),
    ],
)
def test_a_number_means_what_its_format_shows(value, number_format, text):
    assert shown(value, number_format) == text


def test_a_workbook_keeps_its_powers_and_its_built_in_accounting_format():
    book = openpyxl.Workbook()
    book.active.append([12.5, "POWER"])
    book.active["A1"].number_format = openpyxl.styles.numbers.BUILTIN_FORMATS[44]
    parts = parts_in(edited(saved(book), ('t="inlineStr"><is><t>POWER</t></is>', 't="s"><v>0</v>')))
    parts["xl/sharedStrings.xml"] = (
        '<sst><si><r><t>10</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>6</t></r></si></sst>'
    )

    assert text_of(archive_of(parts)) == "Sheet\n\n$12.5 | 10^6"


def test_an_opendocument_formula_with_no_result_is_reported():
    cells = (
        '<table:table-cell><text:p>Sum</text:p></table:table-cell><table:table-cell table:formula="of:=1"/>'
    )
    sheet = f'<table:table table:name="T"><table:table-row>{cells}</table:table-row></table:table>'

    text_of(flat_opendocument("spreadsheet", sheet), findings=(findings := Findings()))

    assert "no saved result are left out: 1 in 'T'" in findings.warnings[0]


def test_a_charts_values_stay_beside_their_dates():
    def values(number_format, points):
        listed = "".join(f'<c:pt idx="{place}"><c:v>{value}</c:v></c:pt>' for place, value in points.items())
        cache = f'<c:formatCode>{number_format}</c:formatCode><c:ptCount val="2"/>{listed}'
        return f"<c:numRef><c:numCache>{cache}</c:numCache></c:numRef>"

    parts = parts_in(sample("slides.pptx"))
    [chart] = [name for name in parts if re.fullmatch(r"ppt/charts/chart\d*\.xml", name)]
    series = f"<c:cat>{values('m/d/yy', {0: 46082, 1: 46113})}</c:cat><c:val>{values('0%', {1: 0.5})}</c:val>"
    parts[chart] = re.sub("(?s)<c:cat>.*?</c:val>", series, parts[chart].decode())

    assert "2026-03-01\n2026-04-01 | 50%" in text_of(archive_of(parts))


def test_a_hidden_shape_is_left_out():
    text = text_of(edited(sample("slides.pptx"), (' name="Group', ' hidden="1" name="Group')))
    assert ("grouped" in text, "A | B" in text) == (False, True)


def test_word_leaves_out_what_a_style_hides_and_reads_the_symbol_font():
    document = docx.Document()
    document.styles.add_style("Private", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    document.styles.add_style("Aside", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    paragraph = document.add_paragraph("private ", style="Private")
    paragraph.add_run("Take").font.hidden = False
    paragraph = document.add_paragraph()
    paragraph.add_run("aside", style="Aside")
    paragraph.add_run().element.append(OxmlElement("w:sym", {qn("w:font"): "Symbol", qn("w:char"): "F0A3"}))
    paragraph.add_run(" 5 ")
    paragraph.add_run("m").font.name = "Symbol"
    paragraph.add_run("g")

    assert text_of(saved(document)) == "Take\n\n≤ 5 μg"


@pytest.mark.parametrize(
    "micro",
    [r"{\f1\fs24 m}", r"\f1 \'6d\f0 ", r'{\field{\*\fldinst SYMBOL 109 \\f "Symbol" \\s 12}{\fldrslt\f1}}'],
)
def test_rtf_reads_the_symbol_font(micro):
    fonts = r"{\fonttbl{\f0 Arial;}{\f1\fcharset2{\*\panose 0505}Symbol;}{\f10 Segoe UI Symbol;}}"
    assert text_of(rf"{{\rtf1{fonts}5 {micro}g {{\f10 max}}\par}}") == "5 μg max"


def test_tables_that_only_arrange_a_page_keep_its_paragraphs_and_its_data():
    data = "<table><tr><th>Item<th>Price<tr><td>Tea<td>3</table>"
    page = f"<table><tr><td><td><table><tr><td><p>One<p>Two<tr><td>{data}</table></table>"

    assert text_of(page) == "One\n\nTwo\n\nItem | Price\nTea | 3"


@pytest.mark.parametrize("tag", ["<div>", "<font size=2>", "<ul><li>"])
def test_a_page_that_never_closes_its_tags_is_read_without_what_it_hides(tag):
    hidden = "<div hidden><div>private</div>private</div>"
    assert text_of(f"<html>{f'{tag}word ' * 3000}{hidden} end").split() == ["word"] * 3000 + ["end"]
