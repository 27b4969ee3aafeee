"""Makes a copy of a PDF that has only what its pages draw.

Content safety reads the pages. It does not read metadata, bookmarks, scripts, links' addresses or embedded
files, so a model's provider must not get those.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO
from typing import Any

import pypdfium2 as pdfium
from pypdf import PdfReader, PdfWriter
from pypdf.generic import (
    ArrayObject,
    ByteStringObject,
    DictionaryObject,
    NameObject,
    StreamObject,
    TextStringObject,
)
from pypdfium2 import raw

from apps.knowledge.parsing import pdf, pdf_annotations, photos
from apps.knowledge.parsing.blocks import tidy

_OF_A_PAGE = {"/Type", "/MediaBox", "/CropBox", "/Rotate", "/UserUnit", "/Group", "/Resources", "/Contents"}
#: What a picture, a font or a drawing may have beside itself.
_NOT_DRAWN = ("/Metadata", "/PieceInfo", "/AF", "/Alternates", "/OPI", "/Ref", "/PTEX.InfoDict")
#: The only texts in a dictionary that drawing depends on. They name a font's character set.
_NEEDED_TEXTS = ("/Registry", "/Ordering")
_NAME = re.compile(rb"/[^\s/\[\]()<>{}%]+")
_PHOTOS = {"/DCTDecode": photos.bare_jpeg, "/DCT": photos.bare_jpeg, "/JPXDecode": photos.bare_jpeg_2000}


def copy_of(data: bytes) -> dict[str, Any]:
    """Gives `content_base64`, the `notes` of its form and comments, and their text as it is `drawn`."""
    document, notes, drawn = pdfium.PdfDocument(data), list[str](), list[str]()
    document.init_forms()
    for index in range(len(document)):
        with closing(document[index]) as page:
            if not raw.FPDFPage_GetAnnotCount(page):
                continue
            notes += (f"Page {index + 1}: {text}" for text in pdf_annotations.texts_on(page))
            before = set(pdf.lines_on(page))
            # Form values, stamps and signatures become part of the page.
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        with closing(document[index]) as page:
            drawn += (line for line in pdf.lines_on(page) if line not in before)
    document.save(flattened := BytesIO(), flags=raw.FPDF_REMOVE_SECURITY)
    return {
        "content_base64": b64encode(_only_pages(PdfReader(flattened))).decode(),
        "notes": tidy("\n".join(notes)),
        "drawn": tidy("\n".join(drawn)),
    }


def _only_pages(reader: PdfReader) -> bytes:
    writer, pages = PdfWriter(), list(reader.pages)
    writer.metadata = None
    for page in pages:
        for key in page.keys() - _OF_A_PAGE:
            del page[key]
    # Without this list, a hidden layer would show.
    layers = reader.root_object.get("/OCProperties")
    dictionaries = list(_cleaned([*pages, layers]))
    _remove_unused(pages, dictionaries)
    for page in pages:
        writer.add_page(page)
    if layers:
        writer.root_object[NameObject("/OCProperties")] = layers.clone(writer)
    writer.write(copy := BytesIO())
    return copy.getvalue()


def _cleaned(waiting: list[Any]) -> Iterator[Any]:
    """Removes what is not drawn from all that these objects refer to, and yields each dictionary."""
    seen = set()
    while waiting:
        one = waiting.pop()
        if not isinstance(one := one and one.get_object(), DictionaryObject | ArrayObject) or id(one) in seen:
            continue
        seen.add(id(one))
        if isinstance(one, ArrayObject):
            waiting += one
            continue
        for key in list(one):
            if key in _NOT_DRAWN:
                del one[key]
            elif isinstance(one[key], TextStringObject | ByteStringObject) and key not in _NEEDED_TEXTS:
                one[key] = TextStringObject("")
        if isinstance(one, StreamObject):
            _strip_photo(one)
        waiting += one.values()
        yield one


def _remove_unused(pages: list[Any], dictionaries: list[Any]) -> None:
    """Removes the pictures and drawings that no page draws, such as those of a deleted page."""
    lists = [one["/XObject"] for one in dictionaries if "/XObject" in one]
    # Patterns, masks and the letters of some fonts draw too.
    waiting = [
        *(page.get_contents() for page in pages),
        *(one for one in dictionaries if "/PatternType" in one),
        *(one["/G"] for one in dictionaries if "/G" in one),
        *(letter for one in dictionaries if "/CharProcs" in one for letter in one["/CharProcs"].values()),
    ]
    unused: dict[str, list[Any]] = {}
    for listed in {id(one): one for one in lists if isinstance(one, DictionaryObject)}.values():
        for name in listed:
            unused.setdefault(name, []).append(listed)
    while waiting:
        if (one := waiting.pop()) is None or not isinstance(one := one.get_object(), StreamObject):
            continue
        for written in () if one.get("/Subtype") == "/Image" else set(_NAME.findall(one.get_data())):
            name = NameObject.unnumber(written).decode(errors="replace")
            waiting += (listed[name] for listed in unused.pop(name, ()))
    for name, holders in unused.items():
        # A name in another encoding cannot be told from the ones that are used.
        for listed in holders if name.isascii() else ():
            del listed[name]


def _strip_photo(stream: Any) -> None:
    filters = _listed(stream, "/Filter")
    if filters and (bare := _PHOTOS.get(filters[-1])):
        # This undoes the filters around the photo's own, such as ASCII85.
        StreamObject.set_data(stream, bare(stream.get_data()))
        stream[NameObject("/Filter")] = filters[-1]
        if options := _listed(stream, "/DecodeParms")[len(filters) - 1 :]:
            stream[NameObject("/DecodeParms")] = options[0]
        else:
            stream.pop("/DecodeParms", None)


def _listed(dictionary: Any, key: str) -> list[Any]:
    """A PDF may give one value without a list around it."""
    given = dictionary[key] if key in dictionary else []  # noqa: SIM401 (`get` does not follow a reference)
    return [one.get_object() for one in (given if isinstance(given, list) else [given])]
