from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.ledger import differences
from apps.ledger.differences import DRAFT, Comparison

__all__ = ["DRAFT", "Comparison", "compare"]


def compare(agent: Agent, old: str = "", new: str = "") -> Comparison:
    return differences.compare(AGENTS, agent, old, new)
