from django.db import transaction

from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.ledger.models import SubjectVersion
from apps.ledger.services import publish_version
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


@transaction.atomic
def publish(actor: Actor, agent: Agent) -> tuple[SubjectVersion, bool]:
    """Freezes the draft with its allowlist. Returns the published version, and whether it is new."""
    actor.require(Action.BUILD)
    actor.workspace.lock()
    agent = Agent.find(agent.id)
    return publish_version(actor, agent, {**AGENTS.describe(agent), "allowlist": agent.refs})
