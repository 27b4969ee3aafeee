"""Temporary files for content. Each is encrypted with its own key, which is only ever in memory."""

import io
import os
from tempfile import SpooledTemporaryFile
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from apps.core.limits import MIB

_BLOCK_BYTES, _BUFFER_BYTES = 16, 64 * 1024


def scratch_file() -> io.BufferedRandom:
    """An empty file to write, seek and read. It moves to the disk once it is over 1 MiB."""
    return io.BufferedRandom(_Encrypted(), _BUFFER_BYTES)


class _Encrypted(io.RawIOBase):
    """AES in counter mode leaves each byte in its place, so the file can be read from anywhere."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MIB)  # noqa: SIM115
        self._cipher = algorithms.AES(os.urandom(32))

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def readinto(self, buffer: Any) -> int:
        data = self._crypted(self._file.tell(), self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._crypted(self._file.tell(), self._file.read())

    def write(self, data: Any) -> int:
        return self._file.write(self._crypted(self._file.tell(), data))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        return self._file.truncate(size)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _crypted(self, position: int, data: bytes) -> bytes:
        block, offset = divmod(position, _BLOCK_BYTES)
        stream = Cipher(self._cipher, modes.CTR(block.to_bytes(_BLOCK_BYTES))).encryptor()
        stream.update(bytes(offset))
        return stream.update(data)
