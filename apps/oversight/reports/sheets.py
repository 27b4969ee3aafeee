"""A report's lists. Each is a CSV file in full, and its first rows are also on the report's page."""

from collections.abc import Iterable, Sequence

from apps.core.crypto.scratch import scratch_file
from apps.core.data.text import clip, with_escapes
from apps.observe.exports import as_csv

MOST_ROWS_SHOWN = 200
_MOST_BYTES_SHOWN = 600
#: Without it, Excel reads the file in the computer's own code page.
_BYTE_ORDER_MARK = "\ufeff".encode()


class Sheet:
    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.file_name, self.columns, self.count = f"{name}.csv", columns, 0
        self.shown: list[list[str]] = []
        self._file = scratch_file()
        self._file.write(_BYTE_ORDER_MARK + as_csv([columns]))

    def add(self, row: Sequence[str]) -> None:
        self._file.write(as_csv([row]))
        self.count += 1
        if len(self.shown) < MOST_ROWS_SHOWN:
            self.shown.append([clip(with_escapes(cell), _MOST_BYTES_SHOWN) for cell in row])

    def extend(self, rows: Iterable[Sequence[str]]) -> None:
        for row in rows:
            self.add(row)

    def drain(self) -> Iterable[bytes]:
        """Yields what has been added since the last time."""
        self._file.seek(0)
        yield from iter(lambda: self._file.read(1 << 20), b"")
        self._file.seek(0)
        self._file.truncate()

    def close(self) -> None:
        self._file.close()
