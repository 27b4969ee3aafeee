"""PDFs, page by page. A page with no text that can be read goes to OCR, or is reported."""

import base64
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from apps.knowledge.parsing import layout, ocr, pdf_annotations
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged, protected, tidy
from apps.knowledge.parsing.text_layer import TextLayer

_STREAM = re.compile(rb">>\s*stream\r?\n")
_DEFLATED = re.compile(rb"/Filter\s*\[?\s*(/ASCII85Decode\s*)?/FlateDecode")
#: A page with fewer characters between its margins may be a scan with only a stamp on it.
_FEW_CHARACTERS = 12
_SAMPLED_PAGES = 12


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    document = _opened(data)
    document.init_forms()
    findings.pages, body_size = len(document), _body_size(document)
    unread: dict[int, str] = {}
    recognised, with_text = [], 0
    for number in range(1, findings.pages + 1):
        with closing(document[number - 1]) as page:
            layer = TextLayer(page)
            fault = "garbled" if layer.is_garbled() else "scan" if _is_a_scan(page, layer) else ""
            seen = list(ocr.read(page, number)) if fault and ocr.is_installed() else []
            added = list(pdf_annotations.texts_on(page))
        if seen:
            recognised.append(number)
        elif fault:
            unread[number] = fault
        with_text += bool(seen or (layer.lines and not fault))
        yield from seen
        if not seen and fault != "garbled":
            yield from layout.paragraphs(layer.lines, body_size, number)
            yield Block(" ".join(layer.slanted), number)
        yield from (Block(text, number) for text in added)
    if len(unread) > with_text:
        raise Unreadable(_why_unread(unread, findings.pages))
    findings.warnings += [_why_unread(unread, findings.pages)] if unread else []
    findings.warnings += [f"Read by OCR, which makes mistakes: {_pages(recognised)}."] if recognised else []


def skim(data: bytes) -> dict[str, Any]:
    """The `pages` of a PDF that `read` refuses, and whatever `text` they have."""
    document, texts = pdfium.PdfDocument(data), list[str]()
    document.init_forms()
    for index in range(len(document)):
        with closing(document[index]) as page:
            texts += [*lines_on(page), *pdf_annotations.texts_on(page)]
    return {"pages": len(document), "text": tidy("\n".join(texts))}


def lines_on(page: Any) -> list[str]:
    layer = TextLayer(page)
    return [] if layer.is_garbled() else [*(line.text for line in layer.lines), *layer.slanted]


def _opened(data: bytes) -> Any:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise protected("PDF") if is_locked else damaged("PDF") from None
    # PDFium would silently read part of a damaged file. Encrypted streams cannot be checked, and a PDF that
    # only forbids printing is encrypted too.
    is_plain = raw.FPDF_GetSecurityHandlerRevision(document) < 0
    if b"%%EOF" not in data.rstrip(b"\x00 \r\n")[-65536:] or (is_plain and _has_a_broken_stream(data)):
        raise damaged("PDF")
    return document


def _has_a_broken_stream(data: bytes) -> bool:
    """Whether a compressed stream fails to inflate. Pictures, fonts and attachments are not checked."""
    position = 0
    while (found := _STREAM.search(data, position)) and (end := data.find(b"endstream", found.end())) >= 0:
        about = data[max(position, found.start() - 2000) : found.start()].rpartition(b" obj")[2]
        position, body = end, data[found.end() : end]
        if not (filters := _DEFLATED.search(about)) or re.search(
            rb"/Subtype\s*/Image|/Length1|/EmbeddedFile", about
        ):
            continue
        try:
            rest = base64.a85decode(body.strip(), adobe=True) if filters[1] else body.strip(b"\r\n") and body
            inflater = zlib.decompressobj()
            while rest and not inflater.eof:
                inflater.decompress(rest, 1 << 20)
                rest = inflater.unconsumed_tail
        except (zlib.error, ValueError):
            return True
    return False


def _body_size(document: Any) -> float:
    sizes: Counter[float] = Counter()
    for index in range(0, len(document), len(document) // _SAMPLED_PAGES + 1):
        with closing(document[index]) as page:
            for line in TextLayer(page).lines:
                sizes[line.size] += len(line.text)
    return max(sizes, key=sizes.__getitem__, default=0)


def _is_a_scan(page: Any, layer: TextLayer) -> bool:
    if layer.inner_length >= _FEW_CHARACTERS:
        return False
    if not layer.lines:
        # Letters may also have been drawn as shapes.
        pixels = page.render(scale=500 / max(page.get_size()), grayscale=True).to_numpy()
        return bool(pixels[2:-2, 2:-2].std() > 0)
    boxes = (picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > 0.5 * page.get_width() * page.get_height())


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
    return f"page{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:10]))}{more}"
