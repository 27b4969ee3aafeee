"""A deployment's extra headers. A value becomes a secret unless it is plainly not one."""

import re
from dataclasses import dataclass

from soit_site.litellm_import.credentials import is_credential_name, is_printable_name
from soit_site.litellm_import.secrets import Secret, secret_in
from soit_site.litellm_import.tree import Setting
from soit_site.litellm_import.values import Values, variable_in

MAX_HEADERS = 48

_NAME = re.compile(r"[A-Za-z0-9._-]+")
_SET_BY_SOIT = re.compile(
    r"host|connection|content-length|transfer-encoding|upgrade|te|idempotency-key|accept-encoding|expect|proxy-.*"
)
_PUBLIC = re.compile(
    r"anthropic-(beta|version)|openai-(beta|organization|project)|(http-)?referer|x-title|user-agent"
    r"|accept|content-type"
)
_ONE_WORD = re.compile(r"[A-Za-z][a-z]{0,11}|[ -~]{0,3}")
_SCHEME = re.compile(r"(bearer|basic) +", re.IGNORECASE)
_TEXT = "[ -~]{1,2000}"


@dataclass(frozen=True)
class SecretHeader:
    secret: Secret
    prefix: str = ""


Headers = dict[str, str | SecretHeader]


def read(values: Values, settings: list[Setting], organization: Setting) -> Headers:
    found: Headers = {}
    if text := values.text(organization, r"[\w-]{1,100}"):
        found["OpenAI-Organization"] = text
    for name, header in [pair for setting in settings for pair in setting.as_mapping().items()]:
        if not (_NAME.fullmatch(name) and is_printable_name(name)):
            header.refuse("This is not a header's name.")
        elif _SET_BY_SOIT.fullmatch(name.lower()):
            header.refuse("SOIT sets this header itself.")
        elif name.lower() in map(str.lower, found) or len(found) > MAX_HEADERS:
            header.refuse("The header is given twice, or there are too many.")
        elif not isinstance(header.value, str | int):
            header.refuse("Expected text. Put the value in quotes.")
        elif (value := _value(values, name, header)) is not None:
            found[name] = value
    return found


def _value(values: Values, name: str, header: Setting) -> str | SecretHeader | None:
    text = str(header.value).lower() if isinstance(header.value, bool) else str(header.value)
    if _PUBLIC.fullmatch(name.lower()) and not _SCHEME.match(text):
        return values.text(header, _TEXT)
    header.carry()
    if _ONE_WORD.fullmatch(text) and not is_credential_name(name):
        return text
    scheme = _SCHEME.match(text)
    rest = text[scheme.end() :] if scheme else text
    prefix = f"{scheme[1]} " if scheme else ""
    description = f"the text after {prefix.strip()}" if prefix and not variable_in(rest) else ""
    secret = secret_in(values, Setting(rest, header.path), description=description, suffix=name.lower())
    return SecretHeader(secret, prefix)
