"""Picks or freezes the version that a test or a replay tries: a draft, or a version with another model."""

from typing import Any

from apps.core.errors import Invalid
from apps.ledger.models import TRIED, Subject, SubjectVersion
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.ledger.subjects.versions import find_version, require_to_try
from apps.tenancy.actors import Actor

#: By a subject's kind. The apps that own them add theirs.
sections: dict[str, VersionedSection[Any]] = {}


def version_to_try(
    actor: Actor, subject: Subject, base: SubjectVersion | None, model: str | None
) -> tuple[SubjectVersion, int | None]:
    """Tries `base`, or with None the draft, with `model` in place of its own.

    Also returns the number of the version that it is based on, or None for a draft that has changes.
    """
    if (section := sections.get(subject.kind)) is None:
        raise Invalid({"model" if model else "version": "Only an agent or a workflow can be tried so."})
    row = section.model.find(subject.id)
    if base is None and section.has_unpublished_changes(row):
        definition, number = section.describe(row), None
    else:
        base = base or find_version(row, None)
        require_to_try(actor, base)
        if model is None:
            return base, base.based_on
        definition, number = section.definition_in(base.spec), base.based_on
    spec = section.spec_of(section.with_model(definition, model) if model else definition)
    if model and f"model:{model}" not in spec["allowlist"]:
        raise Invalid({"model": f"{subject} has no llm node of its own, so there is no model to replace."})
    if model:
        spec = {**spec, TRIED: {"version": number, "model": model}}
    return section.freeze_for_trial(actor, row, spec), number
