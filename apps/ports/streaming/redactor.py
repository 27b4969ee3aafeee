from typing import Any

from apps.policy import safety
from apps.policy.screening import Screen, Screened

#: More text than this that is held back is looked at again only once it has grown by an eighth.
_SHORT_TAIL = 512


class StreamRedactor:
    """Lets streamed text through, holding back what could start a finding.

    On the event loop, use it under `loop.compute`. It changes nothing until it is past the slow part.
    """

    def __init__(self, screen: Screen | None) -> None:
        self._screen = None if screen is None or screen.only_observes else screen
        #: The first half of a surrogate pair.
        self._half = ""
        self._held: list[str] = []
        self._length = self._scanned = 0
        #: The findings that blocked the text, if any. Nothing more gets through after that.
        self.blocking: list[dict[str, Any]] = []

    @property
    def screens(self) -> bool:
        """If not, feeding it is always quick."""
        return self._screen is not None

    def feed(self, text: str) -> str:
        safe, half = self._half + text, ""
        if "\ud800" <= safe[-1:] <= "\udbff":
            safe, half = safe[:-1], safe[-1]
        if self._screen is None:
            self._half = half
            return safe
        if self._scanned > _SHORT_TAIL and self._length + len(safe) < self._scanned * 9 // 8:
            self._held.append(safe)
            self._half, self._length = half, self._length + len(safe)
            return ""
        screened, tail = safety.split(self._screen, "".join([*self._held, safe]))
        self._hold(tail, half)
        return self._unless_blocked(screened)

    def rest(self) -> str:
        """Returns the text that was still held back. Call it when the stream has ended."""
        text = "".join([*self._held, self._half])
        text = text if self._screen is None else self._unless_blocked(safety.apply(self._screen, text))
        self._hold("", "")
        return text

    def _hold(self, tail: str, half: str) -> None:
        self._held, self._half = [tail], half
        self._length = self._scanned = len(tail)

    def _unless_blocked(self, screened: Screened) -> str:
        self.blocking = self.blocking or (screened.findings if screened.blocked else [])
        return "" if self.blocking else str(screened.value)
