"""Documents' names. The CLI uses this without Django."""

import unicodedata

MAX_NAME = 255


def as_stored(name: str) -> str:
    # macOS decomposes accents, and Windows separates folders with backslashes.
    return unicodedata.normalize("NFC", name).replace("\\", "/").strip()
