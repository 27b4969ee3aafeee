"""Cost centres: the names under which an organisation charges costs back."""

from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Strict
from apps.core.errors import Code, SoitError
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

#: In a filter or a statement, what has no cost centre. None can have this name.
UNALLOCATED = "(unallocated)"


class CostCenter(serializers.CharField):
    """A cost centre's name. None is stored as "", and shown as null."""

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("help_text", "What its costs are charged to from now on, such as CC-1042.")
        super().__init__(max_length=64, allow_blank=True, allow_null=True, **kwargs)

    def run_validation(self, data: Any = serializers.empty) -> str:
        name: str = super().run_validation(data) or ""
        if name and not (name[0].isalnum() and name.isprintable()):
            raise serializers.ValidationError("Write one line that starts with a letter or a digit.")
        return name

    def to_representation(self, value: Any) -> Any:
        return value or None


class CostCenterChange(Strict):
    cost_center = CostCenter(required=False)


def require_may_assign(actor: Actor) -> None:
    """Otherwise anyone could charge their calls to another team, and escape their own team's budget."""
    if not actor.can(Action.MANAGE_MEMBERS):
        message = "Only an admin or an owner may choose a cost centre. Without one, a key has its holder's."
        raise SoitError(Code.FORBIDDEN, message, {"field": "cost_center"})
