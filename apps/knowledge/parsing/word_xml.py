"""Reads the parts of a Word document."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring


def parts_of(archive: zipfile.ZipFile, pattern: str) -> Iterator[Element]:
    """Yields the matching XML parts without namespaces, so strict and transitional files read alike."""
    for name in sorted(archive.namelist()):
        if re.fullmatch(rf"word/{pattern}\d*\.xml", name):
            root = fromstring(archive.read(name))  # noqa: S314
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]
                element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
            yield root


def value_at(element: Element, path: str, absent: str = "") -> str:
    return absent if (found := element.find(path)) is None else found.get("val", "")


def number_at(element: Element, path: str, absent: int) -> int:
    return int(given[:6]) if (given := value_at(element, path)).isdecimal() else absent
