"""A sweep tries every page or every operation. It takes a sample, unless WHOLE_SWEEPS is set."""

import os
import zlib

WHOLE = bool(os.environ.get("WHOLE_SWEEPS"))


def one_or_all(choices, name):
    """In a sample, the one choice that falls to this name."""
    return choices if WHOLE else [choices[zlib.crc32(name.encode()) % len(choices)]]
