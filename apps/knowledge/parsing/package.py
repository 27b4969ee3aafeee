"""The ZIP archive that holds an Office, OpenDocument or EPUB file."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, fromstring

from apps.knowledge.parsing.blocks import damaged, protected, too_large

#: What is read may unpack to this many bytes, or to this many times the file's size.
_FREE_BYTES, _MOST_GROWTH = 8 * 2**20, 150
_USUAL_MAIN_PART = re.compile(r"word/document\d*\.xml|xl/workbook\.(xml|bin)|ppt/presentation\.xml")
_MEDIA = re.compile(
    r"\.(png|jpe?g|gif|bmp|tiff?|webp|[ew]mf|svm|mp[34]|m4[av]|mov|wm[av]|wav|[ot]tf|woff2?)$"
)


@dataclass(frozen=True)
class Link:
    """A relationship from one part of an Office file to another."""

    kind: str
    part: str


class Package:
    def __init__(self, data: bytes) -> None:
        try:
            self._archive = zipfile.ZipFile(BytesIO(data))
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise damaged("document") from None
        #: Office ignores the case of a part's name, and which way its slashes lean.
        self.parts = {_key(one.filename): one for one in self._archive.infolist() if not one.is_dir()}
        self._allowance = max(_FREE_BYTES, _MOST_GROWTH * len(data))

    def read(self, part: str, most: int | None = None) -> bytes:
        """Returns a part's bytes, or only the first `most`."""
        if (entry := self.parts.get(part)) is None:
            raise damaged("document")
        if entry.flag_bits & 1:
            raise protected("archive")
        size = entry.file_size if most is None else min(most, entry.file_size)
        self._allowance -= size
        if self._allowance < 0:
            raise too_large(
                f"it unpacks to over {_MOST_GROWTH} times its size",
                "Copy its content into a new file, and upload that.",
            )
        try:
            with self._archive.open(entry) as file:
                return file.read(size)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError):
            raise damaged("document") from None

    def xml(self, part: str) -> Element:
        """Returns an XML part without namespaces, so that strict and transitional files read alike."""
        root = parsed(self.read(part))
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
        return root

    def links(self, part: str) -> dict[str, Link]:
        """Returns a part's relationships by their ids, without those that lead nowhere."""
        folder, name = posixpath.split(part)
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in self.parts:
            return {}
        links = {
            one.get("Id", ""): Link(
                one.get("Type", "").rpartition("/")[2], resolved(part, one.get("Target", ""))
            )
            for one in self.xml(listing)
        }
        return {key: link for key, link in links.items() if link.part in self.parts}

    def main_part(self) -> str:
        """The name of an Office file's main part, or "" if this is no Office file."""
        named = [link.part for link in self.links("").values() if link.kind == "officeDocument"]
        return next(iter(named or filter(_USUAL_MAIN_PART.fullmatch, sorted(self.parts))), "")

    def repacked(self, edit: Callable[[str, bytes], bytes]) -> bytes:
        """Returns the archive with each part passed through `edit`, and without its pictures and fonts."""
        return packed(
            {
                entry.filename.replace("\\", "/").lstrip("/"): edit(part, self.read(part))
                for part, entry in self.parts.items()
                if not _MEDIA.search(part)
            }
        )


def packed(parts: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def parsed(xml: bytes) -> Element:
    try:
        # Expat limits the growth of entities, and loads none from outside.
        return fromstring(xml.lstrip())  # noqa: S314
    except ParseError:
        raise damaged("document") from None


def resolved(part: str, target: str) -> str:
    """Returns the name of the part that `part` refers to as `target`."""
    return _key(posixpath.normpath(posixpath.join("/", posixpath.dirname(part), target.replace("\\", "/"))))


def _key(name: str) -> str:
    return unquote(name).replace("\\", "/").lstrip("/").lower()
