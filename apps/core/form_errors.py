"""Puts a service's errors, which name the API's fields, into the labels that a page shows."""

import re
from collections.abc import Mapping

from apps.core.errors import Invalid, SoitError

#: Labels, by a field's name or its dotted path.
Labels = Mapping[str, str]

_NAME = r"`?[a-z][a-z0-9_]*`?"
#: A quotation is what someone typed, so it is matched only to be left alone. So is `args.per_day`.
_NAMES = re.compile(
    rf"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w.:/-]){_NAME}(?:(?:, {_NAME})* (?:and|or) {_NAME})?(?![\w:/-]|\.\w)"""
)
#: How a manifest refers to a secret. A form has a picker.
_SECRET_REFERENCE = ": {secret_id: NAME}"
_SPELLINGS = {"api": "API", "center": "centre", "id": "id", "mfa": "MFA", "sso": "SSO", "url": "URL"}


def label_for(place: str, labels: Labels) -> str:
    """The label of a field, or of a part of one, as in "Deployments, entry 2, Weight"."""
    if place in labels:
        return labels[place]
    said = []
    for name, index in re.findall(r"([^.\[\]]+)|\[(\d+)\]", place):
        said.append(f"entry {int(index) + 1}" if index else labels.get(name) or _in_words(name))
    text = ", ".join(said)
    return text[:1].upper() + text[1:]


def in_labels(message: str, labels: Labels) -> str:
    """Replaces the names of fields that a message mentions. A plain word, such as `model`, reads as it is."""

    def labelled(found: re.Match[str]) -> str:
        names = re.findall(_NAME, text := found[0])
        codes = [name for name in names if "_" in name or "`" in name]
        if text[0] in "'\"" or not codes:
            return text
        # In a list of fields, the plain names go with the others.
        is_list = all(name.strip("`") in labels for name in names if name not in ("and", "or"))
        replaced = {name for name in (names if is_list else codes) if name.strip("`") in labels}
        return re.sub(
            _NAME, lambda one: f"“{labels[one[0].strip('`')]}”" if one[0] in replaced else one[0], text
        )

    return _NAMES.sub(labelled, message.replace(_SECRET_REFERENCE, ""))


def message_for_a_page(error: SoitError, labels: Labels | None = None) -> str:
    """An error as one text, for a page that does not show each problem beside its field."""
    if not isinstance(error, Invalid):
        return error.message
    labels = labels or {}
    return " ".join(
        f"{label_for(place, labels)}: {in_labels(message, labels)}" if place else in_labels(message, labels)
        for place, message in list(error.problems.items())[: Invalid.SHOWN]
    )


def _in_words(name: str) -> str:
    """Any other spelling, such as a header's name, is the user's own."""
    if not re.fullmatch(r"[a-z][a-z_]*", name):
        return name
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
