"""Saves the chosen operations as tools: all of them, or none."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from rest_framework import serializers

from apps.core import long_transactions
from apps.core.data import yaml_files
from apps.core.data.text import all_storable, storable, suggest
from apps.core.drf.serializers import Distinct, Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.core.ids import is_id
from apps.egress.urls import UrlField
from apps.tenancy.actors import Actor
from apps.tools.auth import AuthSerializer
from apps.tools.definitions import TOOLS
from apps.tools.http.request import arguments_in
from apps.tools.models import Tool
from apps.tools.openapi.operations import Operation, operations_of


class ImportedAuth(AuthSerializer):
    """An API key that names no header is sent in the one that the description names."""

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        checked = super().validate(attrs)
        return {part: value for part, value in checked.items() if part != "header" or part in attrs}


class ImportSerializer(Strict):
    document = serializers.JSONField(help_text="The description: an object, or its JSON or YAML as text.")
    operations = Distinct(
        child=serializers.CharField(max_length=500),
        default=list,
        help_text="Ids. With none, they are only listed.",
    )
    base_url = UrlField(default="", help_text="By default the description's first server.")
    prefix = serializers.RegexField(
        r"\A[\w-]{0,32}\Z", allow_blank=True, default="", help_text="For the tools' names."
    )
    auth = ImportedAuth(default=None, allow_null=True)
    replace = serializers.BooleanField(default=False, help_text="Overwrite tools of the same names.")

    def validate_base_url(self, url: str) -> str:
        if {"?", "{", "}"} & set(url):
            raise serializers.ValidationError("Leave out the query and any braces. Each path is added to it.")
        return url


@dataclass(frozen=True)
class Imported:
    operation: Operation
    name: str
    #: None unless it was chosen.
    tool: Tool | None = None
    action: str | None = None


def import_operations(actor: Actor, data: Any) -> list[Imported]:
    """Returns every operation of the description."""
    actor.require(TOOLS.action)
    values = validated(ImportSerializer, data)
    # The transaction may be tried several times, so the description is read before it.
    found = _named(operations_of(_read(values["document"]), values["base_url"]), values["prefix"])
    for index, chosen in enumerate(values["operations"]):
        if chosen not in found:
            raise Invalid(
                {f"operations[{index}]": f"There is no such operation.{suggest(chosen, list(found))}"}
            )
        if problem := found[chosen].operation.problem:
            raise Invalid({f"operations[{index}]": f"{chosen}: {problem}"})
    if values["operations"]:
        found |= long_transactions.run(lambda: _save_all(actor, found, values), actor.workspace.governed())
    return list(found.values())


def _read(document: Any) -> Any:
    try:
        document = yaml_files.read(storable(document).encode()) if isinstance(document, str) else document
    except Invalid as error:
        raise error.under("document") from None
    return all_storable(document)


def _named(operations: list[Operation], prefix: str) -> dict[str, Imported]:
    """Gives each operation an id and a name that no other has."""
    found: dict[str, Imported] = {}
    names: set[str] = set()
    for operation in operations:
        name = operation.name_with(prefix)
        if operation.id in found or name in names:
            operation = replace(operation, id=f"{operation.method} {operation.path}")
        while name in names or is_id(name):
            name = replace(operation, id=f"{name}_{len(found)}").name_with("")
        found[operation.id] = Imported(operation, name)
        names.add(name)
    return found


def _save_all(actor: Actor, found: dict[str, Imported], values: dict[str, Any]) -> dict[str, Imported]:
    saved = {}
    for index, chosen in enumerate(values["operations"]):
        try:
            saved[chosen] = _save(actor, found[chosen], values)
        except Invalid as error:
            raise Invalid({f"operations[{index}]": f"{chosen}: {error.message}"}) from None
    return saved


def _save(actor: Actor, one: Imported, values: dict[str, Any]) -> Imported:
    auth = values["auth"]
    if auth and auth["type"] == "api_key" and "header" not in auth:
        described = [way["header"] for way in one.operation.auth if "header" in way]
        auth = validated(AuthSerializer, {**auth, "header": next(iter(described), None)})
    definition = {**(one.operation.tool or {}), "name": one.name, "auth": auth}
    earlier = Tool.lookup(one.name)
    tool, change = TOOLS.save(actor, _without_header(definition, (auth or {}).get("header", "")), earlier)
    if change == "updated" and not values["replace"]:
        message = f"There is already another tool named {one.name!r}. Give a prefix, or choose to replace it."
        raise SoitError(Code.CONFLICT, message, {"field": "prefix"})
    return replace(one, tool=tool, action=change.value)


def _without_header(definition: dict[str, Any], header: str) -> dict[str, Any]:
    """Some descriptions list the header that `auth` sets among the parameters too."""
    headers = definition["http"].get("headers", {})
    if (name := next((one for one in headers if one.lower() == header.lower()), None)) is None:
        return definition
    definition = deepcopy(definition)
    http, schema = definition["http"], definition["input_schema"]
    for argument in arguments_in(http["headers"].pop(name)):
        del schema["properties"][argument]
        schema["required"] = [one for one in schema["required"] if one != argument]
    http["styles"] = [
        one for one in http.get("styles", ()) if (one["part"], one["name"]) != ("headers", name)
    ]
    return definition
