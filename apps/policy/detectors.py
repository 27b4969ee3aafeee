"""Finds credentials and personal identifiers in text. No I/O, and linear in the text's length."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

#: The longest match that can contain a space, apart from a private key.
LONGEST_SPACED = 64

_CREDENTIALS = (
    r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY(?: BLOCK)?-----[\s\S]*?(?:-----END [A-Z ]{0,40}-----|\Z)",
    r"(?:AKIA|ASIA)[A-Z2-7]{16}(?![A-Za-z0-9])",
    r"sk-(?=[\w-]{0,200}?[0-9A-Z])[\w-]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:gh[pousr]|github_pat|npm|hf)_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"AIza[\w-]{35}",
    r"whsec_[A-Za-z0-9+/=]{24,}",
    r"soit[a-z]?_[\w-]{40,}",
    r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
    r"[Bb]earer (?=[\w.~+/-]{0,200}?[0-9])[\w.~+/-]{20,}=*",
    r"(?<=://)[^\s/:@]{1,64}:[^\s/@]{1,128}@",
)
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTH = {
    country: length for length, countries in _IBAN_LENGTHS.items() for country in countries.split()
}
_GAP = r"[ \u00a0\u202f-]"
_GROUP = re.compile(r"[A-Za-z0-9]+")


def _is_card(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return 13 <= len(digits) <= 19 and (sum(map(int, digits[-1::-2])) + sum(doubled)) % 10 == 0


def _is_iban(text: str) -> bool:
    if _IBAN_LENGTH.get(text[:2].upper()) != len(text):
        return False
    return int("".join(str(int(character, 36)) for character in text[4:] + text[:4])) % 97 == 1


@dataclass(frozen=True)
class _Detector:
    pattern: re.Pattern[str]
    #: A checksum test, which is given only the letters and digits of a match.
    is_valid: Callable[[str], bool] | None = None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while match := self.pattern.search(text, position):
            length = self._valid_length(match[0])
            if length:
                yield match.start(), match.start() + length
            position = match.start() + (length or 1)

    def _valid_length(self, found: str) -> int:
        """Returns the length of the match's longest valid prefix, or 0.

        A match may run on into what follows, such as a card's expiry date.
        """
        if self.is_valid is None:
            return len(found)
        groups = list(_GROUP.finditer(found))
        while groups and not self.is_valid("".join(group[0] for group in groups)):
            groups.pop()
        return groups[-1].end() if groups else 0


def _detector(pattern: str, is_valid: Callable[[str], bool] | None = None) -> _Detector:
    # ASCII mode, so that an adjacent letter of a script without spaces, such as Chinese, does not hide a
    # match.
    return _Detector(re.compile(pattern, re.ASCII), is_valid)


DETECTORS = {
    "credentials": _detector(rf"(?<![A-Za-z0-9-])(?:{'|'.join(_CREDENTIALS[1:])})|{_CREDENTIALS[0]}"),
    "email": _detector(
        r"(?<![\w.+%-])[\w.+%-]{1,64}+@(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}(?![A-Za-z0-9])"
    ),
    "phone": _detector(
        r"(?<![\w+])(?:\+[1-9](?:[ \u00a0.()-]{0,2}\d){7,14}"
        r"|(?<![.-])(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4})(?!\w)"
    ),
    "card": _detector(
        rf"(?<![A-Za-z0-9])(?<!\d\.)[2-6]\d{{3}}(?:{_GAP}?\d){{9,15}}(?![A-Za-z0-9])", _is_card
    ),
    "iban": _detector(
        rf"(?<![A-Za-z0-9])[A-Za-z]{{2}}\d\d(?:{_GAP}?[A-Za-z0-9]){{11,29}}(?![A-Za-z0-9])", _is_iban
    ),
}
KINDS = tuple(DETECTORS)

#: Every match of every detector contains one of these.
_SIGNS = re.compile(
    r"@|\d(?:[ \u00a0\u202f.()-]{0,2}\d){6}|[A-Za-z]{2}\d\d|[\w.~+/=-]{15}|PRIVATE KEY|eyJ|\\",
    re.ASCII,
)


def may_contain_match(text: str) -> bool:
    """A cheap pre-check that rules out most short texts before the detectors run."""
    return len(text) > 5 and _SIGNS.search(text) is not None
