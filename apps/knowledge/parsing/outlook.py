"""Outlook's messages (MSG)."""

from collections.abc import Callable, Iterator
from email.utils import format_datetime

from compressed_rtf import decompress
from oxmsg import Message
from oxmsg.domain import constants
from oxmsg.recipient import Recipient

from apps.knowledge.parsing import embedded, mail, markup, rtf
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, paragraphs_of
from apps.knowledge.parsing.formats import text_in

_TO, _CC = 1, 2


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    message = Message.load(data)
    if message.message_class.lower() == "ipm.note.smime":
        raise Unreadable(mail.ENCRYPTED)
    yield from mail.heading(
        {
            "Subject": _text(lambda: message.subject),
            "From": mail.decoded_header(_text(lambda: message.sender)),
            "To": _recipients(message, _TO),
            "Cc": _recipients(message, _CC),
            "Date": format_datetime(message.sent_date) if message.sent_date else "",
        }
    )
    yield from _body(message, findings)
    for one in message.attachments:
        value_of, kind = one.properties.str_prop_value, one.mime_type or ""
        name = one.file_name or value_of(constants.PID_DISPLAY_NAME) or kind
        if one.file_bytes is None:
            findings.warnings.append(
                f"The attached Outlook item or link {name[:100]!r} is left out. Save it, and upload it too."
            )
        elif not (kind.startswith("image/") and value_of(constants.PID_ATTACH_CONTENT_ID)):
            yield from embedded.attachment(one.file_bytes, name, kind, findings)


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
