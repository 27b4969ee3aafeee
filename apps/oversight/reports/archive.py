"""A signed zip that is sent while it is being written, so that its size takes neither memory nor disk."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import IO, Any, cast
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from django.utils import timezone

from apps.observe.bundles import layout
from apps.observe.seal import keys, notes


class _Outgoing:
    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: bytes) -> int:
        self.data += data
        return len(data)

    def flush(self) -> None:
        """`Archive.take` empties it."""


class _Zip(ZipFile):
    def __del__(self) -> None:
        """A download that was abandoned has nothing to finish, and may still have a file open."""


class Archive:
    def __init__(self) -> None:
        self._outgoing, self._digests = _Outgoing(), dict[str, str]()
        self._zip = _Zip(cast("IO[bytes]", self._outgoing), "w")

    @contextmanager
    def writing(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Only one file can be open at a time."""
        entry, digest = ZipInfo(name, timezone.now().timetuple()[:6]), sha256()
        entry.compress_type = ZIP_DEFLATED

        def write(data: bytes) -> None:
            digest.update(data)
            file.write(data)

        with self._zip.open(entry, "w", force_zip64=True) as file:
            yield write
        self._digests[name] = digest.hexdigest()

    def add(self, name: str, data: bytes) -> None:
        with self.writing(name) as write:
            write(data)

    def sign(self, manifest: dict[str, Any], signer: str) -> None:
        """Ends the zip. One that was cut short has no signature."""
        signed = json.dumps({**manifest, "files": self._digests}, indent=1).encode()
        self.add(layout.MANIFEST, signed)
        statement = layout.statement(signed, layout.OF_A_PERIOD)
        self.add(layout.SIGNATURE, notes.sign(statement, signer, keys.private()).encode())
        self._zip.close()

    def take(self) -> bytes:
        """What has been written since the last time."""
        data, self._outgoing.data = self._outgoing.data, bytearray()
        return bytes(data)
