from typing import Any

from django.db import models

from apps.ledger.models import Subject
from apps.tenancy.models import Scoped

KIND = "agent"


class Agent(Subject):
    """Its own fields are the draft. Runs use only published versions."""

    id_prefix = "agt"

    description = models.TextField(blank=True)
    model = models.CharField(max_length=64)
    instructions = models.TextField(blank=True)
    tools = models.JSONField(default=list)
    max_iterations = models.PositiveSmallIntegerField(default=10)

    class Meta:
        base_manager_name = Scoped.Meta.base_manager_name

    def save(self, **kwargs: Any) -> None:
        self.kind = KIND
        super().save(**kwargs)

    @property
    def refs(self) -> list[str]:
        """What the draft would be allowed to call."""
        return [f"model:{self.model}", *self.tools]


def users_of(ref: str) -> list[str]:
    return [
        f"agent {agent}"
        for agent in Agent.present()
        if ref in agent.refs or (agent.published is not None and ref in agent.published.allowlist)
    ]
