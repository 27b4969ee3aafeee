"""Reads the values that are not secret, from the file or from the variable that it names."""

import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation

from soit_site.litellm_import import credentials
from soit_site.litellm_import.files import Configuration
from soit_site.litellm_import.tree import Setting

_REFERENCE = re.compile(r"os\.environ/\s*(\w{1,100})|\$\{(\w{1,100})\}", re.ASCII)
_LARGEST = 10**15


class Missing(str):
    """Stands in the manifest for a value that the user must supply. Applying it as it is fails."""

    problem: str

    def __new__(cls, problem: str) -> "Missing":
        self = super().__new__(cls, "FILL IN")
        self.problem = problem
        return self


class Unreadable(Exception):
    """A setting's value cannot be used. The message does not repeat it."""


def variable_in(value: object) -> str | None:
    """The NAME of `os.environ/NAME`."""
    found = _REFERENCE.fullmatch(value.strip()) if isinstance(value, str) else None
    name = found and (found[1] or found[2])
    return name if name and credentials.is_printable_name(name) else None


class Values:
    def __init__(self, configuration: Configuration, environment: Mapping[str, str]) -> None:
        self._environment = environment
        #: The file's own `environment_variables`, which override the process's.
        self.declared = configuration.section("environment_variables")
        self._credentials = {
            text
            for file in configuration.files
            for text in credentials.credentials_in(file.value)
            if not variable_in(text)
        }
        #: The variables whose values were taken from the process's environment.
        self.variables_read: set[str] = set()

    def text(self, setting: Setting, shape: str = ".+") -> str | None:
        """None if the setting is absent, or cannot be used and is therefore reported."""
        try:
            return self.read(setting, shape) if setting else None
        except Unreadable as error:
            setting.refuse(str(error))
            return None

    def required(self, setting: Setting, shape: str = ".+") -> str:
        try:
            return self.read(setting, shape)
        except Unreadable as error:
            setting.carry()
            return Missing(f"{setting.path}: {error}")

    def number(self, setting: Setting) -> Decimal | None:
        text = repr(setting.value) if isinstance(setting.value, float) else self.text(setting)
        if text is None:
            return None
        try:
            if 0 <= (number := Decimal(text)) <= _LARGEST:
                setting.carry()
                return round(number, 24) if number < 1 else number
        except InvalidOperation:
            pass
        setting.refuse("Expected a number that is not negative, such as 1000 or 0.5.")
        return None

    def count(self, setting: Setting, least: int = 1) -> int | None:
        number = self.number(setting)
        if number is not None and (number < least or number != int(number)):
            setting.refuse(f"Expected a whole number of at least {least}.")
            return None
        return None if number is None else int(number)

    def or_variable(self, setting: Setting, *variables: str) -> Setting:
        """The setting, or else the first that is set of the variables that LiteLLM reads in its place."""
        if setting:
            return setting
        name = next(filter(self.is_set, variables), None)
        return Setting(f"os.environ/{name}", setting.path) if name else setting

    def is_set(self, variable: str) -> bool:
        return bool(self.declared[variable]) or variable in self._environment

    def read(self, setting: Setting, shape: str = ".+", *, is_url: bool = False) -> str:
        """With `is_url`, the caller must remove the credentials that the text may contain."""
        value = self._lookup(name) if (name := variable_in(setting.value)) else setting.value
        if value is None:
            raise Unreadable("It is not given.")
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise Unreadable("Expected text. Put the value in quotes.")
        text = str(value).strip()
        if not is_url and self.may_hold_credential(text):
            raise Unreadable("Its value looks like a key, so it is not printed.")
        if not (text.isprintable() and re.fullmatch(shape, text, re.ASCII)) or text.startswith("os.environ"):
            raise Unreadable("Its value is not of the form that SOIT expects here.")
        setting.carry()
        return text

    def may_hold_credential(self, text: str) -> bool:
        return credentials.has_key_prefix(text) or any(one in text for one in self._credentials)

    def _lookup(self, name: str) -> object:
        if declared := self.declared[name]:
            declared.carry()
        inner = variable_in(declared.value)
        if credentials.is_credential_name(name) or credentials.is_credential_name(inner or ""):
            raise Unreadable(f"{name} may hold a key, so it is not read. Write the value in the file.")
        if declared and not inner:
            return declared.value
        name = inner or name
        if not self._environment.get(name):
            raise Unreadable(f"{name} is not set. Set it, and import again.")
        self.variables_read.add(name)
        return self._environment[name]
