"""Makes a file into one of a run's `attachments`."""

import mimetypes
import os
from base64 import b64encode
from pathlib import Path


def attachment(path: str | os.PathLike[str], *, name: str = "", media_type: str = "") -> dict[str, str]:
    """Reads a file. By default its name is its own, and SOIT tells its type by its content and its name."""
    file = Path(path)
    name = name or file.name
    guessed = mimetypes.guess_type(name)[0] or ""
    # A name may be wrong about a picture's format, and SOIT refuses a type that is wrong.
    is_left_to_soit = not guessed or guessed.startswith("image/")
    return {
        "name": name,
        "media_type": media_type or ("application/octet-stream" if is_left_to_soit else guessed),
        "content_base64": b64encode(file.read_bytes()).decode(),
    }
