import asyncio
import time

from apps.core.data.text import well_formed
from apps.core.loop import NeedsAThread, on_the_loop
from apps.ledger.commit import live
from apps.ledger.models import Step
from apps.policy.safety import INBOUND, Inspector
from apps.ports.streaming.redactor import StreamRedactor
from apps.secrets.scrubber import Scrubber

#: How often the text so far is repeated, for watchers who came late or missed a message.
REPEAT_SECONDS = 0.5
MAX_REPEATED_CHARACTERS = 64_000
#: After the first piece, text that arrives within this long is announced together.
_GATHER_SECONDS = 0.05


class Relay:
    """Shows streamed text to a run's watchers."""

    def __init__(self, step: Step, scrubber: Scrubber, inspector: Inspector) -> None:
        self._step = step
        self._screen = inspector.screen(INBOUND)
        self._scrubber, self._redactor = scrubber.stream(), StreamRedactor(self._screen)
        self._is_silent = step.is_quiet or inspector.withholds_stream
        self._waiting: list[str] = []
        self._shown: list[str] = []
        self._length = 0
        self._repeated = time.monotonic()

    def show(self, text: str) -> None:
        """Queues streamed text. Pieces that arrive together are redacted and announced as one."""
        if text and not self._is_silent:
            if not self._waiting:
                asyncio.get_running_loop().call_later(_GATHER_SECONDS if self._length else 0, self.flush)
            self._waiting.append(text)

    def flush(self) -> None:
        text, self._waiting = "".join(self._waiting), []
        if text and not (self._redactor.blocking or self._is_silent):
            try:
                self._announce(on_the_loop(self._redactor.feed, self._scrubber.feed(text)))
            except NeedsAThread:
                # It is too much to screen here, so it reaches watchers with the step's end.
                self._is_silent = True

    def finish(self) -> None:
        """Ends the stream.

        Text that content safety has yet to judge reaches watchers with the step's end, if it passes.
        """
        self.flush()
        if self._screen.only_observes:
            self._announce(self._redactor.feed(self._scrubber.rest()) + self._redactor.rest())

    def _announce(self, text: str) -> None:
        if self._is_silent or not (text := well_formed(text)):
            return
        offset = self._length
        self._shown.append(text)
        self._length += len(text)
        if time.monotonic() - self._repeated >= REPEAT_SECONDS and self._length <= MAX_REPEATED_CHARACTERS:
            offset, text, self._repeated = 0, "".join(self._shown), time.monotonic()
        live.announce_text(self._step.run_id, self._step.id, len(self._step.attempts), offset, text)
