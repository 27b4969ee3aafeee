"""Where each secret's value is to be found. The value itself is never printed, nor read from a variable."""

import json
from dataclasses import dataclass, field

from soit_site.litellm_import.tree import Setting
from soit_site.litellm_import.values import Values, variable_in


@dataclass(frozen=True)
class Secret:
    """Two are equal if they name the same variable, or the file gives the same value for both."""

    variable: str | None = None
    inline: str = field(default="", repr=False)
    #: The path of the setting that has the value, if the file has it.
    path: str = field(default="", compare=False)
    #: What the value is, if not the text of the variable or the setting as it stands.
    description: str = field(default="", compare=False)
    #: Completes its provider's name, if no variable names it.
    suffix: str = field(default="key", compare=False)


def secret_in(values: Values, setting: Setting, *, description: str = "", suffix: str = "key") -> Secret:
    setting.carry()
    if variable := variable_in(setting.value):
        return secret_named(values, variable, description=description)
    return Secret(inline=json.dumps(setting.value), path=setting.path, description=description, suffix=suffix)


def secret_named(values: Values, variable: str, *, description: str = "") -> Secret:
    declared = values.declared[variable]
    declared.carry()
    if inner := variable_in(declared.value):
        return Secret(inner, description=description)
    return Secret(variable, path=declared.path if declared else "", description=description)
