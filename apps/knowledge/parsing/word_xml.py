"""Reads the parts of a Word document."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from apps.knowledge.parsing.package import Package


def parts_of(package: Package, pattern: str) -> Iterator[Element]:
    """Yields the matching XML parts that lie beside the document's main part."""
    folder = package.main_part().rpartition("/")[0]
    for name in sorted(package.parts):
        if re.fullmatch(rf"{re.escape(folder)}/?{pattern}\d*\.xml", name):
            yield package.xml(name)


def value_at(element: Element, path: str, absent: str = "") -> str:
    return absent if (found := element.find(path)) is None else found.get("val", "")


def number_at(element: Element, path: str, absent: int) -> int:
    return int(given[:6]) if (given := value_at(element, path)).isdecimal() else absent
