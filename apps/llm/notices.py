"""The text that stands in an answer for the tool calls that the gates took out."""

from typing import Any

from apps.llm.response_fields import objects_of, text_of

#: A notice starts with this. The provider's reasoning in such an answer no longer fits it.
MARK = "[SOIT] The call to "


def is_in(content: Any) -> bool:
    """Takes the content of an assistant's message, in any protocol."""
    return any(
        MARK in text
        for text in (text_of(content), *(text_of(one.get("text")) for one in objects_of(content)))
    )
