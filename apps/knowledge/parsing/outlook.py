"""Outlook's messages (MSG)."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from email.utils import format_datetime
from io import BytesIO

from compressed_rtf import decompress
from olefile import OleFileIO
from oxmsg import Message
from oxmsg.domain import constants
from oxmsg.recipient import Recipient
from oxmsg.storage import Storage, Stream

from apps.knowledge.parsing import embedded, mail, markup, rtf
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, paragraphs_of
from apps.knowledge.parsing.formats import text_in

_TO, _CC = 1, 2
_WINDOWS_CODE_PAGES = (874, 932, 936, 949, 950, *range(1250, 1259))
_PROPERTIES, _ATTACHED_MESSAGE = "__properties_version1.0", "__substg1.0_3701000D"


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    return _message(Storage.from_ole(OleFileIO(BytesIO(data))), findings, level=0)


def _message(storage: Storage, findings: Findings, level: float) -> Iterator[Block]:
    storage = _in_unicode(storage, Message(storage), findings)
    message = Message(storage)
    if message.message_class.lower() == "ipm.note.smime":
        if not level:
            raise Unreadable(mail.ENCRYPTED)
        findings.warnings.append(f"A mail inside it is left out. {mail.ENCRYPTED}")
        return
    yield from mail.heading(
        {
            "Subject": message.subject,
            "From": mail.decoded_header(message.sender or ""),
            "To": _recipients(message, _TO),
            "Cc": _recipients(message, _CC),
            "Date": format_datetime(message.sent_date) if message.sent_date else "",
        },
        level,
    )
    yield from _body(message, findings)
    for one, folder in zip(message.attachments, storage.iter_attachment_storages(), strict=True):
        value_of, kind = one.properties.str_prop_value, one.mime_type or ""
        name = one.file_name or value_of(constants.PID_DISPLAY_NAME) or kind
        if inner := _attached_message(folder):
            yield from _message(inner, findings, level=0.5)
        elif one.file_bytes is None:
            findings.warnings.append(
                f"The attached object or link {name[:100]!r} is left out. Save it, and upload it too."
            )
        elif not (kind.startswith("image/") and value_of(constants.PID_ATTACH_CONTENT_ID)):
            yield from embedded.attachment(one.file_bytes, name, kind, findings)


def _in_unicode(storage: Storage, message: Message, findings: Findings) -> Storage:
    """Returns a message with its 8-bit texts as Unicode. oxmsg reads many of them in the wrong code page."""
    listing, streams = storage.properties_stream_bytes, []
    for stream in storage.streams:
        if found := re.fullmatch("(__substg1.0_([0-9A-F]{4}))001E", stream.name):
            key = int(found[2], 16)
            text = _decoded(stream.bytes_.rstrip(b"\0"), key, message, findings)
            streams.append(Stream(f"{found[1]}001F", text.encode("utf-16-le", "replace")))
            # A property is listed by its type and its id.
            listing = listing.replace(struct.pack("<HH", 0x1E, key), struct.pack("<HH", 0x1F, key))
        elif stream.name != _PROPERTIES:
            streams.append(stream)
    inner = (
        _in_unicode(one, message, findings) if one.name.startswith(("__recip", "__attach")) else one
        for one in storage.storages
    )
    return Storage(storage.path, (Stream(_PROPERTIES, listing), *streams), tuple(inner))


def _decoded(data: bytes, key: int, message: Message, findings: Findings) -> str:
    """An old message names up to two code pages, and may be in neither."""
    properties = message.properties
    pages = map(properties.int_prop_value, (constants.PID_MESSAGE_CODEPAGE, constants.PID_INTERNET_CODEPAGE))
    encodings = [f"cp{page}" for page in pages if page in _WINDOWS_CODE_PAGES]
    for encoding in [properties.body_encoding, *encodings] if key == constants.PID_BODY else encodings:
        with suppress(LookupError, UnicodeDecodeError):
            return data.decode(encoding)
    with suppress(Unreadable):
        return text_in(data, "", findings)
    return data.decode("cp1252", "replace")


def _attached_message(attachment: Storage) -> Storage | None:
    for inner in attachment.storages:
        if inner.name == _ATTACHED_MESSAGE and any(one.name == _PROPERTIES for one in inner.streams):
            # Its properties have a header that is 8 bytes shorter than that of a message in its own file.
            streams = (
                replace(one, bytes_=one.bytes_[:24] + bytes(8) + one.bytes_[24:])
                if one.name == _PROPERTIES
                else one
                for one in inner.streams
            )
            return replace(inner, streams=tuple(streams))
    return None


def _recipients(message: Message, kind: int) -> str:
    return ", ".join(
        _address(one)
        for one in message.recipients
        if one.properties.int_prop_value(constants.PID_RECIPIENT_TYPE) == kind
    )


def _address(recipient: Recipient) -> str:
    name, address = recipient.name, recipient.email_address
    return address if name in ("", address) else f"{name} <{address}>"


def _body(message: Message, findings: Findings) -> Iterator[Block]:
    """Returns the body, of which a message holds up to three forms."""
    properties = message.properties
    if html := properties.binary_prop_value(constants.PID_HTML):
        return markup.read(text_in(html, properties.body_encoding, findings))
    text = message.body or ""
    if not text.strip("\x00 \r\n") and (packed := properties.binary_prop_value(constants.PID_RTF_COMPRESSED)):
        return rtf.read(decompress(packed), findings)
    return paragraphs_of(text)
