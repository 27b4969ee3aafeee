import time

from apps.core.text import well_formed
from apps.ledger import live
from apps.ledger.models import Step
from apps.policy.safety import INBOUND, Inspector
from apps.secrets.scrubbing import Scrubber

#: How often the text so far is repeated, for watchers who came late or missed a message.
REPEAT_SECONDS = 0.5
MAX_REPEATED_CHARACTERS = 64_000


class Relay:
    """Shows streamed text to a run's watchers, holding back what could start a secret or a finding."""

    def __init__(self, step: Step, scrubber: Scrubber, inspector: Inspector) -> None:
        self._step = step
        self._scrubber = scrubber
        self._screen = inspector.screen(INBOUND)
        self._is_silent = step.is_quiet or inspector.withholds_stream
        self._held = self._unscreened = ""
        self._shown: list[str] = []
        self._length = 0
        self._repeated = time.monotonic()

    def show(self, text: str) -> None:
        safe, self._held = self._scrubber.split(self._held + text)
        if "\ud800" <= safe[-1:] <= "\udbff":
            safe, self._held = safe[:-1], safe[-1] + self._held
        if self._screen.only_observes or self._is_silent:
            return self._announce(safe)
        screened, self._unscreened = self._screen.split(self._unscreened + safe)
        self._is_silent = bool(screened.blocked)
        return self._announce(screened.value)

    def finish(self) -> None:
        """What content safety has yet to judge reaches watchers with the step's end, if it passes."""
        if self._screen.only_observes:
            self._announce(self._scrubber.text(self._held))

    def _announce(self, text: str) -> None:
        if self._is_silent or not (text := well_formed(text)):
            return
        offset = self._length
        self._shown.append(text)
        self._length += len(text)
        if time.monotonic() - self._repeated >= REPEAT_SECONDS and self._length <= MAX_REPEATED_CHARACTERS:
            offset, text, self._repeated = 0, "".join(self._shown), time.monotonic()
        live.announce_text(self._step.run_id, self._step.id, len(self._step.attempts), offset, text)
