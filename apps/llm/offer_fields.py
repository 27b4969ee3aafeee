"""What the serializers and sections of providers and models share about offers."""

from typing import Any, TypeVar

from rest_framework import serializers

from apps.core.drf.serializers import Distinct
from apps.core.errors import Invalid
from apps.llm.models import Offer, Offerable
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NamedDefinition, Section

Row = TypeVar("Row", bound=Offerable)


class OfferableSerializer(NamedDefinition):
    offered_to = Distinct(
        child=serializers.CharField(max_length=64),
        default=list,
        help_text="Only for a tenant's: the names or patterns of the workspaces that may use it.",
    )
    offer = serializers.ChoiceField(
        Offer.values, allow_blank=True, read_only=True, help_text="Empty unless it comes from the tenant."
    )


class OfferableSection(Section[Row]):
    def declared(self, actor: Actor) -> Any:
        return super().declared(actor).filter(offer="")

    def describe(self, row: Row) -> dict[str, Any]:
        described = super().describe(row)
        return {name: value for name, value in described.items() if value or name != "offered_to"}

    def check_change(self, actor: Actor, before: dict[str, Any], row: Row) -> None:
        row.require_its_own()
        # Saving one that the tenant has withdrawn makes it the workspace's own.
        row.offer = ""
        if row.offered_to and not actor.workspace.is_management:
            raise Invalid({"offered_to": "Only a tenant can offer this. Use its manifest, with --tenant."})
