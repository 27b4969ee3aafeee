"""Compresses content, and then encrypts it."""

import threading

import zstandard

from apps.core.crypto import keyring

#: Anything shorter would gain next to nothing.
_SHORTEST_COMPRESSED = 256
#: The higher level saves about a twentieth, and takes three times as long.
_LONGEST_THOROUGH = 16 * 1024


class _Compressors(threading.local):
    """Making one takes longer than compressing a message does, and threads cannot share one."""

    def __init__(self) -> None:
        self.thorough, self.quick = zstandard.ZstdCompressor(6), zstandard.ZstdCompressor(3)


_compressors = _Compressors()


def pack(data: bytes, *, owner: str) -> bytes:
    """`data` is JSON, which never starts as a compressed frame does."""
    if len(data) >= _SHORTEST_COMPRESSED:
        data = (_compressors.thorough if len(data) <= _LONGEST_THOROUGH else _compressors.quick).compress(
            data
        )
    return keyring.encrypt(data, owner=owner)


def unpack(ciphertext: bytes | memoryview, *, owner: str) -> bytes:
    data = keyring.decrypt(ciphertext, owner=owner)
    return zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data
