"""Recognises formats by their content: those that are read, and those that are refused by name."""

import re
from email.parser import BytesHeaderParser
from io import BytesIO

from apps.knowledge.parsing.blocks import Unreadable, damaged, protected
from apps.knowledge.parsing.package import Package

#: What may come before a mail's headers: a byte order mark, blank lines, or Apple Mail's count of bytes.
MAIL_PREFIX = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*+(?:\d+ *\r?\n)?")

_HEAD_BYTES = 65536
_XML = rb"(?:<\?[^>]*>\s*|<!--.*?-->\s*|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>\s*)*+<(?:\w+:)?"
_AS_PDF, _UNPACK = "Save it as a PDF.", "Unpack it, and upload the documents in it."
#: How each file begins, what it is, and what to do with it.
_REFUSED = [
    (
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*|RIFF....WEBP|BM....\x00{4}|8BPS\x00"
        rb"|....ftyp(?:hei|mif1|avif)",
        "a picture",
        "Save a scan as a PDF.",
    ),
    (
        rb"RIFF....(?:WAVE|AVI )|\x00...ftyp|ID3[\x02-\x04]|OggS\x00|fLaC[\x00\x80]|\x1aE\xdf\xa3",
        "a sound or a video",
        "Upload its transcript.",
    ),
    (
        rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd|.{257}ustar {0,2}\x00",
        "an archive",
        _UNPACK,
    ),
    (rb"\x04?%!(?:PS|\r|\n)|\xc5\xd0\xd3\xc6|\x1b%-12345X", "PostScript or a print job", _AS_PDF),
    (rb"AT&TFORM", "a DjVu scan", _AS_PDF),
    (rb"\xffWPC", "a WordPerfect document", "Save it as DOCX."),
    (rb".{60}BOOKMOBI", "a Kindle book", "Save it as EPUB."),
    (rb"!BDN", "an Outlook data file (PST)", "Save its messages as MSG or EML."),
    (rb"x\x9f>\x22", "Outlook's winmail.dat", "Open the mail in Outlook, and save it as MSG."),
    (rb"SQLite format 3\x00|PAR1\x15", "a database", "Export its tables as CSV."),
    (rb"ID;P.*\nC;[XY]\d|TABLE\r?\n0,1\r?\n", "a SYLK or DIF spreadsheet", "Save it as XLSX."),
    (rb"-----BEGIN PGP MESSAGE", "a message encrypted with PGP", "Decrypt it first."),
    (rb"begin(?:-base64)? [0-7]{3} \S|\(This file must be converted with BinHex", "an encoded file", _UNPACK),
    (rb"BEGIN:VCARD.*ENCODING=QUOTED-PRINTABLE", "an old vCard", "Export the contacts as CSV."),
    (_XML + rb"wordDocument\s", "Word 2003 XML", "Save it as DOCX."),
    (_XML + rb"Workbook\s[^>]*urn:schemas-microsoft-com:office", "Excel 2003 XML", "Save it as XLSX."),
    (_XML + rb"package\s[^>]*/2006/xmlPackage", "Word or PowerPoint XML", "Save it as DOCX or PPTX."),
    (_XML + rb"FictionBook\s", "a FictionBook", "Save it as EPUB."),
    (_XML + rb"en-export[\s>]", "an Evernote export", "Export the notes as HTML."),
]
_OLE_STREAMS = {
    "__properties_version1.0": "msg",
    "WordDocument": "doc",
    "PowerPoint Document": "ppt",
    "Workbook": "xls",
    "Book": "xls",
}
_OPENDOCUMENT = {b"text": "odt", b"spreadsheet": "ods", b"presentation": "odp"}
_OFFICE_ROOTS = {b"document": "docx", b"workbook": "xlsx", b"presentation": "pptx"}
_OFFICE_FOLDERS = {"word": "docx", "xl": "xlsx", "ppt": "pptx"}
#: A note may begin with From and Subject, but only a program writes these.
_MAIL_HEADERS = ("MIME-Version", "Message-ID", "Content-Transfer-Encoding", "Return-Path", "X-Mailer")


def format_of(data: bytes, named: str) -> str:
    """Returns the format that a file's content shows, or "" for what may be text.

    `named` is the format that its name suggests. Raises `Unreadable` for a format that is not read.
    """
    head = data[:_HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    if head.startswith(b"%PDF-") or (named == "pdf" and b"%PDF-" in data[:1024]):
        return "pdf"
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zipped_format(Package(data))
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        return _compound_format(data)
    if re.match(rb"(?s)\x09[\x00\x02\x04\x08][\x04\x06\x08\x10]\x00..[\x05\x10]\x00", data):
        # Some exporters still write a workbook with no container.
        return "xls"
    if head.startswith(b"{\\rt"):
        return "rtf"
    for beginning, what, cure in _REFUSED:
        if re.match(beginning, head, re.DOTALL):
            raise _unsupported(what, cure)
    # A page may begin with its logo.
    if named not in ("html", "markdown") and re.match(_XML + rb"(?:svg|mxfile)[\s>]", head, re.DOTALL):
        raise _unsupported("a drawing", _AS_PDF)
    if re.match(_XML + rb"document\s[^>]*:opendocument:xmlns:office:", head, re.DOTALL):
        return _opendocument_format(head)
    has_cells = b'"cell_type"' in head
    if has_cells and (named == "ipynb" or (head.startswith(b"{") and re.search(rb'"nbformat"\s*:', data))):
        return "ipynb"
    return "eml" if _is_mail(head, named) else ""


def _unsupported(what: str, cure: str) -> Unreadable:
    return Unreadable(f"This is {what}, which is not supported. {cure}")


def _is_mail(head: bytes, named: str) -> bool:
    headers = BytesHeaderParser().parsebytes(MAIL_PREFIX.sub(b"", head, count=1))
    if any(name in headers for name in _MAIL_HEADERS) or headers.get_content_maintype() == "multipart":
        return True
    is_encoded = any(re.search(r"=\?[\w-]+\?[BbQq]\?", str(value)) for value in headers.values())
    return (named == "eml" or is_encoded) and any(name in headers for name in ("From", "To", "Subject"))


def _zipped_format(package: Package) -> str:
    if main := package.main_part():
        if main.endswith(".bin"):
            return "xlsb"
        root = re.search(rb"<(?:\w+:)?(\w+)", package.read(main, 4096))
        if kind := _OFFICE_FOLDERS.get(main.partition("/")[0]) or (root and _OFFICE_ROOTS.get(root[1])):
            return kind
        raise _unsupported("a Visio drawing, or another kind of Office file", _AS_PDF)
    if "meta-inf/container.xml" in package.parts:
        return "epub"
    if {"content.xml", "encrypted-package"} & package.parts.keys():
        listings = (part for part in ("mimetype", "meta-inf/manifest.xml") if part in package.parts)
        return _opendocument_format(b" ".join(package.read(part, _HEAD_BYTES) for part in listings))
    if any(part.endswith(".iwa") or part in ("index.zip", "index.apxl") for part in package.parts):
        raise _unsupported("a Pages, Numbers or Keynote file", "Export it as DOCX, XLSX or PPTX.")
    if any(part.endswith(".fdseq") for part in package.parts):
        raise _unsupported("an XPS document", _AS_PDF)
    if "[content_types].xml" in package.parts:
        raise damaged("document")
    raise _unsupported("a ZIP archive", _UNPACK)


def _opendocument_format(listing: bytes) -> str:
    found = re.search(rb"application/vnd\.oasis\.opendocument\.([a-z]+)", listing)
    if not found or found[1] not in _OPENDOCUMENT:
        raise _unsupported("a drawing, or another kind of OpenDocument file", _AS_PDF)
    return _OPENDOCUMENT[found[1]]


def _compound_format(data: bytes) -> str:
    from olefile import MAXREGSECT, OleFileIO

    try:
        container = OleFileIO(BytesIO(data))
    except (OSError, ValueError):
        raise damaged("document") from None
    if container.exists("EncryptedPackage"):
        raise protected("document")
    kind = next((kind for stream, kind in _OLE_STREAMS.items() if container.exists(stream)), "")
    # Only xlrd notices a stream that goes on past the file's end.
    if kind != "xls" and any(container.nb_sect <= sector <= MAXREGSECT for sector in container.fat):
        raise damaged("document")
    if kind:
        return kind
    raise _unsupported("an old Office file other than DOC, XLS, PPT or MSG", _AS_PDF)
