from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps.agents.definitions import AGENTS, has_unpublished_changes
from apps.console.forms import attachments
from apps.console.forms.agents import AgentForm
from apps.console.presenters import chat
from apps.console.views.chat import thread_in
from apps.console.views.releases import after_publishing
from apps.ledger.access import rights
from apps.ledger.models import Level
from apps.llm.models import Model
from apps.tenancy.pages import actor_of


def index(request: HttpRequest) -> HttpResponse:
    agents = [
        (agent, has_unpublished_changes(agent))
        for agent in AGENTS.visible(actor_of(request)).order_by("name")
    ]
    return render(request, "console/agents.html", {"agents": agents})


def edit(request: HttpRequest, name: str | None = None) -> HttpResponse:
    actor, is_post = actor_of(request), request.method == "POST"
    agent = AGENTS.find(actor, name) if name else None
    if is_post or agent is None:
        AGENTS.authorise(actor, agent)
    thread = thread_in(request, agent) if agent else None
    if thread is not None and not chat.is_with_draft(thread):
        return redirect(chat.url_of(thread))
    form = AgentForm(
        actor,
        agent,
        request.POST if is_post else None,
        thread=thread,
        uploads=request.FILES.getlist(attachments.FIELD),
    )
    if is_post and form.submit():
        if "publish" in request.POST:
            return redirect(after_publishing(request, form.result, form.release_id))
        if form.trial is None:
            messages.success(request, "Saved the draft.")
        thread = form.trial.thread if form.trial else thread
        return redirect(chat.url_of(thread)) if thread else redirect("console:agent", form.result.name)
    is_locked = agent is not None and not rights.may(actor, agent, Level.EDIT)
    for field in form.fields.values():
        field.disabled |= is_locked
    context: dict[str, object] = {
        "form": form,
        "agent": agent,
        "has_models": Model.objects.filter(kind=Model.Kind.CHAT).exists(),
    }
    if agent is not None:
        context |= {
            "has_draft": has_unpublished_changes(agent),
            "versions": agent.history.order_by("-number")[:5],
            "may_try": not is_locked,
            **chat.exchanges_of(actor, thread),
        }
    return render(request, "console/agent.html", context)
