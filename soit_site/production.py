"""Finds the settings that production refuses to start with. Each message says how to fix the fault."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from soit_site import environment as env

#: Each key's variable, and its file under keys/ where it is generated.
KEY_FILES = {"SOIT_SECRET_KEY": "secret", "SOIT_ENCRYPTION_KEYS": "encryption", "SOIT_SIGNING_KEY": "signing"}

_SHORTEST_KEY = 32
_FEWEST_CHARACTERS = 8
_PLACEHOLDER = re.compile(
    r"(change|replace)[\W_]?(me|this)[\W_]|placeholder|insecure|example|^your[\W_]|changeme|[<>]"
)
_NEW_KEY = "Make one with `openssl rand -hex 32`"

Fault = tuple[str, str]

#: Command-line flags to check. Add them before the settings load, since loading may report the faults.
flags: set[str] = set()


def faults(settings: Any) -> dict[str, str]:
    """Returns each fault's message, by the variable or flag to change. Development has no faults."""
    if not settings.SOIT_PRODUCTION:
        return {}
    return dict([*_service_faults(settings), *_key_faults(settings), *_exposure_faults(settings)])


def refusal(found: Mapping[str, str]) -> str:
    if len(found) == 1:
        return next(iter(found.values()))
    return "\n".join([f"The settings have {len(found)} faults:", *(f"- {fault}" for fault in found.values())])


def _service_faults(settings: Any) -> Iterator[Fault]:
    database, whole = settings.DATABASES["default"], "postgresql://USER:PASSWORD@HOST/DATABASE"
    parts = {
        "host": database.get("HOST") or database["OPTIONS"].get("host"),
        "user": database.get("USER") or database["OPTIONS"].get("user"),
        "database": database.get("NAME"),
    }
    if "sqlite" in database["ENGINE"]:
        yield "SOIT_DATABASE_URL", f"Production does not run on SQLite. Set SOIT_DATABASE_URL to {whole}."
    elif absent := [name for name, value in parts.items() if not value]:
        yield "SOIT_DATABASE_URL", f"SOIT_DATABASE_URL names no {' and no '.join(absent)}. Write {whole}."
    if not urlsplit(settings.SOIT_REDIS_URL).hostname:
        yield "SOIT_REDIS_URL", "Production needs Redis. Set SOIT_REDIS_URL to redis://HOST:6379/0."
    if not settings.SOIT_REDIS_URL and "SOIT_REDIS_URL" not in env.faults:
        yield (
            "processes",
            "Without Redis, the worker and the clock would be folded into the web process. "
            "Run `soit worker` and `soit clock` beside `soit serve`.",
        )
    if not env.text("SOIT_VAULT_URL"):
        yield (
            "SOIT_VAULT_URL",
            "SOIT_VAULT_URL is not set. Give Vault's address, or `off` to keep secrets in the database.",
        )
    if not env.text("SOIT_OTLP_URL"):
        yield (
            "SOIT_OTLP_URL",
            "SOIT_OTLP_URL is not set. Give a collector's address, or `off` for no tracing.",
        )


def _key_faults(settings: Any) -> Iterator[Fault]:
    for name, file in KEY_FILES.items():
        if not (value := env.text(name)):
            generated = settings.SOIT_DATA_DIR / "keys" / file
            remedy = (
                f"To keep the one in use, set {name}_FILE={generated}" if generated.exists() else _NEW_KEY
            )
            yield name, f"{name} is not set, and production generates no key. {remedy}."
        elif name == "SOIT_SECRET_KEY":
            if weakness := _weakness(value):
                yield name, f"{name} {weakness}. {_NEW_KEY}."
        elif name != "SOIT_SIGNING_KEY" or not env.is_pem(value):
            # Check only the first key: a weak old one must be allowed after it, or nobody could rotate away.
            first = next(iter(env.split(value)), "")
            if weakness := _weakness(first):
                yield (
                    name,
                    f"{name} {weakness}. {_NEW_KEY}, and put it first: NEW,OLD if the old one was used.",
                )


def _weakness(key: str) -> str:
    if len(key) < _SHORTEST_KEY:
        return f"is shorter than {_SHORTEST_KEY} characters"
    is_made_up = _PLACEHOLDER.search(f"{key.lower()} ") or len(set(key)) < _FEWEST_CHARACTERS
    return "looks like a placeholder" if is_made_up else ""


def _exposure_faults(settings: Any) -> Iterator[Fault]:
    if (public := urlsplit(settings.SOIT_PUBLIC_URL)).scheme != "https" or not public.hostname:
        yield (
            "SOIT_PUBLIC_URL",
            "SOIT_PUBLIC_URL is not https. Put a TLS proxy in front, and give the address that people use.",
        )
    if settings.SOIT_DEBUG or settings.DEBUG:
        yield "SOIT_DEBUG", "Debugging is on. Unset SOIT_DEBUG, and leave Django's DEBUG false."
    if "--demo" in flags:
        yield "--demo", "The demo is for development. Leave out --demo, or unset SOIT_ENV."
    if not settings.SOIT_PLUGIN_SIGNATURES:
        yield "SOIT_PLUGIN_SIGNATURES", "Plugin signatures are off. Unset SOIT_PLUGIN_SIGNATURES."
    if not settings.SOIT_PLUGIN_KEYS:
        yield (
            "SOIT_PLUGIN_KEYS",
            "No key is trusted to sign plugins. Make one with `soit plugin keygen`, and set "
            "SOIT_PLUGIN_KEYS to its public half.",
        )
