from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from apps.console.forms.base import RowForm
from apps.console.forms.derived import Derived
from apps.core.forms import in_order_of
from apps.evals.models import ReleasePolicy
from apps.evals.review_policy import RELEASE_POLICY
from apps.portal.base import EditableAdmin
from apps.tenancy.pages import actor_of


class ReleasePolicyForm(RowForm):
    serializer = RELEASE_POLICY.serializer

    require_review = Derived(
        label="Require a second person's review",
        help_text="Turning this off publishes the versions that only wait for one.",
    )
    reviewer_roles = Derived(
        label="Who may review",
        labels=str.capitalize,
        help_text="Never the one who published it. An owner can override the gate, with a reason.",
    )

    def describe(self) -> dict[str, Any]:
        return RELEASE_POLICY.describe()

    def perform(self) -> Any:
        roles = in_order_of(self.initial["reviewer_roles"], self.cleaned_data["reviewer_roles"])
        RELEASE_POLICY.replace(self.actor, {**self.cleaned_data, "reviewer_roles": roles})
        return "the release policy"


@admin.register(ReleasePolicy)
class ReleasePolicyAdmin(EditableAdmin):
    is_one_page = True
    row_form = ReleasePolicyForm

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        purpose = (
            "A version of an agent or a workflow widens access if it can reach a tool, host, secret, "
            "knowledge base or model that the published one cannot. It then waits under Console > Releases."
        )
        return self.edit(request, actor_of(request).workspace, "Release policy", purpose=purpose)
