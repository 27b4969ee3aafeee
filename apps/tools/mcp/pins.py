"""Pins what a server offers, notices when that drifts, and lets an owner accept the difference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.data.canonical import digest
from apps.core.data.text import clip, suggest
from apps.core.drf.serializers import Distinct, Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.outbox import services as outbox
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import users_of
from apps.tenancy.roles import Action
from apps.tools.mcp.tool_list import Listing
from apps.tools.models import McpServer, Tool

NEW = "new"

#: Hooks that higher apps register. Each gets the new digests of the replaced pins, by tool ref.
on_accepted: list[Callable[[Actor, Mapping[str, str]], None]] = []


class PinsToAccept(Strict):
    tools = Distinct(
        child=serializers.CharField(max_length=300), required=False, help_text="By default all that differ."
    )
    digest = serializers.CharField(
        required=False, help_text="The `drift_digest` that you saw. If it is another now, this is refused."
    )


@dataclass(frozen=True)
class Difference:
    tool: str
    #: `new`, `changed` or `removed`.
    change: str
    pinned: dict[str, Any] | None
    offered: dict[str, Any] | None


def drift_of(server: McpServer) -> list[Difference]:
    pinned = {tool.own_name: tool.pin for tool in server.pinned.all()}
    sides = (
        (name, pinned.get(name), server.offered.get(name)) for name in sorted({*pinned, *server.offered})
    )
    return [
        Difference(
            name,
            NEW if old is None else Tool.Drift.REMOVED.value if new is None else Tool.Drift.CHANGED.value,
            old,
            new,
        )
        for name, old, new in sides
        # Compare digests, since in Python True == 1.
        if digest(old) != digest(new)
    ]


def drift_digest(server: McpServer) -> str:
    return digest(server.offered)


def suggested_effect(definition: dict[str, Any]) -> str:
    hints = definition.get("annotations")
    # `idempotentHint` says that equal arguments are safe to repeat, which is as good as honouring a key.
    for hint, effect in (("readOnlyHint", Effect.READ), ("idempotentHint", Effect.IDEMPOTENT)):
        if isinstance(hints, dict) and hints.get(hint) is True:
            return effect.value
    return Effect.WRITE.value


@transaction.atomic
def record(author: audit.Author, read: McpServer, listing: Listing) -> McpServer | None:
    """Stores a server's tool listing. An owner's first sync pins every tool.

    Returns None if the server's definition has changed since `read` was loaded.
    """
    read.workspace.lock()
    server = McpServer.objects.filter(name=read.name, url=read.url).first()
    if server is None or server.auth != read.auth:
        return None
    now, before = timezone.now(), drift_digest(server)
    server.next_sync_at = now + timedelta(seconds=server.sync_seconds)
    if listing.error and not server.last_error and not isinstance(author, Actor):
        facts = {"server_id": server.id, "server": server.name, "code": listing.error.code}
        outbox.publish("mcp_server.unreadable", facts)
    server.last_error = clip(listing.error.message, 2000) if listing.error else ""
    if listing.error is None:
        server.offered, server.unusable, server.synced_at = listing.tools, listing.unusable, now
        if isinstance(author, Actor):
            server.read_as = author.membership
        if server.protocol != listing.protocol:
            server.protocol = listing.protocol
            server.workspace.raise_revision()
        if server.pinned_at is None and isinstance(author, Actor):
            server.pinned_at = now
            _pin(author, server, drift_of(server))
        elif drift_digest(server) != before:
            _note_drift(author, server)
    server.save(update_fields=_FOUND)
    return server


_FOUND = [
    "next_sync_at",
    "last_error",
    "offered",
    "unusable",
    "synced_at",
    "read_as",
    "protocol",
    "pinned_at",
]


def _note_drift(author: audit.Author, server: McpServer) -> None:
    changes = {one.tool: one.change for one in drift_of(server)}
    for tool in server.pinned.all():
        if tool.drift != (drift := changes.get(tool.own_name, "")):
            Tool.objects.filter(id=tool.id).update(drift=drift)
    server.workspace.raise_revision()
    if changes:
        listed = [{"tool": name, "change": change} for name, change in changes.items()]
        audit.record(author, "mcp_server.drifted", server, {"changes": listed})
        outbox.publish(
            "mcp_server.drifted", {"server_id": server.id, "server": server.name, "changes": listed}
        )


@transaction.atomic
def accept(actor: Actor, server: McpServer, data: Any) -> McpServer:
    """Pins the tools as last listed.

    It does not list them again, so it pins nothing that was not reviewable.
    """
    actor.require(Action.GOVERN)
    values = validated(PinsToAccept, data)
    actor.workspace.lock()
    server = McpServer.find(server.id)
    if values.get("digest", drift_digest(server)) != drift_digest(server):
        raise SoitError(
            Code.CONFLICT, "The server's tools have changed again since. Look at the difference once more."
        )
    drift = {one.tool: one for one in drift_of(server)}
    names = [name.removeprefix(f"mcp_tool:{server.name}:") for name in values.get("tools", drift)]
    for index, name in enumerate(names):
        if name not in drift and name not in server.offered:
            raise Invalid({f"tools[{index}]": f"The server offers no such tool.{suggest(name, list(drift))}"})
    chosen = [drift[name] for name in names if name in drift]
    if "tools" not in values:
        chosen = [one for one in chosen if one.offered is not None or not users_of(_row(server, one.tool))]
    _pin(actor, server, chosen)
    return server


def _pin(actor: Actor, server: McpServer, differences: list[Difference]) -> None:
    replaced: dict[str, str] = {}
    for one in differences:
        tool = _row(server, one.tool)
        if one.offered is None:
            if users := users_of(tool):
                raise SoitError(
                    Code.CONFLICT, f"{tool.ref} is used by {', '.join(sorted(users))}. Remove it there first."
                )
            tool.delete()
            continue
        tool.pin, tool.drift = one.offered, ""
        tool.description, tool.input_schema = (
            one.offered.get("description", ""),
            one.offered.get("inputSchema", {"type": "object"}),
        )
        apply_settings(tool, server)
        replaced |= {tool.ref: tool.pin_digest} if one.pinned is not None else {}
    if differences:
        listed = [
            {"tool": one.tool, "change": one.change, "digest": digest(one.offered)} for one in differences
        ]
        audit.record(actor, "mcp_server.pinned", server, {"changes": listed})
        actor.workspace.raise_revision()
    for listener in on_accepted if replaced else ():
        listener(actor, replaced)


def apply_settings(tool: Tool, server: McpServer) -> None:
    """Saves the tool with the owner's settings for it. The server's own hints set nothing."""
    defaults = {
        "effect": Effect.WRITE.value,
        "timeout_seconds": server.timeout_seconds,
        "max_attempts": None,
        "price": None,
        "url_arguments": UrlArguments.CHECK.value,
        "untrusted": server.untrusted,
    }
    vars(tool).update({**defaults, **server.tool_settings.get(tool.own_name, {})}, plugin_id=server.plugin_id)
    tool.save()


def _row(server: McpServer, own_name: str) -> Tool:
    name = f"{server.name}:{own_name}"
    return server.pinned.filter(name=name).first() or Tool(name=name, kind=Tool.Kind.MCP, server=server)
