from typing import Any

from django.db import transaction

from apps.ledger.access import grants
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.manifests.sections import FORMAT, GRANTS, SECTIONS, SETTINGS
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.roles import Action


@transaction.atomic
def export(actor: Actor) -> dict[str, Any]:
    """Returns the workspace as a manifest. A subject appears as published, or else as its draft."""
    actor.require(Action.READ)
    actor.workspace.lock()
    manifest: dict[str, Any] = {"soit": FORMAT, **{setting.key: setting.describe() for setting in SETTINGS}}
    for section in SECTIONS:
        manifest[section.key] = [
            _entry(section, section.as_seen_by(actor, row))
            for row in sorted(section.declared(actor), key=str)
        ]
    manifest[GRANTS] = [_without_nulls(grants.describe(grant)) for grant in grants.visible_grants(actor)]
    return manifest


def _entry(section: Section[Any], row: Any) -> dict[str, Any]:
    entry = section.describe(row)
    if isinstance(section, VersionedSection):
        entry = section.published_definition(row) or {**entry, "draft": True}
    return _without_nulls(entry)


def _without_nulls(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if value is not None}
