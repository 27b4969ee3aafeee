"""PowerPoint presentations, read by anydoc, with their tables, groups, charts and speaker's notes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree.ElementTree import Element, SubElement, tostring

from apps.knowledge.parsing import slides
from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.converted import blocks_of
from apps.knowledge.parsing.package import Package, parsed

_SLIDE = re.compile(rb"<(?:\w+:)?sld\s[^<>]*>")
_SHAPES = re.compile(rb"<(?:\w+:)?spTree\b[^<>]*(?<!/)>")
_RAISED_NUMBER = re.compile(rb'( baseline="[1-9](?:(?!<a:t>|</a:p>).){0,600}+<a:t>)(-?\d+</a:t>)', re.DOTALL)
_HIDDEN_SHAPE = re.compile(rb"""<(?:\w+:)?cNvPr\s[^<>]*\shidden=["'](1|true)""")
_CHART = "{http://schemas.openxmlformats.org/drawingml/2006/chart}"
#: A chart's series may have this many gaps between its values.
_MOST_GAPS = 1000
_MARK = (
    '<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><txBody>'
    '<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><pPr><buNone/></pPr>'
    "<r><t>{}</t></r></p></txBody></sp>"
)


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    package = Package(data)
    listed = len(list(package.xml(package.main_part()).iterfind("sldIdLst/sldId")))
    prepared = package.repacked(lambda part, content: _prepared(part, content, findings))
    yield from slides.numbered(blocks_of(prepared, "pptx"), findings)
    if (missing := listed - (findings.pages or 0)) > 0:
        findings.warnings.append(
            f"Damaged slides are left out, and not counted as pages: {missing}. Open it, and save it again."
        )


def _prepared(part: str, content: bytes, findings: Findings) -> bytes:
    if not part.endswith(".xml"):
        return content
    if re.search(rb"<(?:\w+:)?chartSpace\s", content[:1000]):
        return _prepared_chart(parsed(content), findings)
    if slide := _SLIDE.search(content):
        is_hidden = re.search(rb"""\sshow=["'](0|false)""", slide[0])
        mark = _MARK.format(slides.HIDDEN if is_hidden else slides.SHOWN).encode("ascii", "xmlcharrefreplace")
        content = _SHAPES.sub(lambda found: found[0] + mark, content, count=1)
    # Otherwise 10 to the 6th would read as 106.
    content = _RAISED_NUMBER.sub(rb"\1^\2", content)
    return _without_hidden_shapes(parsed(content)) if slide and _HIDDEN_SHAPE.search(content) else content


def _without_hidden_shapes(slide: Element) -> bytes:
    for group in slide.iter():
        group[:] = [
            shape
            for shape in group
            if not any(one.get("hidden") in ("1", "true") for one in shape.iterfind("*/{*}cNvPr"))
        ]
    return bytes(tostring(slide, "utf-8"))


def _prepared_chart(chart: Element, findings: Findings) -> bytes:
    """anydoc gives a chart's dates and percentages as bare numbers, and moves values up into a gap."""
    # It loads openpyxl, which takes a while.
    from apps.knowledge.parsing.number_formats import shown, typed

    if chart.find(f".//{_CHART}xVal") is not None:
        findings.warnings.append("The data of scatter and bubble charts is left out.")
    is_from_1904 = any(one.get("val", "1") in ("1", "true") for one in chart.iterfind(f"{_CHART}date1904"))
    for values in chart.findall(f".//{_CHART}ptCount/.."):
        points = {int(point.get("idx", "0")): point for point in values.iterfind(f"{_CHART}pt")}
        number_format = values.findtext(f"{_CHART}formatCode")
        for value in values.iterfind(f"{_CHART}pt/{_CHART}v") if number_format else ():
            with suppress(ValueError):
                number = typed(float(value.text or ""), number_format or "", is_from_1904)
                value.text = shown(number, number_format or "")
        if len(points) <= max(points, default=-1) < len(points) + _MOST_GAPS:
            values[:] = [points.get(place, _gap(place)) for place in range(max(points) + 1)]
    return bytes(tostring(chart, "utf-8"))


def _gap(place: int) -> Element:
    SubElement(point := Element(f"{_CHART}pt", idx=str(place)), f"{_CHART}v").text = " "
    return point
