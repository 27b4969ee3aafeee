"""Reads a configuration file and the files that it includes."""

import re
import sys
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from apps.core.data import yaml_files
from apps.core.errors import Invalid, SoitError
from soit_site.cli.output import Problem
from soit_site.litellm_import.credentials import is_printable_name
from soit_site.litellm_import.tree import Setting

STANDARD_INPUT = "-"

#: The only part of the file that an error quotes, besides single characters.
_QUOTED = re.compile(r"""(['"])(.*)\1(?= appears twice)""")


@dataclass
class Configuration:
    #: Each file's settings, the main file's first.
    files: list[Setting] = field(default_factory=list)

    def section(self, name: str) -> Setting:
        """As in LiteLLM, a mapping in a later file replaces the whole of an earlier one."""
        *earlier, last = [file[name] for file in self.files if file[name]] or [self.files[0][name]]
        for replaced in earlier:
            replaced.refuse(f"{last.path} replaces it, as it does in LiteLLM.")
        last.as_mapping()
        return last

    def entries(self, name: str) -> list[Setting]:
        """The items of a list, joined across the files."""
        return [entry for file in self.files for entry in file[name].as_list()]


def read(name: str) -> Configuration:
    main, configuration = Path(name), Configuration()
    pending, seen = deque([main]), {main.resolve()}
    while pending:
        path = pending.popleft()
        label = "standard input" if str(path) == STANDARD_INPUT else str(path)
        file = Setting(_parsed(path, label), f"{label}: " if configuration.files else "")
        configuration.files.append(file)
        for entry in file["include"].as_list():
            included = _included(entry, [path.parent, main.parent])
            if included.resolve() not in seen:
                seen.add(included.resolve())
                pending.append(included)
    return configuration


def _included(entry: Setting, folders: list[Path]) -> Path:
    for folder in folders if isinstance(entry.value, str) and len(entry.value) < 256 else ():
        if (path := folder / str(entry.value)).is_file():
            entry.carry()
            return path
    raise Problem(f"{entry.path} names no file. Put the file beside the configuration, or remove the line.")


def _parsed(path: Path, label: str) -> dict[str, object]:
    try:
        parsed = yaml_files.read(
            sys.stdin.buffer.read() if str(path) == STANDARD_INPUT else path.read_bytes()
        )
    except OSError as error:
        raise Problem(f"{label} cannot be read: {error.strerror}.") from None
    except Invalid as error:
        raise Problem(f"{label}: {_without_keys(error)}") from None
    except SoitError as error:
        raise Problem(f"{label}: {error.message}") from None
    if not isinstance(parsed, dict):
        raise Problem(f"{label} is not a LiteLLM configuration. Expected a mapping, with a model_list.")
    return parsed


def _without_keys(error: Invalid) -> str:
    """The error's message, less any text from the file that may be a credential."""
    return " ".join(
        (f"{place}: " if is_printable_name(place) else "")
        + _QUOTED.sub(lambda found: found[0] if is_printable_name(found[2]) else "…", message)
        for place, message in error.problems.items()
    )
