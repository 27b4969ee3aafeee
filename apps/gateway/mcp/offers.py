"""A workspace's tools, agents, workflows and knowledge bases, as the tools of one MCP server."""

from dataclasses import dataclass
from typing import Any

from apps.agents.aliases import aliases_for
from apps.agents.pins import as_tool, plain_name
from apps.core.errors import not_found
from apps.knowledge.indexes import QUERY_SCHEMA
from apps.ledger.access import rights
from apps.ledger.models import KNOWLEDGE_BASE, Effect, Level, Subject
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision
from apps.tools.http.request import offered_schema
from apps.tools.models import McpServer, Tool


@dataclass(frozen=True)
class Offer:
    name: str
    source: Tool | Subject
    definition: dict[str, Any]

    def is_open_to(self, actor: Actor) -> bool:
        if isinstance(self.source, Subject):
            return actor.key_allows(self.source.ref) and rights.may(actor, self.source, Level.RUN)
        is_usable = self.source.is_enabled and not self.source.drift
        return is_usable and rights.may_call(actor, self.source.ref) and actor.key_allows(self.source.ref)


def all_in(actor: Actor, server: str) -> dict[str, Offer]:
    """Every offer by name. With `server`, only that MCP server's tools, under their own names."""
    offers = _offers(actor.workspace)
    if server not in offers:
        raise not_found("MCP server", server)
    return offers[server]


def open_to(actor: Actor, server: str) -> list[Offer]:
    return [offer for offer in all_in(actor, server).values() if offer.is_open_to(actor)]


def find(actor: Actor, server: str, name: str) -> Offer | None:
    """Finds an offer by name or ref, even one the actor may not call, so the gates record the refusal."""
    offers = all_in(actor, server)
    offer = offers.get(name) or next((one for one in offers.values() if one.source.ref == name), None)
    if offer and isinstance(offer.source, Subject) and rights.is_hidden(actor, offer.source):
        return None
    return offer


@per_revision
def _offers(workspace: Workspace) -> dict[str, dict[str, Offer]]:
    tools = list(Tool.present().order_by("name"))
    subjects = list(Subject.present().exclude(published=None).order_by("kind", "name"))
    # Names are chosen across all offers, so that a tool has the same name for every caller.
    names = aliases_for(
        {**{tool.ref: tool.plain_name for tool in tools}, **{one.ref: plain_name(one) for one in subjects}}
    )
    every = [
        *(_of_tool(names[tool.ref], tool) for tool in tools),
        *(_of_subject(names[one.ref], one) for one in subjects),
    ]
    of_servers = {
        server.name: [_of_tool(tool.own_name, tool) for tool in tools if tool.server_id == server.id]
        for server in McpServer.objects.all()
    }
    return {
        where: {offer.name: offer for offer in offers} for where, offers in {"": every, **of_servers}.items()
    }


def _of_tool(name: str, tool: Tool) -> Offer:
    hints = {"readOnlyHint": tool.effect == Effect.READ, "destructiveHint": tool.effect != Effect.READ}
    schema = {**offered_schema(tool), "type": "object"}
    return Offer(
        name,
        tool,
        {"name": name, "description": tool.description or name, "inputSchema": schema, "annotations": hints},
    )


def _of_subject(name: str, subject: Subject) -> Offer:
    assert subject.published is not None
    description, schema = as_tool(subject, subject.published.spec)
    # A client may be a program that knows the documents' metadata, so it is offered any filter.
    schema = QUERY_SCHEMA if subject.kind == KNOWLEDGE_BASE else schema
    definition = {"name": name, "description": description, "inputSchema": schema}
    if output := subject.published.spec.get("output_schema"):
        definition["outputSchema"] = {**output, "type": "object"}
    return Offer(name, subject, definition)
