from typing import Any

from django.db import transaction

from apps.agents.definitions import AGENTS, published_definition
from apps.egress.services import EgressSerializer, workspace_lists
from apps.manifests.sections import FORMAT, SECTIONS
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


@transaction.atomic
def export(actor: Actor) -> dict[str, Any]:
    """The workspace as a manifest. An agent appears as it is published, or as its draft if it never was."""
    actor.require(Action.READ)
    actor.workspace.lock()
    manifest: dict[str, Any] = {"soit": FORMAT, "egress": dict(EgressSerializer(workspace_lists()).data)}
    for section in SECTIONS:
        rows = sorted(section.model.present(), key=str)
        definitions = [
            (section is AGENTS and published_definition(row)) or section.describe(row) for row in rows
        ]
        manifest[section.key] = [
            {name: value for name, value in item.items() if value is not None} for item in definitions
        ]
    return manifest
