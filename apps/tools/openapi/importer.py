"""Saves the chosen operations as tools: all of them, or none."""

from dataclasses import dataclass, replace
from typing import Any

from rest_framework import serializers

from apps.core import long_transactions
from apps.core.data import yaml_files
from apps.core.data.text import map_text, storable, suggest
from apps.core.drf.serializers import Distinct, Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.egress.urls import UrlField
from apps.tenancy.actors import Actor
from apps.tools.auth import AuthSerializer
from apps.tools.definitions import TOOLS
from apps.tools.models import Tool
from apps.tools.openapi.operations import Operation, operations_of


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
    auth = AuthSerializer(default=None, allow_null=True)
    replace = serializers.BooleanField(default=False, help_text="Overwrite tools of the same names.")


@dataclass(frozen=True)
class Imported:
    operation: Operation
    name: str
    #: None unless it was chosen.
    tool: Tool | None = None
    action: str | None = None


def import_operations(actor: Actor, data: Any) -> list[Imported]:
    """Returns every operation of the description."""
    return long_transactions.run(lambda: _import_operations(actor, data), actor.workspace.governed())


def _import_operations(actor: Actor, data: Any) -> list[Imported]:
    actor.require(TOOLS.action)
    values = validated(ImportSerializer, data)
    document = values["document"]
    try:
        document = yaml_files.read(storable(document).encode()) if isinstance(document, str) else document
    except Invalid as error:
        raise error.under("document") from None
    found: dict[str, Imported] = {}
    names: set[str] = set()
    for operation in operations_of(map_text(document, storable), values["base_url"]):
        name = operation.name_with(values["prefix"])
        if operation.id in found or name in names:
            operation = replace(operation, id=f"{operation.method} {operation.path}")
            name = replace(operation, id=f"{name}_{len(found)}").name_with("")
        found[operation.id] = Imported(operation, name)
        names.add(name)
    for index, chosen in enumerate(values["operations"]):
        if chosen not in found:
            raise Invalid(
                {f"operations[{index}]": f"There is no such operation.{suggest(chosen, list(found))}"}
            )
        try:
            found[chosen] = _save(actor, found[chosen], values)
        except Invalid as error:
            raise Invalid({f"operations[{index}]": f"{chosen}: {error.message}"}) from None
    return list(found.values())


def _save(actor: Actor, one: Imported, values: dict[str, Any]) -> Imported:
    if one.operation.tool is None:
        raise Invalid({"": one.operation.problem})
    definition, auth = {**one.operation.tool, "name": one.name, "auth": values["auth"]}, values["auth"] or {}
    earlier = Tool.lookup(one.name)
    tool, change = TOOLS.save(actor, _without_header(definition, auth.get("header", "")), earlier)
    if change == "updated" and not values["replace"]:
        message = f"There is already another tool named {one.name!r}. Give a prefix, or choose to replace it."
        raise SoitError(Code.CONFLICT, message, {"field": "prefix"})
    return replace(one, tool=tool, action=change.value)


def _without_header(definition: dict[str, Any], header: str) -> dict[str, Any]:
    """Some descriptions list the header that `auth` sets among the parameters too."""
    headers, schema = definition["http"].get("headers", {}), definition["input_schema"]
    if (name := next((one for one in headers if one.lower() == header.lower()), None)) is not None:
        del headers[name]
        schema["properties"].pop(name, None)
        schema["required"] = [one for one in schema["required"] if one != name]
    return definition
