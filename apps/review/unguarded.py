"""Finds the writes and the agents that no rule holds back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Q

from apps.agents.models import KIND as AGENT
from apps.knowledge.models import RECALL, KnowledgeBase
from apps.ledger.models import CLIENT_TOOL_PREFIX, Effect, Run, Subject, ToolCall
from apps.policy.conditions import reads_provenance
from apps.policy.models import Rule
from apps.policy.snapshot import present_policy
from apps.review.findings import DAYS, Finding, Kind, counted, listed
from apps.review.fixes import AddRule
from apps.review.usage import Usage
from apps.schedules.models import Trigger
from apps.tenancy.models import Workspace
from apps.tools.client.settings import Source, settings_of
from apps.tools.models import Tool

_ASK = Rule.Action.REQUIRE_APPROVAL.value
#: SQLite uses the index of untrusted runs only for a filter on its column, so this has one that all pass.
_UNTRUSTED = Q(untrusted=True, conversation_id=None) | Q(untrusted=True, conversation_id__gte="")


class _Traits(NamedTuple):
    writes: bool = False
    reads_untrusted: bool = False
    reads_private: bool = False
    sends: bool = False


@dataclass(frozen=True)
class _Callees:
    workspace: Workspace
    #: By ref.
    known: dict[str, _Traits]

    @classmethod
    def of(cls, workspace: Workspace) -> "_Callees":
        known = {RECALL: _Traits(reads_private=True)}
        for tool in Tool.present():
            reads, has_credentials = tool.effect == Effect.READ, bool((tool.server or tool).secret_names)
            known[tool.ref] = _Traits(
                writes=not reads,
                reads_untrusted=tool.untrusted,
                reads_private=reads and (has_credentials or not tool.untrusted),
                # What fetches a stranger's page tells that stranger its address.
                sends=not reads or (tool.untrusted and not has_credentials),
            )
        for base in KnowledgeBase.present():
            is_untrusted = base.untrusted or base.editions.filter(url__gt="").exists()
            known[base.ref] = _Traits(reads_untrusted=is_untrusted, reads_private=True)
        return cls(workspace, known)

    def traits_of(self, ref: str) -> _Traits:
        if not ref.startswith(CLIENT_TOOL_PREFIX):
            return self.known.get(ref, _Traits())
        settings = settings_of(self.workspace, name := ref.removeprefix(CLIENT_TOOL_PREFIX))
        writes, is_built_in = settings.effect != Effect.READ, settings.source is Source.BUILT_IN
        # A coding agent's trusted writes stay on its own machine, and its shell can read any file there.
        sends = (writes and (settings.untrusted or not is_built_in)) or name == "WebFetch"
        is_a_shell = writes and settings.untrusted and is_built_in
        return _Traits(writes, settings.untrusted, is_a_shell or not (writes or settings.untrusted), sends)


def findings(workspace: Workspace, usage: Usage) -> Iterator[Finding]:
    callees, rules = (
        _Callees.of(workspace),
        [rule for rule in present_policy(workspace).rules if not rule.only_observes],
    )
    for ref, callers in usage.calls.items():
        if callees.traits_of(ref).writes and not any(rule.covers(ref) for rule in rules):
            who = listed([address for address, _ in callers.most_common()])
            times = counted(callers.total(), "time")
            evidence = f"It changes things, and was called {times} in {DAYS} days, by {who}."
            fix = AddRule.of(
                f"Calls to {ref} wait for approval.",
                named_for=f"approve-{_short(ref)}",
                tools=[ref],
                action=_ASK,
            )
            yield Finding(Kind.UNCOVERED_WRITE, ref, [evidence], fix)
    guards = [rule for rule in rules if _minds_untrusted_text(rule)]
    for agent in (*_own_agents(usage), *_outside_agents(usage)):
        if finding := _exposure_of(agent, callees, guards):
            yield finding


def _minds_untrusted_text(rule: Rule) -> bool:
    return rule.when.strip() == "true" or "run.untrusted" in rule.when or reads_provenance(rule.when)


class _Agent(NamedTuple):
    name: str
    #: All that it can call, through its children too.
    refs: Sequence[str]
    #: The triggers that give it untrusted input.
    triggers: Sequence[str]
    #: A filter for its recent runs.
    runs: Q


def _own_agents(usage: Usage) -> Iterator[_Agent]:
    subjects = {subject.ref: subject for subject in Subject.present().exclude(published=None)}
    for ref, subject in subjects.items():
        if subject.kind != AGENT:
            continue
        reached, waiting = set[str](), [ref]
        while waiting:
            version = subjects[one].published if (one := waiting.pop()) in subjects else None
            waiting += (new := set(version.allowlist if version else ()) - reached)
            reached |= new
        triggers = Trigger.objects.filter(agent=subject.name, untrusted=True)
        runs = Q(lineage__contains=subject.id, created_at__gte=usage.since)
        yield _Agent(ref, sorted(reached), [f"the trigger {one}" for one in triggers], runs)


def _outside_agents(usage: Usage) -> Iterator[_Agent]:
    """Nothing says what they could call, so this goes by what they did call."""
    called = defaultdict(list)
    for ref in sorted(ref for ref in usage.calls if ref.startswith(CLIENT_TOOL_PREFIX)):
        for address in usage.calls[ref]:
            called[address].append(ref)
    for address, refs in called.items():
        runs = Q(version=None, principal=address, created_at__gte=usage.since)
        yield _Agent(f"the agents that {address} runs", refs, [], runs)


def _exposure_of(agent: _Agent, callees: _Callees, guards: Iterable[Rule]) -> Finding | None:
    traits = {ref: callees.traits_of(ref) for ref in agent.refs}
    untrusted = [*agent.triggers, *(ref for ref, its in traits.items() if its.reads_untrusted)]
    private = [ref for ref, its in traits.items() if its.reads_private]
    sending = [
        ref for ref, its in traits.items() if its.sends and not any(rule.covers(ref) for rule in guards)
    ]
    if not (untrusted and private and sending):
        return None
    sent = ToolCall.objects.filter(
        run__in=Run.objects.filter(agent.runs, _UNTRUSTED),
        tool__in=sending,
        step__decisions__policy__run_untrusted=True,
        attempt_count__gt=0,
    )
    evidence = [
        f"It can read untrusted text from {listed(untrusted)}.",
        f"It can reach private data through {listed(private)}.",
        f"It can send data out with {listed(sending)}, and no rule asks what it has read.",
        f"In {DAYS} days it made {counted(sent.count(), 'such call')} after reading untrusted text.",
    ]
    description = f"After untrusted text, calls to {listed(sending)} wait for approval."
    fix = AddRule.of(
        description, named_for="after-untrusted-text", tools=sending, when="run.untrusted", action=_ASK
    )
    return Finding(Kind.EXPOSED_AGENT, agent.name, evidence, fix)


def _short(ref: str) -> str:
    return ref.rpartition(":")[2]
