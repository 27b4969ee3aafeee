"""Whether a version that widens access needs a second person, and who that may be."""

from rest_framework import serializers

from apps.core.drf.serializers import Definition, Distinct
from apps.evals.models import ReleasePolicy
from apps.tenancy.definitions import RowSetting
from apps.tenancy.roles import Action, Role

ROLES = [Role.OWNER.value, Role.ADMIN.value, Role.DEV.value]


class ReleasePolicySerializer(Definition):
    require_review = serializers.BooleanField(
        default=False, help_text="A second person must approve each version that widens access."
    )
    reviewer_roles = Distinct(child=serializers.ChoiceField(ROLES), allow_empty=False, default=ROLES[:2])


RELEASE_POLICY = RowSetting("release_policy", ReleasePolicySerializer, Action.GOVERN, model=ReleasePolicy)
