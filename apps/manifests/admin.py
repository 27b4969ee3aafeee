from typing import Any

from apps.egress.policy import load_policy
from apps.manifests.cautions import cautions
from apps.tenancy.actors import Actor
from apps.tenancy.portal_pages import EditableAdmin


class DefinitionAdmin(EditableAdmin):
    """Gives the same warnings as `apply`."""

    search_fields = ("name",)

    def cautions(self, actor: Actor, row: Any) -> list[str]:
        return list(cautions(row, load_policy(actor.workspace)))
