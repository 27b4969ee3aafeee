"""Outlook's messages (MSG)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from email.utils import format_datetime
from io import BytesIO

from compressed_rtf import decompress
from olefile import OleFileIO
from oxmsg import Message
from oxmsg.attachment import Attachment
from oxmsg.domain import constants
from oxmsg.recipient import Recipient
from oxmsg.storage import Storage

from apps.knowledge.parsing import embedded, mail, markup, rtf
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, paragraphs_of
from apps.knowledge.parsing.formats import text_in

_TO, _CC = 1, 2
_PROPERTIES, _ATTACHED_MESSAGE = "__properties_version1.0", "__substg1.0_3701000D"


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    return _message(Storage.from_ole(OleFileIO(BytesIO(data))), findings, level=0)


def _message(storage: Storage, findings: Findings, level: float) -> Iterator[Block]:
    message = Message(storage)
    if message.message_class.lower() == "ipm.note.smime":
        if not level:
            raise Unreadable(mail.ENCRYPTED)
        findings.warnings.append(f"A mail inside it is left out. {mail.ENCRYPTED}")
        return
    yield from mail.heading(
        {
            "Subject": _text(lambda: message.subject),
            "From": mail.decoded_header(_text(lambda: message.sender)),
            "To": _recipients(message, _TO),
            "Cc": _recipients(message, _CC),
            "Date": format_datetime(message.sent_date) if message.sent_date else "",
        },
        level,
    )
    yield from _body(message, findings)
    for one, folder in zip(message.attachments, storage.iter_attachment_storages(), strict=True):
        value_of, kind = one.properties.str_prop_value, one.mime_type or ""
        name = _file_name(one) or kind
        if inner := _attached_message(folder):
            yield from _message(inner, findings, level=0.5)
        elif one.file_bytes is None:
            findings.warnings.append(
                f"The attached object or link {name[:100]!r} is left out. Save it, and upload it too."
            )
        elif not (kind.startswith("image/") and value_of(constants.PID_ATTACH_CONTENT_ID)):
            yield from embedded.attachment(one.file_bytes, name, kind, findings)


def _file_name(file: Attachment) -> str:
    return _text(lambda: file.file_name or file.properties.str_prop_value(constants.PID_DISPLAY_NAME))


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
    name, address = _text(lambda: recipient.name), recipient.email_address
    return address if name in ("", address) else f"{name} <{address}>"


def _text(value: Callable[[], str | None]) -> str:
    """Returns a property's text. An old message may be in another code page than the one that it names."""
    try:
        return value() or ""
    except UnicodeDecodeError as error:
        return text_in(bytes(error.object), "", Findings())


def _body(message: Message, findings: Findings) -> Iterator[Block]:
    """Returns the body, of which a message holds up to three forms."""
    properties = message.properties
    if html := properties.binary_prop_value(constants.PID_HTML):
        return markup.read(text_in(html, properties.body_encoding, findings))
    text = _text(lambda: message.body)
    if not text.strip("\x00 \r\n") and (packed := properties.binary_prop_value(constants.PID_RTF_COMPRESSED)):
        return rtf.read(decompress(packed), findings)
    return paragraphs_of(text)
