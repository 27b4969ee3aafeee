"""EPUB books, whose chapters are web pages.

They go to the reader of HTML, since anydoc passes over a chapter that is not well-formed XML.
"""

from collections.abc import Iterator

from apps.knowledge.parsing import markup
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged
from apps.knowledge.parsing.formats import text_in
from apps.knowledge.parsing.package import Package, resolved

_ENCRYPTION = "meta-inf/encryption.xml"


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    package = Package(data)
    chapters = _chapters(package)
    # Many books that anyone may read have only their fonts scrambled.
    if _ENCRYPTION in package.parts:
        encrypted = {
            resolved("", one.get("URI", "")) for one in package.xml(_ENCRYPTION).iter("CipherReference")
        }
        if encrypted.intersection(chapters):
            raise Unreadable("The book is copy-protected (DRM). Upload a copy that is not.")
    for chapter in chapters:
        if chapter in package.parts:
            yield from markup.read(text_in(package.read(chapter), "", findings))
        else:
            findings.warnings.append(f"The chapter {chapter[:100]!r} is listed, but is not in the file.")


def _chapters(package: Package) -> list[str]:
    """Returns the names of the chapters' parts, in reading order."""
    if (root := package.xml("meta-inf/container.xml").find(".//rootfile")) is None:
        raise damaged("book")
    book = package.xml(listing := resolved("", root.get("full-path", "")))
    items = {one.get("id"): one for one in book.iter("item")}
    listed = (items[key] for one in book.iter("itemref") if (key := one.get("idref")) in items)
    pages = (one for one in listed if not one.get("media-type", "").startswith("image/"))
    return list(dict.fromkeys(resolved(listing, one.get("href", "")) for one in pages))
