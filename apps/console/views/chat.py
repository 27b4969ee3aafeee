from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apps.agents import services
from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.console import confirmations
from apps.console.forms import attachments
from apps.console.presenters import chat
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.core.forms import ServiceForm
from apps.ledger.access import rights
from apps.ledger.access.runs import find_run
from apps.ledger.actions import chats
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import Level, Run, Thread
from apps.observe.runs.chats import ChatQuery, history, summarise
from apps.observe.runs.details import show_run
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action

SHOWN_THREADS = 20


class MessageForm(ServiceForm):
    message = forms.CharField(
        required=False,
        widget=forms.Textarea(
            {"rows": 2, "placeholder": "Message", "aria-label": "Message", "autofocus": True}
        ),
    )

    def __init__(
        self, actor: Actor, agent: Agent, thread: Thread | None, data: Any, uploads: attachments.Uploads
    ) -> None:
        super().__init__(data)
        self.actor, self.agent, self.thread, self.uploads = actor, agent, thread, uploads

    def perform(self) -> Run:
        text, files = attachments.message_with(self.cleaned_data["message"], self.uploads)
        if not text:
            raise Invalid({"": "Type a message, or attach a file."})
        thread = self.thread.id if self.thread else ""
        return start_run(self.actor, self.agent, text, Labels(), thread=thread, attachments=files)


def index(request: HttpRequest) -> HttpResponse:
    if not rights.may_run_any(actor := actor_of(request)):
        actor.require(Action.RUN)
    published = Agent.present().exclude(published=None).order_by("name")
    agents = [agent for agent in published if rights.may(actor, agent, Level.RUN)]
    if len(agents) == 1:
        return redirect("console:chat", agents[0].name)
    return render(request, "console/chats.html", {"agents": agents, **_history(request)})


def conversation(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    agent = AGENTS.find(actor, name)
    rights.require(actor, agent, Level.RUN)
    thread = thread_in(request, agent)
    if thread is not None and chat.is_with_draft(thread):
        return redirect(chat.url_of(thread))
    posted = request.POST if request.method == "POST" else None
    form = MessageForm(actor, agent, thread, data=posted, uploads=request.FILES.getlist(attachments.FIELD))
    if form.is_bound and form.submit():
        return redirect(chat.url_of(form.result.thread))
    context = {"agent": agent, "form": form, **chat.exchanges_of(actor, thread), **_history(request, agent)}
    return render(request, "console/chat.html", context)


def exchange(request: HttpRequest, run_id: str) -> HttpResponse:
    """Renders one run as the chat shows it. The page fetches this again whenever the run changes."""
    actor = actor_of(request)
    return render(request, "console/exchange.html", {"shown": show_run(actor, find_run(actor, run_id))})


@require_POST
def regenerate(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    run = find_run(actor, run_id)
    asked = chat.of_repeating_writes(actor, run)
    try:
        services.regenerate(actor, run, Labels(), repeat_writes=confirmations.is_confirmed(request, asked))
    except SoitError as error:
        if error.code.status != Code.CONFLICT.status or run.thread is None:
            raise
        if error.details.get("field") == "repeat_writes":
            raise confirmations.Unconfirmed(asked, chat.url_of(run.thread)) from None
        messages.error(request, error.message)
    assert run.thread is not None
    return redirect(chat.url_of(run.thread))


@require_POST
def rename(request: HttpRequest, thread_id: str) -> HttpResponse:
    thread = chats.find(actor := actor_of(request), thread_id)
    try:
        chats.rename(actor, thread, {"title": request.POST.get("title", "")}, scrub_all)
    except Invalid as error:
        messages.error(request, f"The chat was not renamed. {' '.join(error.problems.values())}")
    return redirect(chat.url_of(thread))


def delete(request: HttpRequest, thread_id: str) -> HttpResponse:
    thread = chats.find(actor := actor_of(request), thread_id)
    act = partial(chats.delete, actor, thread)
    confirmations.carry_out(request, chat.of_deleting(thread), act, back=chat.url_of(thread))
    messages.success(request, "Deleted the chat.")
    return redirect("console:chat", str(thread.subject))


def thread_in(request: HttpRequest, agent: Agent) -> Thread | None:
    """The reader's own chat with the agent that the address names, if it names one."""
    if not (asked := request.GET.get("thread")):
        return None
    if (thread := chats.find(actor_of(request), asked)).subject_id != agent.id:
        raise not_found("chat", asked)
    return thread


def _history(request: HttpRequest, agent: Agent | None = None) -> dict[str, Any]:
    q = validated(ChatQuery, {"q": request.GET.get("q", "")})["q"]
    threads = history(actor_of(request), agent=agent.name if agent else "", q=q)
    if before := request.GET.get("before"):
        threads = threads.filter(id__lt=before)
    found = list(threads.order_by("-id")[: SHOWN_THREADS + 1])
    older = found[SHOWN_THREADS - 1].id if len(found) > SHOWN_THREADS else None
    return {"q": q, "chats": summarise(found[:SHOWN_THREADS]), "older": older}
