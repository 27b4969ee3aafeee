"""Saves definitions and settings. The API, the manifest, the admin and the console all come through here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar

from django.db import transaction
from django.db.models import ProtectedError, QuerySet
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.crypto.fields import Encrypted
from apps.core.data.canonical import changes, differ
from apps.core.data.redaction import REDACTED
from apps.core.data.text import suggest
from apps.core.drf.serializers import Definition, Name, Strict, validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed
from apps.tenancy.models import Named, Scoped
from apps.tenancy.roles import Action

N = TypeVar("N", bound=Named)

#: For a reference to a definition that the same manifest got wrong. It is not a second mistake.
REFERS_TO_REFUSED = "It refers to a definition that has a mistake of its own."

#: Higher apps register functions here that take a ref and name their definitions that use it.
dependants: list[Callable[[str], Iterable[str]]] = []


class Change(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    DELETED = "deleted"


class NamedDefinition(Definition):
    """Its validated data are the row's attributes, and its writable fields are the manifest's."""

    id = serializers.CharField(read_only=True)
    name = Name()
    created_at = serializers.DateTimeField(read_only=True)
    updated_at = serializers.DateTimeField(read_only=True)


class Reference(serializers.CharField):
    """Another definition, given by name or id and shown by name."""

    def __init__(self, model: type[Named], **kwargs: Any) -> None:
        self.model = model
        super().__init__(**{"max_length": 100, **kwargs})

    def run_validation(self, data: Any = serializers.empty) -> Any:
        name = super().run_validation(data)
        if name is None or (row := self.model.lookup(name)) is not None:
            return name and row
        if (self.model, name.rpartition(":")[2]) in self.context.get("refused", ()):
            raise serializers.ValidationError(REFERS_TO_REFUSED)
        raise serializers.ValidationError(
            self.missing(name, list(self.model.present().values_list("name", flat=True)))
        )

    def missing(self, name: str, known: list[str]) -> str:
        return (
            f"There is no {self.model._meta.verbose_name} {name!r}.{suggest(name, known) or ' Add it first.'}"
        )

    def to_representation(self, value: Any) -> str:
        return str(value)


class NameOf(Reference):
    """Accepts a name or an id, and returns the name, for a reference that is stored as text."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        row = super().run_validation(data)
        return row and row.name


class Sibling(Reference):
    """A definition of the same kind, read as its name. In a manifest it may come later in the section."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if isinstance(data, str) and data.strip() in self.context.get("declared", {}):
            return data.strip()
        return super().run_validation(data).name


@dataclass(frozen=True)
class Section(Generic[N]):
    """One kind of definition: a section of the manifest, and a collection of the API."""

    key: str
    model: type[N]
    serializer: type[NamedDefinition]
    action: Action
    #: Objects in which a partial change keeps the fields that it does not name.
    merges: tuple[str, ...] = ()
    #: Fields that stay as they are when a definition leaves them out.
    sticky: ClassVar[tuple[str, ...]] = ()

    @property
    def kind(self) -> str:
        return _kind_of(self.model)

    def visible(self, actor: Actor) -> QuerySet[N]:
        return self.model.present()

    def declared(self, actor: Actor) -> QuerySet[N]:
        """The definitions that a manifest manages."""
        return self.visible(actor)

    def find(self, actor: Actor, name_or_id: str) -> N:
        if self.is_closed_to(actor, row := self.model.find(name_or_id)):
            raise not_found(self.kind, name_or_id)
        return self.as_seen_by(actor, row)

    def is_closed_to(self, actor: Actor, row: N) -> bool:
        return False

    def authorise(self, actor: Actor, row: N | None) -> None:
        """Raises unless the actor may change `row`, or add a definition if `row` is None."""
        actor.require(self.action)

    def usable_part(self, data: Any, warnings: list[str]) -> Any:
        """A manifest's definition without what is better left out than refused. `warnings` gets what."""
        return data

    def describe(self, row: N) -> dict[str, Any]:
        """The row as a manifest has it."""
        return {
            name: None if (value := field.get_attribute(row)) is None else field.to_representation(value)
            for name, field in _writable_fields(self.serializer).items()
        }

    @work.atomic
    def save(
        self, actor: Actor, data: Any, row: N | None = None, *, partial: bool = False, **context: Any
    ) -> tuple[N, Change]:
        """Creates a definition, or replaces `row`'s. With `partial`, absent fields keep their values."""
        self.authorise(actor, row)
        actor.workspace.lock()
        before: dict[str, Any] = {}
        access: dict[str, Any] = {}
        if row is not None:
            row = self.model.find(row.id)
            before, access = self.describe(row), _access_given_by(row)
            if isinstance(data, dict):
                data = self._patched(before, data) if partial else {"name": row.name, **data}
        values = validated(self.serializer, data, **context)
        self._check_name(values["name"], row)
        row = row or self.model()
        for attribute, value in values.items():
            setattr(row, attribute, value)
        self.check_change(actor, before, row)
        changed = changes(before, self.describe(row))
        if not changed:
            return row, Change.UNCHANGED
        change = Change.UPDATED if before else Change.CREATED
        row.save()
        audit.record(
            actor, f"{self.kind}.{change}", row, {"changes": self.for_the_audit(before, changed), **access}
        )
        _note_change(actor, row)
        return row, change

    def check_change(self, actor: Actor, before: dict[str, Any], row: N) -> None:
        """May refuse what `row` is about to become. `before` is empty if it is new."""

    def for_the_audit(self, before: dict[str, Any], changed: dict[str, Any]) -> dict[str, Any]:
        """The changes, without those to content, which could never be erased from an audit event."""
        content = {one.name for one in self.model._meta.fields if isinstance(one, Encrypted)}
        return {name: REDACTED if value and name in content else value for name, value in changed.items()}

    def as_seen_by(self, actor: Actor, row: N) -> N:
        """The row, or a copy without the parts that the actor may not read. `save` keeps those parts."""
        return row

    def delete(self, actor: Actor, row: N, along_with: Collection[Named] = ()) -> None:
        delete(actor, row, self.action, along_with)

    def _patched(self, before: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
        parts = [name for name in self.merges if isinstance(patch.get(name), dict) and before[name]]
        return {**before, **patch, **{name: {**before[name], **patch[name]} for name in parts}}

    def _check_name(self, name: str, row: N | None) -> None:
        if row is None and self.model.lookup(name):
            message = f"There is already a {self.kind} named {name!r}. Change that one, or pick another name."
            raise SoitError(Code.CONFLICT, message, {"field": "name"})
        if row is not None and name != row.name:
            raise Invalid(
                {"name": f"Allowlists and the ledger rely on names. Add a new {self.kind} instead."}
            )


@dataclass(frozen=True)
class Setting(ABC):
    """Configuration of which a workspace has exactly one: an object in the manifest and in the API."""

    key: str
    serializer: type[Strict]
    action: Action

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The current workspace's values, as a manifest has them."""

    @abstractmethod
    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        """Saves and audits `values`, which differ from `before`. The workspace is locked."""

    def validate(self, data: Any) -> dict[str, Any]:
        return validated(self.serializer, data)

    def defaults(self) -> dict[str, Any]:
        return self.validate({})

    def differs(self, values: dict[str, Any], before: dict[str, Any]) -> bool:
        return differ(values, before)

    def would_change(self, data: Any) -> bool:
        return self.differs(self.validate(data), self.describe())

    @work.atomic
    def replace(self, actor: Actor, data: Any) -> Change:
        """Replaces all the values. Those that `data` leaves out go back to their defaults."""
        actor.require(self.action)
        actor.workspace.lock()
        values, before = self.validate(data), self.describe()
        if not self.differs(values, before):
            return Change.UNCHANGED
        self.store(actor, values, before)
        return Change.UPDATED


@dataclass(frozen=True)
class RowSetting(Setting):
    """A setting that is one row of `model`, with a column for each field."""

    model: type[Scoped]

    def describe(self) -> dict[str, Any]:
        defaults = self.defaults()
        return dict(self.model.objects.values(*defaults).first() or defaults)

    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        row, _ = self.model.objects.update_or_create(workspace=actor.workspace, defaults=values)
        audit.record(actor, f"{self.key}.updated", row, {**values, "before": before})


@cache
def _writable_fields(serializer: type[NamedDefinition]) -> dict[str, Any]:
    """The serializer's writable fields. Safe to cache, since representing a row leaves no state in them."""
    return {name: field for name, field in serializer().fields.items() if not field.read_only}


def _kind_of(model: type[Named]) -> str:
    return str(model._meta.verbose_name).replace(" ", "_").lower()


def users_of(row: Named) -> list[str]:
    return [user for find in dependants for user in find(row.ref)]


@transaction.atomic
def delete(actor: Actor, row: Named, action: Action, along_with: Collection[Named] = ()) -> None:
    """Deletes a definition that nothing uses, apart from `along_with`, which go in the same transaction."""
    actor.require(action)
    actor.workspace.lock()
    kind = _kind_of(type(row))
    if users := users_of(row):
        going = {f"{_kind_of(type(other))} {other}" for other in (row, *along_with)}
        users = [user for user in users if user not in going]
    audit.record(actor, f"{kind}.deleted", row, _access_given_by(row))
    if not users:
        try:
            row.remove()
        except ProtectedError as error:
            users = [f"{user._meta.verbose_name} {user}" for user in error.protected_objects]
    if users:
        message = f"The {kind} {row.name!r} is used by {', '.join(sorted(users))}. Remove it there first."
        raise SoitError(Code.CONFLICT, message)
    _note_change(actor, row)


def _access_given_by(row: Named) -> dict[str, Any]:
    """For the audit, which must show who had access even once retention has removed earlier events."""
    return {"before": {name: getattr(row, name) for name in row.gives_access}} if row.gives_access else {}


def _note_change(actor: Actor, row: Named) -> None:
    actor.workspace.raise_revision()
    if row.is_policy:
        policy_changed(actor, actor.workspace)
