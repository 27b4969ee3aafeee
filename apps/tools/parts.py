"""Sections whose definitions may belong to a plugin or a server, and what uses them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeVar

from django.db.models import QuerySet

from apps.core.errors import Code, SoitError
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section, dependants
from apps.tenancy.models import Named
from apps.tools.models import MCP_PREFIX, McpServer, Part, Plugin, Tool

P = TypeVar("P", bound=Part)


@dataclass(frozen=True)
class PartSection(Section[P]):
    #: Only the installer may change what a plugin brought.
    is_for_plugins: bool = False

    def declared(self, actor: Actor) -> QuerySet[P]:
        own = self.visible(actor).filter(plugin=None)
        return own.filter(server=None) if self.model is Tool else own

    def authorise(self, actor: Actor, row: P | None) -> None:
        super().authorise(actor, row)
        if row is not None and row.brought_by and not self.is_for_plugins:
            raise SoitError(
                Code.CONFLICT, f"{row.ref} comes with {row.brought_by}. Change or remove that instead."
            )

    def delete(self, actor: Actor, row: P, along_with: Collection[Named] = ()) -> None:
        self.authorise(actor, row)
        super().delete(actor, row, along_with)


def parts_of(plugin: Plugin) -> list[Part]:
    return [*plugin.tools.filter(server=None), *plugin.mcpservers.all(), *plugin.skills.all()]


def users_of(ref: str) -> list[str]:
    kind, _, name = ref.partition(":")
    if kind == "secret":
        rows = [*Tool.objects.filter(server=None), *McpServer.objects.all()]
        return [f"{row._meta.verbose_name} {row}" for row in rows if name in row.secret_names]
    if kind == "plugin":
        inner = [part.ref for part in parts_of(Plugin.find(name))]
    elif kind == "mcp_server":
        inner = [f"{MCP_PREFIX}{name}:*", *(tool.ref for tool in Tool.objects.filter(server__name=name))]
    else:
        return []
    return sorted({user for one in inner for find in dependants for user in find(one)})
