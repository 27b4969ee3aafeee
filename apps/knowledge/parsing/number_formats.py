"""Writes a spreadsheet's value with the units and leading zeros of its format, and all its digits. No I/O."""

import operator
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Any

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

#: A format has up to four sections: for positive numbers, negative ones, zero and text.
_SECTION = re.compile(r'(?:^|;)((?:"[^"]*"|[\\_*].|[^;])*)')
#: The groups hold literal text, such as a currency or a unit. The rest is colours, padding and codes.
_TOKEN = re.compile(
    r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|(R?[$€£¥₹₩]|[-() ▲▼])|\[[^\]]*\]|[_*].|(?i:general)|.'
)
_CONDITION = re.compile(r"\[([<>]=?|<>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_DIGITS = ("0", "#", "?", "general", "@")
_SIGNS = " -()"


@dataclass(frozen=True)
class _Section:
    condition: re.Match[str] | None
    #: The format without its literal text, such as #,##0.00.
    codes: str
    #: The literal text before each digit's place, and lastly that after them all.
    literals: list[str]

    @property
    def units(self) -> tuple[str, str]:
        before, *others = self.literals
        return before.lstrip(_SIGNS).rstrip("("), others[-1].strip(_SIGNS) if others else ""


def typed(number: float, number_format: str, is_from_1904: bool) -> Any:
    """Returns the date, time or duration that a number stands for in its format, or else the number."""
    if is_date_format(number_format):
        with suppress(OverflowError, ValueError):
            epoch = MAC_EPOCH if is_from_1904 else WINDOWS_EPOCH
            return from_excel(number, epoch, timedelta=is_timedelta_format(number_format))
    return number


def shown(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if isinstance(value, timedelta):
        hours, seconds = divmod(round(abs(value).total_seconds()), 3600)
        clock = f"{hours}:{seconds // 60:02}:{seconds % 60:02}".removesuffix("" if seconds % 60 else ":00")
        return f"-{clock}" if value < timedelta() else clock
    return _number(value, _sections(number_format)) if isinstance(value, int | float) else str(value)


def _number(value: float, sections: list[_Section]) -> str:
    section = _section_for(value, sections)
    before, after = section.units
    if len(section.literals) == 1:
        # The format has a word in place of the number, such as Yes or No.
        return before.strip() if re.search(r"[^\W\d]", before) else _plain(value)
    # Commas after the digits show thousands, whose unit would be wrong for the whole number.
    if re.search(r"[0#],+(?![0#,])", section.codes):
        return _plain(value)
    has_mask = section.codes.startswith("00") or any(section.literals[1:-1])
    if has_mask and re.fullmatch("[0#]+", section.codes) and value >= 0 and value % 1 == 0:
        return _masked(int(value), section)
    # In 50 Dr or ▼5%, the unit says that the number is negative.
    has_signed_unit = (
        section.units not in (sections[0].units, ("", ""))
        and not section.condition
        and not re.search("[-(]", "".join(section.literals))
    )
    sign = "-" if value < 0 and not has_signed_unit else ""
    number = f"{abs(value) * 100:.12g}%" if "%" in section.codes else _plain(abs(value))
    return f"{sign}{before}{number} {after}".rstrip()


def _plain(value: float) -> str:
    return (
        str(int(value))
        if isinstance(value, int) or (value % 1 == 0 and abs(value) < 1e17)
        else f"{value:.15g}"
    )


def _masked(value: int, section: _Section) -> str:
    """Puts a number's digits into their places, as for a phone number or a postcode."""
    places = len(section.codes)
    digits = str(value).zfill(len(section.codes.lstrip("#"))).rjust(places)
    first = len(digits) - places + 1
    filled = zip(section.literals, [digits[:first], *digits[first:], ""], strict=True)
    return "".join(literal + digit.strip() for literal, digit in filled).strip()


def _section_for(value: float, sections: list[_Section]) -> _Section:
    if any(section.condition for section in sections):
        for section in sections:
            if not (test := section.condition) or _COMPARISONS[test[1]](value, float(test[2])):
                return section
        return _sections("General")[0]
    place = 0 if value > 0 else 1 if value < 0 else 2
    return sections[place if place < len(sections) and "@" not in sections[place].codes else 0]


@lru_cache(1024)
def _sections(number_format: str) -> list[_Section]:
    sections = []
    for pattern in _SECTION.findall(number_format)[:3]:
        codes, literals = "", [""]
        for token in _TOKEN.finditer(pattern):
            if token.lastindex:
                literals[-1] += token[token.lastindex]
            elif token[0][0] not in "[_*":
                codes += token[0]
                if token[0].lower() in _DIGITS:
                    literals.append("")
        sections.append(_Section(_CONDITION.search(pattern), codes, literals))
    return sections
