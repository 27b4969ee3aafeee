"""The configuration as a tree of settings, each of which records whether it was carried."""

from collections.abc import Iterator
from typing import Any

from soit_site.litellm_import.credentials import is_printable_name


class Unusable(Exception):
    """An entry cannot be carried at all. The message says why, and repeats no value."""


class Setting:
    """A value and its path. One that nothing marks as carried is reported, so none is dropped silently."""

    def __init__(self, value: Any = None, path: str = "", name: str = "") -> None:
        self.value, self.path, self.name = value, path, name
        self.is_carried = False
        #: Its parts are reported one by one, instead of the whole.
        self.is_opened = False
        #: Why it is not carried. This holds even if it was read.
        self.refusal = ""
        #: Why it is not carried, unless something else turns out to use it.
        self.excuse = ""
        #: What the user should know about the way it was carried.
        self.notes: list[str] = []
        self.fields: dict[str, Setting] = {}
        self.items: list[Setting] = []
        if isinstance(value, dict):
            for number, (key, item) in enumerate(value.items(), 1):
                shown = key if is_printable_name(key) else f"<key {number}>"
                self.fields[key] = Setting(item, self._path_of(shown), key)
        elif isinstance(value, list):
            self.items = [Setting(item, f"{path}[{index}]") for index, item in enumerate(value)]

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Setting":
        """The field, or a setting that is false if there is none."""
        self.is_opened |= isinstance(self.value, dict)
        found = self.fields.get(key, Setting(None, self._path_of(key), key))
        found.is_carried |= found.value is None
        return found

    def as_list(self) -> list["Setting"]:
        self._open_as(list, "a list")
        return self.items

    def as_mapping(self) -> dict[str, "Setting"]:
        self._open_as(dict, "a mapping")
        return self.fields

    def carry(self) -> None:
        self.is_carried = True

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def walk(self) -> Iterator["Setting"]:
        """This setting, and the parts of whatever was opened and not refused."""
        yield self
        if self.is_opened and not self.refusal:
            for part in (*self.fields.values(), *self.items):
                yield from part.walk()

    @property
    def is_left_out(self) -> bool:
        return bool(self.refusal) or not (self.is_carried or self.is_opened)

    def _open_as(self, shape: type, described: str) -> None:
        if isinstance(self.value, shape):
            self.is_opened = True
        elif self:
            self.refuse(f"Expected {described}.")

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path and not self.path.endswith(" ") else self.path + key


def first_of(*settings: Setting) -> Setting:
    """The first that is given. It overrides the others."""
    winner = next(filter(None, settings), settings[0])
    for other in settings:
        if other and other is not winner:
            other.excuse = f"{winner.path} overrides it."
    return winner
