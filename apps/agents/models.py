from typing import Any

from django.db import models

from apps.core.models import JSONText
from apps.knowledge.models import MEMORY_REFS
from apps.ledger.models import KNOWLEDGE_BASE, Subject
from apps.tenancy.models import Scoped

KIND = "agent"


class Agent(Subject):
    """An agent. Its fields are the draft, and runs use only its published versions."""

    id_prefix = "agt"

    class Overflow(models.TextChoices):
        FAIL = "fail", "Fail the run"
        DROP_OLDEST = "drop_oldest", "Drop its oldest turns"

    description = models.TextField(blank=True)
    model = models.CharField(max_length=64)
    instructions = models.TextField(blank=True)
    tools = models.JSONField(default=list)
    #: The names of other agents, which it may call as tools.
    agents = models.JSONField(default=list)
    skills = models.JSONField(default=list, db_default=models.Value([], models.JSONField()))
    workflows = models.JSONField(default=list, db_default=models.Value([], models.JSONField()))
    knowledge = models.JSONField(default=list, db_default=models.Value([], models.JSONField()))
    #: By a knowledge base's name, the filter that each of its searches there must fit.
    knowledge_filters = models.JSONField(default=dict, db_default=models.Value({}, models.JSONField()))
    memory = models.BooleanField(default=False, db_default=False)
    output_schema = JSONText(null=True)
    max_iterations = models.PositiveSmallIntegerField(default=10)
    deadline_seconds = models.FloatField(null=True)
    temperature = models.FloatField(null=True)
    reasoning_effort = models.CharField(max_length=16, null=True)  # noqa: DJ001
    verify = models.BooleanField(default=False)
    context_overflow = models.CharField(max_length=16, choices=Overflow, default=Overflow.FAIL.value)

    class Meta:
        base_manager_name = Scoped.Meta.base_manager_name

    def save(self, **kwargs: Any) -> None:
        self.kind = KIND
        super().save(**kwargs)

    @property
    def refs(self) -> list[str]:
        """The refs of the model, tools and other definitions that the draft uses."""
        return [
            f"model:{self.model}",
            *self.tools,
            *(f"{KIND}:{name}" for name in self.agents),
            *(f"skill:{name}" for name in self.skills),
            *(f"workflow:{name}" for name in self.workflows),
            *(f"{KNOWLEDGE_BASE}:{name}" for name in self.knowledge),
            *(MEMORY_REFS if self.memory else ()),
        ]


def users_of(ref: str) -> list[str]:
    return [
        f"agent {agent}"
        for agent in Agent.present()
        if ref in agent.refs or (agent.published is not None and ref in agent.published.allowlist)
    ]
