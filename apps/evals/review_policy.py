"""Whether a version that widens access needs a second person, and who that may be."""

from typing import Any

from django.db import transaction
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Definition, Distinct, validated
from apps.evals.models import ReleasePolicy
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change
from apps.tenancy.roles import Action, Role

ROLES = [Role.OWNER.value, Role.ADMIN.value, Role.DEV.value]


class ReleasePolicySerializer(Definition):
    require_review = serializers.BooleanField(
        default=False, help_text="A second person must approve each version that widens access."
    )
    reviewer_roles = Distinct(child=serializers.ChoiceField(ROLES), allow_empty=False, default=ROLES[:2])


def present() -> dict[str, Any]:
    defaults = validated(ReleasePolicySerializer, {})
    return dict(ReleasePolicy.objects.values(*defaults).first() or defaults)


def would_change(data: Any) -> bool:
    return validated(ReleasePolicySerializer, data) != present()


@transaction.atomic
def replace(actor: Actor, data: Any) -> Change:
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    policy, before = validated(ReleasePolicySerializer, data), present()
    if policy == before:
        return Change.UNCHANGED
    row, _ = ReleasePolicy.objects.update_or_create(workspace=actor.workspace, defaults=policy)
    audit.record(actor, "release_policy.updated", row, {**policy, "before": before})
    return Change.UPDATED
