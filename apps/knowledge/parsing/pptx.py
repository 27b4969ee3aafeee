"""PowerPoint presentations, read by anydoc, with their tables, groups, charts and speaker's notes."""

import re
from collections.abc import Iterator

from apps.knowledge.parsing import slides
from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.converted import blocks_of
from apps.knowledge.parsing.package import Package

_SLIDE = re.compile(rb"<(?:\w+:)?sld\s[^<>]*>")
_SHAPES = re.compile(rb"<(?:\w+:)?spTree\b[^<>]*(?<!/)>")
_RAISED_NUMBER = re.compile(rb'( baseline="[1-9](?:(?!<a:t>|</a:p>).){0,600}+<a:t>)(-?\d+</a:t>)', re.DOTALL)
_MARK = (
    '<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><txBody>'
    '<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><pPr><buNone/></pPr>'
    "<r><t>{}</t></r></p></txBody></sp>"
)


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    package = Package(data)
    listed = len(list(package.xml(package.main_part()).iterfind("sldIdLst/sldId")))
    yield from slides.numbered(blocks_of(package.repacked(_prepared), "pptx"), findings)
    if (missing := listed - (findings.pages or 0)) > 0:
        findings.warnings.append(
            f"Damaged slides are left out, and not counted as pages: {missing}. Open it, and save it again."
        )


def _prepared(part: str, content: bytes) -> bytes:
    if not part.endswith(".xml"):
        return content
    if slide := _SLIDE.search(content):
        is_hidden = re.search(rb"""\sshow=["'](0|false)""", slide[0])
        mark = _MARK.format(slides.HIDDEN if is_hidden else slides.SHOWN).encode("ascii", "xmlcharrefreplace")
        content = _SHAPES.sub(lambda found: found[0] + mark, content, count=1)
    # Otherwise 10 to the 6th would read as 106.
    return _RAISED_NUMBER.sub(rb"\1^\2", content)
