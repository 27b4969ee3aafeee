"""Model names with a `*`, which stands for any text. No I/O."""

import re

WILDCARD = "*"
#: The field of a request's mark that has the text which the `*` stood for.
MATCHED = "matched"
#: That text goes into the provider's URL, and into the ledger in the clear.
_PLAIN = re.compile(r"[A-Za-z0-9][\w.:@/-]{0,150}", re.ASCII)


def is_pattern(name: str) -> bool:
    return WILDCARD in name


def matched_by(pattern: str, name: str) -> str | None:
    """The text that the pattern's one `*` stands for in the name, or None if the name does not fit."""
    start, _, end = pattern.partition(WILDCARD)
    if len(name) < len(start) + len(end) or not (name.startswith(start) and name.endswith(end)):
        return None
    return name[len(start) : len(name) - len(end)]


def can_be_passed_on(matched: str) -> bool:
    return _PLAIN.fullmatch(matched) is not None
