"""PDFs, page by page, in the order in which their text was drawn. That follows the columns."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from ctypes import c_double
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from apps.knowledge.parsing import ocr
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged, protected

#: PDFium's marks for a hyphen at the end of a line.
_HYPHEN = re.compile("(\\w*)[\x02\ufffe]\\s*(\\w*)")
_MEANINGLESS = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_UNSPACED_BREAK = re.compile("(?<=[\u2e80-\u9fff\uff00-\uffef])\n(?=[\u2e80-\u9fff\uff00-\uffef])")
#: A scanner's stamp or a page number is no text.
_FEW_CHARACTERS = 60


@dataclass(frozen=True)
class _Line:
    text: str
    size: float
    baseline: float


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    document = _opened(data)
    findings.pages = len(document)
    sizes: Counter[float] = Counter()
    unread: dict[int, str] = {}
    recognised, with_text = [], 0
    for number in range(1, findings.pages + 1):
        page = document[number - 1]
        lines, is_garbled = _lines(page)
        if is_garbled or _is_a_scan(page, lines):
            blocks = list(ocr.read(page, number)) if ocr.is_installed() else []
            recognised += [number] * bool(blocks)
            if not blocks:
                unread[number] = "garbled" if is_garbled else "scan"
        else:
            for line in lines:
                sizes[line.size] += len(line.text)
            blocks = list(_paragraphs(lines, max(sizes, key=sizes.__getitem__, default=0), number))
        with_text += bool(blocks)
        yield from blocks
        if unread.get(number) == "scan":
            yield from (Block(line.text, number) for line in lines)
        page.close()
    if len(unread) > with_text:
        raise Unreadable(_why_unread(unread, findings.pages))
    findings.warnings += [_why_unread(unread, findings.pages)] if unread else []
    findings.warnings += [f"Read by OCR, which makes mistakes: {_pages(recognised)}."] if recognised else []


def _opened(data: bytes) -> Any:
    # PDFium would quietly read what there is.
    if b"%%EOF" not in data[-65536:]:
        raise damaged("PDF")
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise protected("PDF") if is_locked else damaged("PDF") from None


def _lines(page: Any) -> tuple[list[_Line], bool]:
    """Also whether its fonts do not say which letters they draw."""
    layer = page.get_textpage()
    codes = (raw.FPDFText_GetUnicode(layer, index) for index in range(layer.count_chars()))
    text = "".join(chr(code) if code < 0x110000 else "\ufffd" for code in codes)
    lines, x, y, matrix = [], c_double(), c_double(), raw.FS_MATRIX()
    for found in re.finditer(r"\S[^\r\n\x02\ufffe]*[\x02\ufffe]?", text):
        raw.FPDFText_GetCharOrigin(layer, found.start(), x, y)
        sizes = []
        # The smaller of its two ends, so that a large first letter makes no heading.
        for index in (found.start(), found.start() + len(found[0].rstrip()) - 1):
            raw.FPDFText_GetMatrix(layer, index, matrix)
            sizes.append(raw.FPDFText_GetFontSize(layer, index) * math.hypot(matrix.c, matrix.d))
        words = found[0].encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
        lines.append(_Line(words, round(min(sizes), 1), y.value))
    drawn = [found.start() for found in re.finditer(r"\S", text)]
    sample = drawn[:: len(drawn) // 200 + 1]
    lost = sum(
        bool(_MEANINGLESS.match(text[index])) or raw.FPDFText_HasUnicodeMapError(layer, index) == 1
        for index in sample
    )
    return lines, lost > 0.3 * len(sample)


def _is_a_scan(page: Any, lines: list[_Line]) -> bool:
    if sum(len(line.text) for line in lines) >= _FEW_CHARACTERS:
        return False
    if not lines:
        # Letters may also have been drawn as shapes.
        return next(page.get_objects(), None) is not None
    boxes = (picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > 0.5 * page.get_width() * page.get_height())


def _paragraphs(lines: list[_Line], body_size: float, page: int) -> Iterator[Block]:
    drops = [round(above.baseline - line.baseline) for above, line in pairwise(lines)]
    usual = max(Counter(drop for drop in drops if drop > 0).most_common(1) or [(0, 0)])[0]
    groups = [lines[:1]] if lines else []
    for line, drop in zip(lines[1:], drops, strict=True):
        above = groups[-1][-1]
        is_apart = drop > max(usual, 1.2 * line.size) * 1.25 or (
            drop < 0 and above.text.rstrip().endswith(".")
        )
        is_other_type = max(line.size, above.size) > 1.1 * body_size and abs(line.size - above.size) > 0.5
        if (is_apart or is_other_type) and not _HYPHEN.match(above.text[-1]):
            groups.append([])
        groups[-1].append(line)
    whole = " ".join(line.text for line in lines)
    for group in groups:
        text = _HYPHEN.sub(lambda found: _rejoined(found, whole), "\n".join(line.text for line in group))
        is_heading = group[0].size > 1.1 * body_size and len(group) <= 3 and re.search(r"[^\W\d]", text)
        yield Block(_UNSPACED_BREAK.sub("", text), page, level=-group[0].size if is_heading else None)


def _rejoined(found: re.Match[str], page: str) -> str:
    hyphenated = f"{found[1]}-{found[2]}"
    is_compound = hyphenated in page or found[1].lower() in ("self", "well", "non", "cross")
    return hyphenated if is_compound or not found[2][:1].islower() else found[1] + found[2]


def _why_unread(unread: dict[int, str], pages: int) -> str:
    where = "The PDF has no text" if len(unread) == pages else f"There is no text on {_pages(list(unread))}"
    cause = (
        " that can be read: its fonts do not say which letters they draw"
        if "garbled" in unread.values()
        else ": it is a scan, or a picture"
    )
    cure = (
        "OCR found none either."
        if ocr.is_installed()
        else "Reading it takes OCR. The operator can install the `ocr` extra."
    )
    return f"{where}{cause}. {cure}"


def _pages(numbers: list[int]) -> str:
    more = f" and {len(numbers) - 10} more" if len(numbers) > 10 else ""
    return f"page{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:10]))}{more}"
