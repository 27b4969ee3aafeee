"""How a definition refers to an agent, a workflow or a knowledge base."""

from collections.abc import Mapping, Sequence
from typing import Any

from rest_framework import serializers

from apps.core.data.text import suggest
from apps.core.ids import is_id
from apps.ledger.models import KINDS, Subject
from apps.tenancy.definitions import REFERS_TO_REFUSED


class SubjectName(serializers.CharField):
    """Accepts a subject's name or id, and returns its name.

    A manifest may also name a subject that it defines further down, which the context lists as `announced`.
    """

    def __init__(self, kind: str = "", **kwargs: Any) -> None:
        """By default the kind is the field's name."""
        self._kind = kind
        super().__init__(**{"max_length": 100, **kwargs})

    def to_internal_value(self, data: Any) -> str:
        given = super().to_internal_value(data)
        self.run_validators(given)
        kind = self._kind or self.field_name
        subjects = Subject.present().filter(kind=kind)
        if found := subjects.filter(**{"id" if is_id(given) else "name": given}).first():
            return found.name
        refused = self.context.get("refused", ())
        if any(issubclass(model, Subject) and name == given for model, name in refused):
            raise serializers.ValidationError(REFERS_TO_REFUSED)
        if f"{kind}:{given}" in self.context.get("announced", ()):
            return given
        hint = suggest(given, list(subjects.filter(restricted=False).values_list("name", flat=True)))
        raise serializers.ValidationError(f"There is no {kind} {given!r}.{hint or ' Add it first.'}")


def subject_among(values: Mapping[str, Any], kinds: Sequence[str] = KINDS) -> tuple[str, str]:
    """Returns the kind and name of the subject that `values` names. There must be exactly one."""
    named = [(kind, values[kind]) for kind in kinds if values.get(kind)]
    if len(named) != 1:
        listed = f"{', '.join(kinds[:-1])} and {kinds[-1]}"
        raise serializers.ValidationError({kinds[0]: f"Give exactly one of {listed}."})
    return named[0]
