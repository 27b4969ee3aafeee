from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from apps.agents.models import Agent
from apps.ledger import rights
from apps.ledger.models import Level
from apps.llm.models import Model
from apps.tenancy.pages import actor_of

#: Each has a template of this name, which the tests run as it is shown.
SNIPPETS = {
    "openai.py": "OpenAI SDK",
    "anthropic.py": "Anthropic SDK",
    "agents.py": "OpenAI Agents SDK",
    "langchain.py": "LangChain",
    "claude-code.sh": "Claude Code",
    "mcp.json": "Other MCP clients",
    "ag-ui.mjs": "A front end, with AG-UI",
}


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    models = list(Model.objects.filter(kind=Model.Kind.CHAT).order_by("name").values_list("name", flat=True))
    asked = request.GET.get("model")
    agents = Agent.present().exclude(published=None).order_by("name")
    facts = {
        "url": settings.SOIT_PUBLIC_URL,
        "model": asked if asked in models else next(iter(models), "MODEL"),
        "agent": next((agent.name for agent in agents if rights.may(actor, agent, Level.RUN)), "AGENT"),
    }
    snippets = [
        (name, title, render_to_string(f"console/snippets/{name}.txt", facts).strip())
        for name, title in SNIPPETS.items()
    ]
    return render(request, "console/connect.html", {**facts, "models": models, "snippets": snippets})
