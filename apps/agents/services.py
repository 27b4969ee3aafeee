"""Talks to an agent's draft, and asks an agent for another answer."""

from typing import Any

from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.core.bounded import work
from apps.ledger.actions import reruns
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import TRIAL, Run, SubjectVersion
from apps.ledger.subjects.versions import find_version
from apps.tenancy.actors import Actor


def try_draft(actor: Actor, agent: Agent, text: str, labels: Labels, **options: Any) -> Run:
    """Runs the draft, always in a sandbox: only a published version may have real effects."""
    version = AGENTS.freeze_for_trial(actor, agent)
    return start_run(actor, agent, text, labels, version=version, sandbox=True, **options)


def regenerate(actor: Actor, source: Run, labels: Labels, *, repeat_writes: bool = False) -> Run:
    """Answers a chat's last message again, with the agent as it is now."""
    reruns.require_to_regenerate(actor, source)
    return reruns.regenerate(actor, source, _present_version(actor, source), labels, repeat_writes)


@work.atomic
def _present_version(actor: Actor, source: Run) -> SubjectVersion:
    assert source.version is not None
    agent = AGENTS.find(actor, source.subject_id or "")
    if source.version.number == TRIAL:
        return AGENTS.freeze_for_trial(actor, agent)
    # A sandbox may be there to try one particular version.
    return source.version if source.sandbox else find_version(agent, None)
