"""The catalogue of tools, and the form that tries one."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps.agents.definitions import AGENTS
from apps.console.tool_trials import try_tool
from apps.ledger.actions.doubts import visible_calls
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tools.http.request import offered_schema
from apps.tools.models import Skill, Tool

SHOWN_CALLS = 10


def index(request: HttpRequest) -> HttpResponse:
    actor, words = actor_of(request), request.GET.get("q", "").strip().lower()
    users = _agents_by_ref(actor)
    tools = [
        tool for tool in Tool.present().order_by("name") if words in f"{tool.ref} {tool.description}".lower()
    ]
    skills = [
        skill
        for skill in Skill.objects.select_related("plugin").order_by("name")
        if words in f"{skill.ref} {skill.description}".lower()
    ]
    context = {
        "tools": [(tool, users.get(tool.ref)) for tool in tools],
        "skills": [(skill, users.get(skill.ref)) for skill in skills],
    }
    return render(request, "console/tools.html", {**context, "words": words})


def detail(request: HttpRequest, tool_id: str) -> HttpResponse:
    actor, tool = actor_of(request), Tool.find(tool_id)
    trial = try_tool(request, tool, request.POST if request.method == "POST" else None)
    if trial.waiting_run_id:
        return redirect("console:run", trial.waiting_run_id)
    context = {
        "tool": tool,
        "trial": trial,
        "schema": offered_schema(tool),
        "users": _agents_by_ref(actor).get(tool.ref),
        "calls": visible_calls(actor).filter(tool=tool.ref).order_by("-id")[:SHOWN_CALLS],
    }
    return render(request, "console/tool.html", context, status=trial.status)


def _agents_by_ref(actor: Actor) -> dict[str, list[str]]:
    """Maps each ref to the names of the agents whose published versions may call it."""
    users: dict[str, list[str]] = {}
    for agent in AGENTS.visible(actor).order_by("name"):
        for ref in agent.published.allowlist if agent.published else ():
            users.setdefault(ref, []).append(agent.name)
    return users
