from typing import Any

from apps.policy.screening import Screen, Screened
from apps.secrets.scrubber import Scrubber


class StreamRedactor:
    """Lets streamed text through, holding back what could start a secret or a finding."""

    def __init__(self, scrubber: Scrubber, screen: Screen | None) -> None:
        self._scrubber = scrubber
        self._screen = None if screen is None or screen.only_observes else screen
        self._held = self._unscreened = ""
        #: The findings of a text that is blocked. Nothing more gets through then.
        self.blocking: list[dict[str, Any]] = []

    def feed(self, text: str) -> str:
        safe, self._held = self._scrubber.split(self._held + text)
        if "\ud800" <= safe[-1:] <= "\udbff":
            safe, self._held = safe[:-1], safe[-1] + self._held
        if self._screen is None:
            return safe
        screened, self._unscreened = self._screen.split(self._unscreened + safe)
        return self._unless_blocked(screened)

    def rest(self) -> str:
        """What is held, now that the text has ended."""
        text, self._held, self._unscreened = self._unscreened + self._scrubber.text(self._held), "", ""
        return text if self._screen is None else self._unless_blocked(self._screen.apply(text))

    def _unless_blocked(self, screened: Screened) -> str:
        self.blocking = self.blocking or (screened.findings if screened.blocked else [])
        return "" if self.blocking else str(screened.value)
