"""The audit of all of a tenant's workspaces, as its admins see it: without content."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers

from apps.audit.models import AuditEvent
from apps.audit.search import EventQuery, search
from apps.core.errors import not_found
from apps.core.scope import unscoped
from apps.oversight.audit_facts import OF_DOCUMENTS, without_content
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


class TenantEventQuery(EventQuery):
    workspace = serializers.CharField(required=False, help_text="A name. By default, all of them.")


def events_for(actor: Actor, query: dict[str, Any]) -> QuerySet[AuditEvent]:
    """Read it under `unscoped`, and show only what `shown` makes of the rows."""
    actor.require(Action.AUDIT)
    workspaces = list(actor.workspace.governed())
    if "workspace" in query:
        workspaces = [one for one in workspaces if one.answers_to(query["workspace"])]
    if not workspaces:
        raise not_found("workspace", query["workspace"])
    with unscoped():
        events = search(query).filter(workspace_id__in=[one.id for one in workspaces])
    # A search would let a hidden name be guessed.
    return events.exclude(action__startswith=OF_DOCUMENTS) if query.keys() & {"q", "object"} else events


def shown(actor: Actor, events: Iterable[AuditEvent]) -> list[Any]:
    """Removes the events' content, in memory, and gives each the name of its `workspace`."""
    names, found = dict(actor.workspace.governed().values_list("id", "name")), list[Any](events)
    for event in found:
        facts = without_content({name: getattr(event, name) for name in ("action", "object_name", "details")})
        event.object_name, event.details = facts["object_name"], facts["details"]
        event.workspace = names[event.workspace_id]
    return found
