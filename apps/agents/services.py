from collections.abc import Mapping
from typing import Any

from django.db import transaction

from apps.agents.definitions import AGENTS, definition_in, spec_of
from apps.agents.models import Agent
from apps.core.errors import Code, Invalid, SoitError
from apps.core.serializers import validated
from apps.ledger.models import SubjectVersion
from apps.ledger.services import find_version, publish_version, restore_version
from apps.tenancy.actors import Actor


@transaction.atomic
def publish(
    actor: Actor, agent: Agent, definition: dict[str, Any] | None = None
) -> tuple[SubjectVersion, bool]:
    """Freezes the draft, or a checked `definition`. Returns the published version, and whether it is new."""
    AGENTS.authorise(actor, agent)
    actor.workspace.lock()
    agent = Agent.find(agent.id)
    return publish_version(actor, agent, spec_of(definition or AGENTS.describe(agent)))


@transaction.atomic
def roll_back(actor: Actor, agent: Agent, number: int) -> SubjectVersion:
    """Makes another version the published one, with the allowlist that it had. The draft stays as it is."""
    AGENTS.authorise(actor, agent)
    actor.workspace.lock()
    agent = Agent.find(agent.id)
    version = find_version(agent, number)
    try:
        validated(AGENTS.serializer, definition_in(version.spec))
    except Invalid as error:
        message = f"Version {number} uses something that is gone. {error.message}"
        raise SoitError(Code.CONFLICT, message, {"field": "version"}) from None
    restore_version(actor, agent, version)
    return version


def follow_pins(actor: Actor, digests: Mapping[str, str]) -> None:
    """Publishes each agent that is bound to a replaced pin once more, with nothing else changed."""
    for agent in Agent.present().exclude(published=None).order_by("name"):
        spec = agent.published.spec if agent.published else {}
        if pins := {ref: digests.get(ref, digest) for ref, digest in spec.get("pins", {}).items()}:
            publish_version(actor, agent, {**spec, "pins": pins})
