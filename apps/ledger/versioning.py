"""A section whose subjects have a draft and published versions."""

from collections.abc import Mapping
from typing import Any, ClassVar

from django.db import transaction

from apps.core.canonical import digest
from apps.core.errors import Code, Invalid, SoitError
from apps.core.serializers import validated
from apps.ledger.models import TRIAL, SubjectVersion
from apps.ledger.sections import S, SubjectSection, require_reach
from apps.ledger.services import find_version, publish_version, restore_version
from apps.tenancy.actors import Actor


class VersionedSection(SubjectSection[S]):
    #: What a diff compares line by line, and the fields that those lines or the allowlist tell of.
    text_name: ClassVar[str]
    diffed_elsewhere: ClassVar[tuple[str, ...]]

    def spec_of(self, definition: dict[str, Any]) -> dict[str, Any]:
        """What a version freezes. It has an `allowlist`."""
        raise NotImplementedError

    def text_of(self, definition: dict[str, Any]) -> str:
        raise NotImplementedError

    def definition_in(self, spec: dict[str, Any]) -> dict[str, Any]:
        """A version's spec as a draft. Fields that it does not have take their defaults."""
        return {name: spec.get(name, default) for name, default in self.describe(self.model()).items()}

    def published_definition(self, row: S) -> dict[str, Any] | None:
        if row.published is None:
            return None
        return {**self.definition_in(row.published.spec), "restricted": row.restricted}

    def has_unpublished_changes(self, row: S) -> bool:
        return row.published is None or self.spec_of(self.describe(row)) != row.published.spec

    @transaction.atomic
    def publish(
        self, actor: Actor, row: S, definition: dict[str, Any] | None = None
    ) -> tuple[SubjectVersion, bool]:
        """Freezes the draft, or a checked `definition`. Returns the published version, and if it is new."""
        row = self._locked(actor, row)
        return publish_version(actor, row, self.spec_of(definition or self.describe(row)))

    @transaction.atomic
    def freeze_for_trial(self, actor: Actor, row: S) -> SubjectVersion:
        """The draft, as a version that is in no list and can never be published."""
        row = self._locked(actor, row)
        spec = self.spec_of(self.describe(row))
        require_reach(actor, spec["allowlist"])
        same = {"subject": row, "number": TRIAL, "digest": digest(spec)}
        return SubjectVersion.objects.filter(**same).first() or SubjectVersion.objects.create(
            **same, spec=spec, published_by=actor.email
        )

    @transaction.atomic
    def roll_back(self, actor: Actor, row: S, number: int) -> SubjectVersion:
        """Makes another version the published one, with the allowlist that it had. The draft stays."""
        row = self._locked(actor, row)
        version = find_version(row, number)
        try:
            validated(self.serializer, self.definition_in(version.spec))
        except Invalid as error:
            message = f"Version {number} uses something that is gone. {error.message}"
            raise SoitError(Code.CONFLICT, message, {"field": "version"}) from None
        restore_version(actor, row, version)
        return version

    def follow_pins(self, actor: Actor, digests: Mapping[str, str]) -> None:
        """Publishes each one that is bound to a replaced pin once more, with nothing else changed."""
        for row in self.model.present().exclude(published=None).order_by("name"):
            spec = row.published.spec if row.published else {}
            if pins := {ref: digests.get(ref, pin) for ref, pin in spec.get("pins", {}).items()}:
                publish_version(actor, row, {**spec, "pins": pins})

    def _locked(self, actor: Actor, row: S) -> S:
        self.authorise(actor, row)
        actor.workspace.lock()
        return self.model.find(row.id)
