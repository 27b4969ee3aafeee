from typing import Any

from django.db import transaction

from apps.ledger.access import grants
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.manifests import workspaces
from apps.manifests.sections import FORMAT, GRANTS, outline_for
from apps.policy import revisions
from apps.policy.models import Hold, Safety
from apps.policy.safety import SAFETY
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action
from apps.tenancy.tenants import workspaces_of


@transaction.atomic
def export(actor: Actor) -> dict[str, Any]:
    """Returns the workspace as a manifest. A subject appears as published, or else as its draft."""
    actor.require(Action.READ)
    actor.workspace.lock()
    outline = outline_for(actor.workspace)
    manifest: dict[str, Any] = {"soit": FORMAT, **{one.key: one.describe() for one in outline.settings}}
    for section in outline.sections:
        manifest[section.key] = [
            _entry(section, section.as_seen_by(actor, row))
            for row in sorted(section.declared(actor), key=str)
        ]
    if not actor.workspace.is_management:
        manifest[GRANTS] = [_without_nulls(grants.describe(grant)) for grant in grants.visible_grants(actor)]
        return manifest
    if not Safety.objects.exists():
        # Its defaults would bind every workspace.
        del manifest[SAFETY.key]
    others = sorted(workspaces_of(actor.workspace.tenant_id), key=str)
    return {**manifest, workspaces.WORKSPACES: list(map(workspaces.describe, others))}


def policy_of(workspace: Workspace, reader: Workspace) -> dict[str, Any]:
    """Its own policy, as its tenant sees it, or as one of its workspaces does. Have it in scope."""
    settings = (one for one in outline_for(workspace).settings if one.key in ("egress", "retention"))
    holds = Hold.objects.exclude(target=Hold.RESTORE).order_by("id")
    return {
        **{setting.key: setting.describe() for setting in settings},
        SAFETY.key: SAFETY.describe() if Safety.objects.exists() else None,
        **{
            section.key: [
                _entry(section, row)
                for row in sorted(section.model.present(), key=str)
                if reader.is_management or row.binds(reader)
            ]
            for section in revisions.SECTIONS
        },
        "holds": [{"target": one.target, "reason": one.reason, "placed_by": one.placed_by} for one in holds],
    }


def _entry(section: Section[Any], row: Any) -> dict[str, Any]:
    entry = section.describe(row)
    if isinstance(section, VersionedSection):
        entry = section.published_definition(row) or {**entry, "draft": True}
    return _without_nulls(entry)


def _without_nulls(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if value is not None}
