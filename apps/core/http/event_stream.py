"""Reads server-sent events. httpx's own line reader also splits at U+2028, which JSON may hold."""

import re

_LINE_END = re.compile(rb"\r\n|\n|\r")


class EventReader:
    def __init__(self, last_id: str = "", retry_seconds: float = 1) -> None:
        self._unfinished: list[bytes] = []
        self._after_return = False
        self._data: list[str] = []
        self._next_id = last_id
        #: For resuming: the id of the last whole event, and how long the server asks to be left alone.
        self.last_id = last_id
        self.retry_seconds = retry_seconds

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that `chunk` completes."""
        if not chunk:
            return []
        first, *others = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r")
        self._unfinished.append(first)
        if not others:
            return []
        lines = [b"".join(self._unfinished), *others[:-1]]
        self._unfinished = [others[-1]]
        return [event for line in lines if (event := self._read(line)) is not None]

    def finish(self) -> list[str]:
        """Ends the stream, for servers that leave out the blank line after their last event."""
        return self.feed(b"\r\n\n")

    def _read(self, line: bytes) -> str | None:
        name, _, value = line.decode(errors="replace").removeprefix("\ufeff").partition(":")
        if name == "data":
            self._data.append(value.removeprefix(" "))
        elif name == "id":
            self._next_id = value.removeprefix(" ")
        elif name == "retry" and re.fullmatch("[0-9]{1,9}", value.strip()):
            self.retry_seconds = int(value) / 1000
        if not line:
            self.last_id = self._next_id
        if line or not self._data:
            return None
        event, self._data = "\n".join(self._data), []
        return event
