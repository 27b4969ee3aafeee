"""Measures a chat request, for its estimated cost and for the most that it can cost."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from django.utils.functional import cached_property

from apps.core.data.json_writer import compact
from apps.core.data.parts import Part, Parts
from apps.core.errors import join_place
from apps.core.http.precedence import giving_way
from apps.llm.attachments import Attachment, attachments_in
from apps.llm.pricing import BYTES_PER_TOKEN

#: An attachment's size in bytes says little about its tokens. The most for an image is its provider's.
USUAL_IMAGE_TOKENS, USUAL_FILE_TOKENS, MOST_FILE_TOKENS = 1_500, 20_000, 200_000
#: Text in a request's JSON that signals a more expensive kind of token, with that `Usage` field.
_COSTLIER_TOKENS = {
    b'"ttl":"1h"': "hour_cache_write_tokens",
    b'"ttl":"12h"': "half_day_cache_write_tokens",
    b'"input_audio"': "audio_input_tokens",
    b'"audio":{': "audio_output_tokens",
}


class Prompt:
    """What is learned about a part goes into its notes, so each part of a conversation is read once."""

    def __init__(self, request: dict[str, Any], parts: Parts | None = None, *, is_own: bool = False) -> None:
        """`is_own` means that SOIT made the request, and no client."""
        self._request, self._given, self._is_own = request, parts, is_own

    @cached_property
    def parts(self) -> Parts:
        return Parts(self._request, b"") if self._given is None else self._given

    @cached_property
    def attachments(self) -> list[Attachment]:
        return self._attachments_from(0)

    @cached_property
    def text_bytes(self) -> int:
        return self.parts.size - sum(one.inline_bytes for one in self.attachments)

    @cached_property
    def usual_tokens(self) -> int:
        usual = sum(USUAL_IMAGE_TOKENS if one.is_image else USUAL_FILE_TOKENS for one in self.attachments)
        return -(-self.text_bytes // BYTES_PER_TOKEN) + usual

    def most_tokens(self, *, per_image: int, context: int, counted_parts: int = 0, counted: int = 0) -> int:
        """An upper bound: a token for each byte of text or inline PDF, and a fixed maximum for the rest.

        The first `counted_parts` are left out, and `counted` tokens stand for them.
        """
        new = self._attachments_from(counted_parts) if counted_parts else self.attachments
        # What is behind a link may have changed, and a deferred tool counts only once it has been loaded.
        attachments = [*(one for one in self.attachments if one.urls), *(one for one in new if not one.urls)]
        known_bytes = sum(len(part.data) for part in self.parts[:counted_parts] if not _defers_tools(part))
        text = counted + self.parts.size - known_bytes - sum(one.inline_bytes for one in new)
        others = sum(self._most_for(one, per_image) for one in attachments)
        # Attachments are bounded so loosely that a few would count for more than the context holds.
        return max(text, min(text + others, context))

    def _most_for(self, attachment: Attachment, per_image: int) -> int:
        if attachment.is_image:
            return per_image
        if self._is_own and attachment.pages:
            # A provider gives its model a picture of each page, and the text, which the request has too.
            return int(attachment.pages) * per_image
        return MOST_FILE_TOKENS if attachment.urls else attachment.inline_bytes

    @cached_property
    def costlier_tokens(self) -> set[str]:
        """The `Usage` fields of the more expensive kinds of token that the request may be charged for."""
        for part in self.parts:
            if "costlier" not in part.notes:
                part.notes["costlier"] = _signs_in(part.data + compact(part.changes))
        return {*_signs_in(self.parts.envelope_data)}.union(*(part.notes["costlier"] for part in self.parts))

    def measure(self) -> None:
        """Fills the cached sizes now, while the caller may be off the event loop."""
        _ = self.usual_tokens

    def _attachments_from(self, start: int) -> list[Attachment]:
        found = list(attachments_in(self.parts.envelope))
        for part in self.parts[start:]:
            if part.path[0] not in ("tools", "instructions") and part.notes.get("has_attachments", True):
                own = list(attachments_in(part.value, reduce(join_place, part.path, "")))
                part.notes["has_attachments"] = bool(own)
                found += own
        return found


def _defers_tools(part: Part) -> bool:
    if "defers_tools" not in part.notes:
        part.notes["defers_tools"] = b'"defer_loading":true' in part.data
    return bool(part.notes["defers_tools"])


def _signs_in(data: bytes) -> Sequence[str]:
    return tuple(field for sign, field in giving_way(_COSTLIER_TOKENS.items()) if sign in data)
