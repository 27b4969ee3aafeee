from typing import Any

from apps.policy.screening import Screen, Screened


class StreamRedactor:
    """Lets streamed text through, holding back what could start a finding."""

    def __init__(self, screen: Screen | None) -> None:
        self._screen = None if screen is None or screen.only_observes else screen
        self._buffered = self._unscreened = ""
        #: The findings that blocked the text, if any. Nothing more gets through after that.
        self.blocking: list[dict[str, Any]] = []

    def feed(self, text: str) -> str:
        safe, self._buffered = self._buffered + text, ""
        if "\ud800" <= safe[-1:] <= "\udbff":
            safe, self._buffered = safe[:-1], safe[-1]
        if self._screen is None:
            return safe
        screened, self._unscreened = self._screen.split(self._unscreened + safe)
        return self._unless_blocked(screened)

    def rest(self) -> str:
        """Returns the text that was still buffered. Call it when the stream has ended."""
        text = self._unscreened + self._buffered
        self._buffered = self._unscreened = ""
        return text if self._screen is None else self._unless_blocked(self._screen.apply(text))

    def _unless_blocked(self, screened: Screened) -> str:
        self.blocking = self.blocking or (screened.findings if screened.blocked else [])
        return "" if self.blocking else str(screened.value)
