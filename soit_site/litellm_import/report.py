"""What the importer tells the user, beside the manifest."""

import shlex

from soit_site.litellm_import.conversion import Conversion
from soit_site.litellm_import.manifest import NamedSecret


def text_of(conversion: Conversion) -> str:
    parts = {
        "Fill in, where the manifest says FILL IN": _lines(conversion.missing),
        "Set these secrets before you apply": [_command(secret) for secret in conversion.secrets],
        "Not carried": _lines(conversion.not_carried),
        "Check": [*_lines(conversion.notes), *_general_notes(conversion)],
    }
    return "\n\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in parts.items() if lines)


def _lines(pairs: list[tuple[str, str]]) -> list[str]:
    """One line for each text, after all the places that it is about."""
    places: dict[str, list[str]] = {}
    for place, text in pairs:
        places.setdefault(text, []).append(place)
    return [f"{', '.join(about)}: {text}" for text, about in places.items()]


def _command(secret: NamedSecret) -> str:
    source = secret.source
    command = shlex.join(
        ["soit", "secrets", "set", secret.name, *(f"--host={host}" for host in secret.hosts)]
    )
    if source.variable and not (source.path or source.description):
        return f"printenv {source.variable} | {command}"
    origin = f"from {source.path or source.variable}"
    return f"{command}  # {', '.join(filter(None, [origin, source.description]))}"


def _general_notes(conversion: Conversion) -> list[str]:
    manifest, notes = conversion.manifest, []
    if not manifest["models"]:
        return []
    if conversion.variables_read:
        notes.append(f"These were read from the environment: {', '.join(conversion.variables_read)}.")
    if any(limit.keys() & {"per_minute", "tokens_per_minute"} for limit in manifest.get("limits", ())):
        notes.append(
            "limits: SOIT enforces each pool's total rpm and tpm. By default, LiteLLM only weighs by them."
        )
    if "allow_private" in manifest["egress"]:
        notes.append("egress.allow_private: These must be within the server's SOIT_PRIVATE_NETWORKS.")
    return [
        *notes,
        "egress: Applying it replaces the workspace's lists. Add the entries that those have now.",
    ]
