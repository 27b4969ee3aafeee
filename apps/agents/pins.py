"""What a run reads beyond its version and input, fixed when it is created so that a replay sees the same."""

from typing import Any

from apps.agents.aliases import aliases_for
from apps.agents.models import KIND
from apps.knowledge import memory
from apps.knowledge.search import retrieval
from apps.ledger.access import rights
from apps.ledger.actions.threads import standing_runs
from apps.ledger.models import KNOWLEDGE_BASE, Level, Run, Subject
from apps.ledger.storage.run_files import ATTACHMENTS
from apps.llm.models import Model
from apps.tenancy.identity import present_actor
from apps.tools.http.request import offered_schema
from apps.tools.models import Skill, Tool, name_in
from apps.tools.skills import definitions

#: How many of a thread's earlier runs go into the model's history.
HISTORY_RUNS = 100
#: The ref of the tool that loads skills. Each call is routed to the skill that it names.
ANY_SKILL = f"{definitions.PREFIX}*"

#: The pinned key for what the caller supplied: its own `tools`, its `context` and `earlier` messages.
CLIENT = "client"
#: In one of those messages, it stands between the ref of a client's tool and a result that came too late.
LATE_RESULT = " did run after all: "

#: The arguments of an agent that is called as a tool.
DELEGATION = {
    "type": "object",
    "properties": {
        "input": {
            "type": "string",
            "minLength": 1,
            "description": "The whole request. The agent sees only this and the files attached to your own.",
        }
    },
    "required": ["input"],
}


def pin(run: Run, of_source: dict[str, Any] | None) -> dict[str, Any]:
    assert run.version is not None
    model = Model.lookup(run.version.spec["model"])
    remembered = standing_runs(run.thread).filter(erased_at=None) if run.thread else Run.objects.none()
    earlier = remembered.order_by("-id").values_list("id", flat=True)[:HISTORY_RUNS]
    return {
        "history": of_source["history"] if of_source else sorted(earlier),
        "fallbacks": model.fallback_refs if model else [],
        "tools": _offer(run, run.version.allowlist),
        **{name: of_source[name] for name in (CLIENT, ATTACHMENTS) if of_source and name in of_source},
    }


def plain_name(subject: Subject) -> str:
    return f"search_{subject.name}" if subject.kind == KNOWLEDGE_BASE else subject.name


def as_tool(subject: Subject, spec: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the description and argument schema with which a subject is offered as a tool."""
    if subject.kind == KNOWLEDGE_BASE:
        return retrieval.description_of(subject, spec), retrieval.schema_for_a_model(spec)
    if subject.kind == KIND:
        return spec.get("description") or f"Ask the agent {subject.name}.", DELEGATION
    schema = {**spec.get("input_schema", {}), "type": "object"}
    return spec.get("description") or f"Run the {subject.kind} {subject.name}.", schema


def _offer(run: Run, allowlist: list[str]) -> list[dict[str, Any]]:
    names = list(map(name_in, allowlist))
    found = {
        tool.ref: (tool.plain_name, tool.description, offered_schema(tool))
        for tool in Tool.present().filter(name__in=names)
        if tool.is_enabled
    }
    for subject in Subject.present().filter(name__in=names):
        is_closed = subject.restricted and not (
            (actor := present_actor(run.principal_id)) and rights.may(actor, subject, Level.VIEW)
        )
        spec = subject.published.spec if subject.published and not is_closed else {}
        found[subject.ref] = plain_name(subject), *as_tool(subject, spec)
    found |= memory.OFFERS
    bound = Skill.objects.filter(name__in=names).select_related("plugin").order_by("name")
    if listed := [skill for skill in bound if skill.ref in allowlist and skill.is_enabled]:
        found[ANY_SKILL], allowlist = (
            (definitions.LOADER, *definitions.loader_for(listed)),
            [*allowlist, ANY_SKILL],
        )
    aliases = aliases_for({ref: found[ref][0] for ref in allowlist if ref in found})
    return [
        {"ref": ref, "name": alias, "description": found[ref][1], "parameters": found[ref][2]}
        for ref, alias in aliases.items()
    ]
