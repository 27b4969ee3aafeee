"""Reads a message and its files from a chat's composer."""

from collections.abc import Sequence

from django.core.files.uploadedfile import UploadedFile

from apps.agents import attachments
from apps.core.errors import Invalid
from apps.ledger.storage.run_files import File

FIELD = "attachments"

Uploads = Sequence["UploadedFile[bytes]"]


def message_with(text: str, uploads: Uploads) -> tuple[str, list[File]]:
    """Returns the run's input, which is "" if there is nothing to send, and its attachments."""
    attachments.require_within_limits([upload.size or 0 for upload in uploads])
    files = list(map(_checked, uploads))
    return attachments.words_for(text.replace("\r\n", "\n").strip(), files), files


def _checked(upload: "UploadedFile[bytes]") -> File:
    # The form's transaction may be made again.
    upload.seek(0)
    try:
        return attachments.checked(
            upload.name or "", upload.content_type or "", upload.read(), is_guessed=True
        )
    except Invalid as error:
        problem = " ".join(error.problems.values())
        raise Invalid({"": f"Nothing was sent, because of {upload.name}. {problem}"}) from None
