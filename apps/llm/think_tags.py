"""Separates the reasoning that some models write between <think> tags from their answer."""

import re

OPENING, CLOSING = "<think>", "</think>"
# In the middle of a line, the tag is being talked about.
_ONLY_CLOSING = re.compile(r"^</think>|</think>$", re.MULTILINE)


class ThinkTags:
    """Splits streamed text into reasoning and answer.

    Only tags at the text's start count: later tags are part of the answer.
    """

    def __init__(self) -> None:
        self._held = ""
        self._is_inside = self._has_thought = self._is_answering = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer that this piece adds. What could be half a tag is held back."""
        if self._is_answering:
            return "", piece
        reasoning, text, self._held = "", self._held + piece, ""
        while True:
            if self._is_inside:
                thought, closing, text = text.partition(CLOSING)
                if not closing:
                    cut = thought.rfind("<")
                    cut = cut if cut >= 0 and CLOSING.startswith(thought[cut:]) else len(thought)
                    self._held = thought[cut:]
                    return reasoning + thought[:cut], ""
                reasoning, self._is_inside = reasoning + thought, False
            start = text.lstrip()
            if start.startswith(OPENING):
                text, self._is_inside, self._has_thought = start.removeprefix(OPENING), True, True
            elif OPENING.startswith(start):
                self._held = text
                return reasoning, ""
            else:
                self._is_answering = True
                return reasoning, start if self._has_thought else text

    def finish(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._is_inside else ("", held.lstrip() if self._has_thought else held)


def split(text: str) -> tuple[str, str]:
    """The reasoning and the answer in a whole text."""
    tags = ThinkTags()
    (reasoning, answer), (more_reasoning, more) = tags.feed(text), tags.finish()
    return reasoning + more_reasoning, answer + more


def split_unopened(text: str) -> tuple[str, str]:
    """Like `split`, for a server whose template puts the opening tag in the prompt.

    A closing tag inside a code fence does not count.
    """
    match = _ONLY_CLOSING.search(text)
    before = text[: match.start()] if match else ""
    if match is None or OPENING in before or before.count("```") % 2:
        return "", text
    return before, text[match.end() :].lstrip()
