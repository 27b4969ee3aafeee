"""Mail, mailboxes and web archives (MHTML), through the standard library's `email`."""

import base64
import binascii
import quopri
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email import errors, message_from_bytes
from email.header import decode_header
from email.message import Message
from typing import cast

from apps.knowledge.parsing import embedded, markup
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged, paragraphs_of
from apps.knowledge.parsing.formats import text_in
from apps.knowledge.parsing.signatures import MAIL_PREFIX

ENCRYPTED = "The mail is encrypted, or sealed with S/MIME. Open it, save it as a PDF, and upload that."

_SHOWN_HEADERS = ("From", "To", "Cc", "Date")
_BODIES = ("text/plain", "text/html")
_ENCODING = "Content-Transfer-Encoding"
_LONGEST_HEADER = 20_000
_NEXT_IN_MAILBOX = re.compile(rb"(?m)^From \S+ .{0,40}\d\d:\d\d.{0,20}\n(?=[\w-]+:)")
_ENCODED_WORD = r"=\?[\w*.:-]+\?[BbQq]\?[^?]*\?="
_ENCODED_WORDS = re.compile(rf"{_ENCODED_WORD}(?: ?{_ENCODED_WORD})*")
_UUENCODED = re.compile(r"(?m)^begin [0-7]{3} (.+)\n((?:[ -`]*+\n)*+)end$")
_CUT_SHORT = (errors.CloseBoundaryNotFoundDefect, errors.InvalidBase64LengthDefect)


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    data = MAIL_PREFIX.sub(b"", data, count=1)
    mails = list(filter(None, _NEXT_IN_MAILBOX.split(data) if data.startswith(b"From ") else [data]))
    for one in mails:
        message = message_from_bytes(one)
        yield from _one_of_several(message, findings, 0) if len(mails) > 1 else _message(message, findings)
        if any(isinstance(defect, _CUT_SHORT) for part in message.walk() for defect in part.defects):
            findings.warnings.append("The mail was cut short, so its end may be missing. Save it again.")


def heading(headers: Mapping[str, str], level: float = 0) -> Iterator[Block]:
    """Yields a mail's subject as a heading, and then who wrote to whom, and when."""
    yield Block(headers.get("Subject") or "(no subject)", level=level)
    yield Block("\n".join(f"{name}: {headers[name]}" for name in _SHOWN_HEADERS if headers.get(name)))


def _one_of_several(message: Message, findings: Findings, level: float) -> list[Block]:
    """Returns a mail in a mailbox, or in another mail. If it cannot be read, the others still are."""
    try:
        return list(_message(message, findings, level))
    except Unreadable as error:
        subject = decoded_header(str(message.get("Subject", "")))
        findings.warnings.append(f"The mail {subject[:100]!r} inside it is left out. {error}")
        return []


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
    return _ENCODED_WORDS.sub(_decoded_words, " ".join(value[:_LONGEST_HEADER].split()))


def _decoded_words(words: re.Match[str]) -> str:
    try:
        return "".join(_decoded_word(data, charset or "") for data, charset in decode_header(words[0]))
    except (errors.HeaderParseError, Unreadable):
        return words[0]


def _decoded_word(data: bytes, charset: str) -> str:
    # A few bytes are too few to overrule the encoding that they name, unless they do not fit it.
    with suppress(LookupError, ValueError):
        if not re.search("[\x80-\x9f]", text := data.decode(charset)):
            return text
    return text_in(data, charset.partition("*")[0].removesuffix("-i"), Findings())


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
    if kind in _BODIES and not (name or is_attached):
        text = text_in(data, part.get_content_charset(""), findings)
        yield from markup.read(text) if kind == "text/html" else _plain_text(text, part, findings)
    elif not (is_in_the_text or kind.endswith(("-signature", "/applefile"))):
        content_type = f"{kind}; charset={part.get_content_charset('')}"
        yield from embedded.attachment(data, name or kind, content_type, findings)


def _plain_text(text: str, part: Message, findings: Findings) -> Iterator[Block]:
    if text.lstrip().startswith("-----BEGIN PGP MESSAGE"):
        raise Unreadable(ENCRYPTED)
    # Old programs put their attachments into the text.
    files, text = _UUENCODED.findall(text), _UUENCODED.sub("", text)
    if str(part.get_param("format")).lower() == "flowed":
        # A line that ends with a space goes on in the next, and may have been broken inside a word.
        joint = "" if str(part.get_param("delsp")).lower() == "yes" else " "
        text = re.sub(r"(?m)(?<!^--) \n(?:>+ ?| )?(?=.)", joint, text)
    yield from paragraphs_of(text)
    for name, lines in files:
        try:
            data = b"".join(map(binascii.a2b_uu, filter(None, lines.splitlines())))
        except binascii.Error:
            findings.warnings.append(f"The file {name[:100]!r} inside it is left out. {damaged('file')}")
        else:
            yield from embedded.attachment(data, name, "", findings)


def _container(part: Message, inner: list[Message], findings: Findings) -> Iterator[Block]:
    kind = part.get_content_type()
    if kind == "multipart/alternative":
        # Each says the same, and the last is the richest. The forms for a calendar or a watch say less.
        ranked = sorted(inner, key=lambda one: one.is_multipart() or one.get_content_type() in _BODIES)
        forms = (list(_part(one, findings)) for one in reversed(ranked))
        yield from next((form for form in forms if any(block.text.strip() for block in form)), [])
        return
    for number, one in enumerate(inner):
        # The rest of a web page is its styles, scripts, pictures and fonts.
        is_content = not number or one.get_content_type() == "text/html" or one.is_multipart()
        if kind.startswith("message/"):
            yield from _one_of_several(_forwarded(one, part[_ENCODING]), findings, 0.5)
        elif kind != "multipart/related" or is_content or one.get_filename():
            yield from _part(one, findings)


def _forwarded(message: Message, encoding: str | None) -> Message:
    # The standard forbids these encodings for a whole mail, so `email` does not undo them.
    if encoding == "base64":
        return message_from_bytes(base64.b64decode(f"{message.get_payload()}=="))
    if encoding == "quoted-printable":
        as_written = message.as_bytes(policy=message.policy.clone(max_line_length=0))
        return message_from_bytes(quopri.decodestring(as_written))
    return message
