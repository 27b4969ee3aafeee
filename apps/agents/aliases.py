"""The names under which a model sees its tools. No I/O."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping

MAX_LENGTH = 64
# Gemini also wants a letter or an underscore first.
_LEGAL = re.compile(rf"[a-zA-Z_][a-zA-Z0-9_-]{{0,{MAX_LENGTH - 1}}}")


def aliases_for(plain_names: Mapping[str, str]) -> dict[str, str]:
    """Maps each ref to its plain name if that is legal and unique, or else to a stable alias."""
    counts = Counter(plain_names.values())
    derived = {ref: _derive(ref, name) for ref, name in plain_names.items()}
    taken = set(derived.values())
    return {
        ref: name if _LEGAL.fullmatch(name) and counts[name] == 1 and name not in taken else derived[ref]
        for ref, name in plain_names.items()
    }


def _derive(ref: str, name: str) -> str:
    suffix = hashlib.sha256(ref.encode()).hexdigest()[:8]
    stem = re.sub("^(?=[0-9-])|[^a-zA-Z0-9_-]", "_", name)
    return f"{stem[: MAX_LENGTH - len(suffix) - 1]}_{suffix}"
