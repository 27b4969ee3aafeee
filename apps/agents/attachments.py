"""Checks the files that a caller attaches to an agent's run, for every entry point. No I/O."""

import binascii
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Strict
from apps.core.errors import Invalid
from apps.core.http.bodies import attachments_too_large
from apps.core.limits import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, MIB
from apps.egress.bodies import type_by_signature
from apps.ledger.storage import run_files
from apps.ledger.storage.run_files import PDF, UNKNOWN_TYPE, File

_NAMES = {"image/png": "PNG", "image/jpeg": "JPEG", "image/gif": "GIF", "image/webp": "WebP", PDF: "PDF"}
_OTHER_SPELLINGS = {"image/jpg": "image/jpeg", "image/pjpeg": "image/jpeg", "application/x-pdf": PDF}
_CHARSET = re.compile(r';\s*charset="?([\w-]{1,40})', re.ASCII | re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_UNUSABLE = ("image/", "audio/", "video/")
_EMPTY = "The file is empty. Check that it was saved, and attach it again."


class AttachmentSerializer(Strict):
    name = serializers.CharField(max_length=run_files.MAX_NAME, help_text="Such as invoice.pdf.")
    media_type = serializers.CharField(
        max_length=255, allow_blank=True, help_text="Such as image/png. If it is empty, the content decides."
    )
    content_base64 = serializers.CharField()

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        fields = super().get_fields()
        # Its validators would walk the text a character at a time, and decoding refuses what they do.
        fields["content_base64"].validators = []
        fields["content_base64"].error_messages = {**fields["content_base64"].error_messages, "blank": _EMPTY}
        return fields


class Attachments(serializers.ListField):
    """Gives a list of `File`."""

    def __init__(self) -> None:
        help_text = (
            f"Up to {MAX_ATTACHMENTS} pictures and documents, of {MAX_ATTACHED_BYTES // MIB} MiB in all."
        )
        super().__init__(child=AttachmentSerializer(), default=list, help_text=help_text)

    def to_internal_value(self, data: Any) -> list[File]:
        if isinstance(data, list):
            require_within_limits([0] * len(data))
        files = []
        for index, one in enumerate(super().to_internal_value(data)):
            try:
                files.append(checked(one["name"], one["media_type"], decoded(one["content_base64"])))
            except Invalid as error:
                raise serializers.ValidationError({index: error.problems}) from None
        require_within_limits([len(file.data) for file in files])
        return files


def decoded(text: str) -> bytes:
    """Takes base64 in either alphabet, with or without its padding and line breaks."""
    if text.startswith("data:"):
        raise Invalid({"content_base64": "Give only the base64, without the data: prefix up to its comma."})
    try:
        encoded = text.encode("ascii").translate(_FROM_URL_SAFE, b" \t\r\n")
        return binascii.a2b_base64(encoded + b"=" * (-len(encoded) % 4), strict_mode=True)
    except ValueError:
        raise Invalid({"content_base64": "This is not base64. Encode the file's bytes as base64."}) from None


def checked(name: str, media_type: str, data: bytes, *, is_guessed: bool = False) -> File:
    """Raises `Invalid` unless the file is what it claims, and is of a kind that an agent can be given.

    `is_guessed` means that the type comes from the file's name, as a browser's does, so the content decides.
    """
    if not data:
        raise Invalid({"content_base64": _EMPTY})
    claimed, real = run_files.plain_type(media_type), _type_by_content(data)
    # A PDF may have something else before its first line.
    real = real or (PDF if claimed == PDF and b"%PDF-" in data[:1024] else "")
    claimed = _OTHER_SPELLINGS.get(claimed, claimed)
    if not real and (signed := type_by_signature(data)).startswith(_UNUSABLE):
        # A phone's HEIC picture, for one, often has no type, or is named as a JPEG.
        claimed = signed
    elif not media_type or (is_guessed and (not claimed or _is_taken_for_a_video(claimed, data))):
        claimed = UNKNOWN_TYPE
    if not claimed:
        problem = "This is not a media type. Give one such as image/png, application/pdf or text/plain."
    elif real and real != claimed and not (is_guessed or claimed == UNKNOWN_TYPE):
        problem = f"The file is a {_NAMES[real]}, and not {claimed}. Give {real}."
    elif real:
        return File.of(name, real, data)
    elif claimed in _NAMES:
        problem = f"The file is not a {_NAMES[claimed]}, or is damaged. Save it again, or give its real type."
    elif claimed.startswith("image/") and claimed != "image/svg+xml":
        problem = f"Models do not take {claimed}. Save the picture as PNG, JPEG, GIF or WebP."
    elif claimed.startswith(("audio/", "video/")):
        problem = "An agent takes pictures and documents, and not sound or video. Attach a transcript."
    else:
        file, charset = File.of(name, claimed, data), _CHARSET.search(media_type)
        return replace(file, media_type=f"{claimed}; charset={charset[1].lower()}") if charset else file
    raise Invalid({"media_type": problem})


def require_within_limits(sizes: Sequence[int]) -> None:
    if len(sizes) > MAX_ATTACHMENTS:
        raise Invalid({"attachments": f"Attach at most {MAX_ATTACHMENTS} files to one message."})
    if sum(sizes) > MAX_ATTACHED_BYTES:
        raise attachments_too_large()


def words_for(text: str, files: Sequence[File]) -> str:
    """A run's input, where a chat lets someone send files without a word."""
    if text.strip() or not files:
        return text
    return "See the attached file." if len(files) == 1 else "See the attached files."


def _is_taken_for_a_video(claimed: str, data: bytes) -> bool:
    """Browsers give TypeScript's .ts the type of a video."""
    return claimed.startswith("video/") and b"\0" not in data[:1024]


def _type_by_content(data: bytes) -> str:
    return run_files.picture_type(data) or (
        PDF if data[:1024].lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"%PDF-") else ""
    )
