"""Mail, mailboxes and web archives (MHTML), through the standard library's `email`."""

import base64
import re
from collections.abc import Iterator, Mapping
from email import errors, message_from_bytes, policy
from email.message import Message
from typing import cast

from apps.knowledge.parsing import embedded, markup
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged, paragraphs_of
from apps.knowledge.parsing.formats import text_in
from apps.knowledge.parsing.signatures import MAIL_PREFIX

ENCRYPTED = "The mail is encrypted, or sealed with S/MIME. Open it, save it as a PDF, and upload that."

_SHOWN_HEADERS = ("From", "To", "Cc", "Date")
_ENCODING = "Content-Transfer-Encoding"
_LONGEST_HEADER = 20_000
_NEXT_IN_MAILBOX = re.compile(rb"(?m)^From \S+ .{0,40}\d\d:\d\d.{0,20}\n(?=[\w-]+:)")
_CUT_SHORT = (errors.CloseBoundaryNotFoundDefect, errors.InvalidBase64LengthDefect)


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    data = MAIL_PREFIX.sub(b"", data, count=1)
    for one in filter(None, _NEXT_IN_MAILBOX.split(data) if data.startswith(b"From ") else [data]):
        message = message_from_bytes(one)
        yield from _message(message, findings)
        if any(isinstance(defect, _CUT_SHORT) for part in message.walk() for defect in part.defects):
            findings.warnings.append("The mail was cut short, so its end may be missing. Save it again.")


def heading(headers: Mapping[str, str], level: float = 0) -> Iterator[Block]:
    """Yields a mail's subject as a heading, and then who wrote to whom, and when."""
    yield Block(headers.get("Subject") or "(no subject)", level=level)
    yield Block("\n".join(f"{name}: {headers[name]}" for name in _SHOWN_HEADERS if headers.get(name)))


def _message(message: Message, findings: Findings, level: float = 0) -> Iterator[Block]:
    wanted = ("Subject", *_SHOWN_HEADERS)
    headers = {
        name.title(): decoded_header(value, message.get_content_charset(""))
        for name, value in message.raw_items()
        if name.title() in wanted
    }
    # A browser fills in these headers too, when it saves a page.
    if headers and not re.match("<?Saved by ", headers.get("From", "")):
        yield from heading(headers, level)
    yield from _part(message, findings)


def decoded_header(value: str, charset: str = "") -> str:
    """Decodes a header's raw bytes and its encoded words. As a subject, no odd address can be rejected."""
    if not value.isascii() or "\x1b" in value:
        value = text_in(value.encode("utf-8", "surrogateescape"), charset, Findings())
    # The time that this takes grows with the square of a header's length.
    return str(policy.default.header_factory("Subject", " ".join(value[:_LONGEST_HEADER].split())))


def _part(part: Message, findings: Findings) -> Iterator[Block]:
    kind = part.get_content_type()
    # `email` leaves a part encoded if even a space follows the name of its encoding.
    if encoding := re.search(r"[\w-]+", str(part.get(_ENCODING, ""))):
        part.replace_header(_ENCODING, encoding[0].lower())
    if kind == "multipart/encrypted" or kind.endswith("pkcs7-mime"):
        raise Unreadable(ENCRYPTED)
    if part.is_multipart():
        yield from _container(part, cast("list[Message]", part.get_payload()), findings)
        return
    if kind.startswith("multipart/"):
        raise damaged("mail")
    data, name = cast("bytes", part.get_payload(decode=True)), decoded_header(part.get_filename(""))
    is_attached = part.get_content_disposition() == "attachment"
    is_in_the_text = kind.startswith("image/") and (not is_attached or "Content-ID" in part)
    if kind in ("text/plain", "text/html") and not (name or is_attached):
        text = text_in(data, part.get_content_charset(""), findings)
        yield from markup.read(text) if kind == "text/html" else paragraphs_of(text)
    elif not (is_in_the_text or kind.endswith(("-signature", "/applefile"))):
        content_type = f"{kind}; charset={part.get_content_charset('')}"
        yield from embedded.attachment(data, name or kind, content_type, findings)


def _container(part: Message, inner: list[Message], findings: Findings) -> Iterator[Block]:
    kind = part.get_content_type()
    if kind == "multipart/alternative":
        # Each says the same, and the last is the richest. An invitation's calendar only repeats its text.
        ranked = sorted(inner, key=lambda one: one.get_content_type() != "text/calendar")
        forms = (list(_part(one, findings)) for one in reversed(ranked))
        yield from next((form for form in forms if any(block.text.strip() for block in form)), [])
        return
    for number, one in enumerate(inner):
        # The rest of a web page is its styles, scripts, pictures and fonts.
        is_content = not number or one.get_content_type() == "text/html" or one.is_multipart()
        if kind.startswith("message/") and part[_ENCODING] == "base64":
            # The standard forbids this encoding here, so `email` does not undo it.
            decoded = message_from_bytes(base64.b64decode(f"{one.get_payload()}=="))
            yield from _message(decoded, findings, level=0.5)
        elif kind.startswith("message/"):
            yield from _message(one, findings, level=0.5)
        elif kind != "multipart/related" or is_content or one.get_filename():
            yield from _part(one, findings)
