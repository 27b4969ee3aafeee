from typing import Any

from django import forms
from django.db.models import OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.core.errors import not_found
from apps.core.forms import ServiceForm
from apps.ledger.access import rights
from apps.ledger.access.runs import find_run, visible_runs
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import Level, Run, Thread
from apps.observe.runs.details import show_run
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action

SHOWN_THREADS = 20
SHOWN_RUNS = 30


class MessageForm(ServiceForm):
    message = forms.CharField(
        widget=forms.Textarea(
            {"rows": 2, "placeholder": "Message", "aria-label": "Message", "autofocus": True}
        )
    )

    def __init__(self, actor: Actor, agent: Agent, thread: Thread | None, data: Any) -> None:
        super().__init__(data)
        self.actor, self.agent, self.thread = actor, agent, thread

    def perform(self) -> Run:
        text = self.cleaned_data["message"].replace("\r\n", "\n")
        return start_run(self.actor, self.agent, text, Labels(), thread=self.thread.id if self.thread else "")


def index(request: HttpRequest) -> HttpResponse:
    if not rights.may_run_any(actor := actor_of(request)):
        actor.require(Action.RUN)
    published = Agent.present().exclude(published=None).order_by("name")
    agents = [agent for agent in published if rights.may(actor, agent, Level.RUN)]
    if len(agents) == 1:
        return redirect("console:chat", agents[0].name)
    return render(request, "console/chats.html", {"agents": agents})


def conversation(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    agent = AGENTS.find(actor, name)
    rights.require(actor, agent, Level.RUN)
    mine = Thread.objects.filter(subject=agent, principal_id=actor.user_id)
    thread = None
    if (asked := request.GET.get("thread")) and (thread := mine.filter(id=asked).first()) is None:
        raise not_found("thread", asked)
    form = MessageForm(actor, agent, thread, request.POST if request.method == "POST" else None)
    if form.is_bound and form.submit():
        return redirect(f"{reverse('console:chat', args=[agent.name])}?thread={form.result.thread_id}")
    runs = list(visible_runs(actor).filter(thread=thread).order_by("-id")[: SHOWN_RUNS + 1]) if thread else []
    opening = Run.objects.filter(thread=OuterRef("id")).order_by("id").values("input_summary")[:1]
    listed = mine.filter(id__lt=before) if (before := request.GET.get("before")) else mine
    threads = list(listed.annotate(opening=Subquery(opening)).order_by("-id")[: SHOWN_THREADS + 1])
    context = {
        "agent": agent,
        "form": form,
        "thread": thread,
        "threads": threads[:SHOWN_THREADS],
        "older": threads[SHOWN_THREADS - 1].id if len(threads) > SHOWN_THREADS else None,
        "exchanges": [show_run(actor, run) for run in reversed(runs[:SHOWN_RUNS])],
        "has_earlier": len(runs) > SHOWN_RUNS,
    }
    return render(request, "console/chat.html", context)


def exchange(request: HttpRequest, run_id: str) -> HttpResponse:
    """Renders one run as the chat shows it. The page fetches this again whenever the run changes."""
    actor = actor_of(request)
    return render(request, "console/exchange.html", {"shown": show_run(actor, find_run(actor, run_id))})
