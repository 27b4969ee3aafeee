"""The "Connect your app" page, with code snippets for SDKs and other clients."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from apps.agents.models import Agent
from apps.ledger.access import rights
from apps.ledger.models import Level
from apps.llm.models import Model
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action

#: Each has a template of this name, which the tests run as it is shown.
WITH_A_SIGN_IN = {
    "login.sh": "First, sign in the soit command",
    "claude-code-login.sh": "Models for Claude Code",
    "claude-code-mcp-login.sh": "Tools for Claude Code",
    "codex-login.sh": "Models for Codex",
    "codex-mcp-login.sh": "Tools for Codex",
    "mcp-login.json": "Tools for other MCP clients",
}
WITH_A_KEY = {
    "openai.py": "OpenAI SDK",
    "anthropic.py": "Anthropic SDK",
    "agents.py": "OpenAI Agents SDK",
    "langchain.py": "LangChain",
    "claude-code.sh": "Claude Code",
    "codex.sh": "Codex",
    "soit_client.py": "Your own functions, with soit_client",
    "claude-code-hooks.json": "Claude Code's hooks, for ~/.claude/settings.json",
    "codex-hooks.json": "Codex's hooks, for ~/.codex/hooks.json",
    "mcp.json": "Other MCP clients",
    "ag-ui.mjs": "A front end, with AG-UI",
}
#: Used when a model's context size is unknown. A client that assumes too much gets an error
#: instead of compacting its history.
ASSUMED_CONTEXT_TOKENS = 128_000


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    models = {
        one.name: one
        for one in Model.objects.filter(kind=Model.Kind.CHAT).select_related("provider").order_by("name")
        if not one.passes_names_through and (actor.can(Action.READ) or rights.may_call(actor, one.ref))
    }
    model = models.get(request.GET.get("model", "")) or next(iter(models.values()), None)
    context_tokens = model and model.upstream.context_tokens
    agents = Agent.present().exclude(published=None).order_by("name")
    facts = {
        "url": settings.SOIT_PUBLIC_URL,
        "workspace_id": actor.workspace.id,
        "model": model.name if model else "MODEL",
        "context_tokens": str(context_tokens or ASSUMED_CONTEXT_TOKENS),
        "agent": next((agent.name for agent in agents if rights.may(actor, agent, Level.RUN)), "AGENT"),
    }
    shown = {
        "models": list(models),
        "with_a_sign_in": _rendered(WITH_A_SIGN_IN, facts),
        "with_a_key": _rendered(WITH_A_KEY, facts),
        "is_context_assumed": model and not context_tokens,
    }
    return render(request, "console/connect.html", {**facts, **shown})


def _rendered(snippets: dict[str, str], facts: dict[str, str]) -> list[tuple[str, str, str]]:
    return [
        (name, title, render_to_string(f"console/snippets/{name}.txt", facts).strip())
        for name, title in snippets.items()
    ]
