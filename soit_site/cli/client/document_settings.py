"""The options that give documents readers and metadata, and that filter a search."""

from typing import Annotated, Any

import typer

Readers = Annotated[
    list[str] | None,
    typer.Option(
        "--reader",
        help="An email address, group:NAME or service_account:NAME. Repeat for more, or give `everyone`.",
    ),
]
Metadata = Annotated[
    list[str] | None, typer.Option("--metadata", help='NAME=VALUE. Repeat for more, or give "" for none.')
]
Filter = Annotated[
    list[str] | None,
    typer.Option("--filter", help="NAME=VALUE of the documents' metadata. Repeat a name to accept either."),
]

_LISTS = {"group": "groups", "service_account": "service_accounts"}


def settings_in(readers: list[str] | None, metadata: list[str] | None) -> dict[str, Any]:
    """The API's fields. One whose option is not given is left out, so that a document keeps its own."""
    settings: dict[str, Any] = {}
    if readers:
        settings["readers"] = None if readers == ["everyone"] else _readers_in(readers)
    if metadata:
        values = {} if metadata == [""] else values_in(metadata, "--metadata")
        if repeated := [name for name, given in values.items() if len(given) > 1]:
            raise typer.BadParameter(f"Give {repeated[0]} only one value.", param_hint="--metadata")
        settings["metadata"] = {name: value for name, [value] in values.items()}
    return settings


def values_in(pairs: list[str], option: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not (name and equals):
            raise typer.BadParameter("Give NAME=VALUE, such as team=sales.", param_hint=option)
        values.setdefault(name, []).append(value)
    return values


def readers_in_words(readers: dict[str, list[str]] | None) -> str:
    if readers is None:
        return "everyone"
    named = (f"{kind}:{name}" for kind, key in _LISTS.items() for name in readers[key])
    return ", ".join([*readers["members"], *named]) or "only owners, admins and auditors"


def _readers_in(given: list[str]) -> dict[str, list[str]]:
    readers: dict[str, set[str]] = {key: set() for key in ("members", *_LISTS.values())}
    for one in given:
        kind, _, name = one.partition(":")
        if kind in _LISTS and name:
            readers[_LISTS[kind]].add(name)
        elif "@" in one:
            readers["members"].add(one.lower())
        else:
            message = (
                f"{one!r} is not an email address, group:NAME, service_account:NAME, or `everyone` alone."
            )
            raise typer.BadParameter(message, param_hint="--reader")
    return {key: sorted(names) for key, names in readers.items()}
