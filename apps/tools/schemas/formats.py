"""The values of JSON Schema's `format` that a model's answer is held to. No I/O."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial

from django.core.exceptions import ValidationError
from django.core.validators import EmailValidator
from jsonschema import FormatChecker

_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)"
_DURATION = r"P(?=.)(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?)"
_URI = r"[a-z][a-z0-9+.-]*+:([\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9a-f]{2})*+"
_HOSTNAME = r"(?=.{1,253}$)((?!-)[a-z0-9-]{1,63}+(?<!-)(\.|$))++"


def _matches(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE))


def _is_date_time(text: str) -> bool:
    return _matches(rf"\d{{4}}-\d\d-\d\dT{_TIME}", text) and bool(datetime.fromisoformat(text.upper()))


def _is_email(text: str) -> bool:
    EmailValidator()(text)
    return True


def _passes(check: Callable[[str], bool], value: object) -> bool:
    return not isinstance(value, str) or check(value)


#: jsonschema checks the others only with more packages, or takes any text with an @ for an address.
FORMATS = FormatChecker(["date", "uuid", "ipv4", "ipv6"])
_OWN: dict[str, Callable[[str], bool]] = {
    "date-time": _is_date_time,
    "time": lambda text: _is_date_time(f"2000-01-01T{text}"),
    "duration": partial(_matches, _DURATION),
    "email": _is_email,
    "hostname": partial(_matches, _HOSTNAME),
    "uri": partial(_matches, _URI),
}
for _name, _check in _OWN.items():
    FORMATS.checks(_name, raises=(ValueError, ValidationError))(partial(_passes, _check))

#: For a model that missed, since a format's name does not say how strict it is.
EXAMPLES = {
    "date": "2030-12-31",
    "date-time": "2030-12-31T23:59:00Z",
    "time": "23:59:00Z",
    "duration": "P1DT2H",
    "uri": "https://example.com/caf%C3%A9",
}
