"""Knowledge bases, their documents, and a search box."""

from typing import Any

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.api.serializers.knowledge import NewDocumentSerializer, QuerySerializer
from apps.console import confirmations
from apps.console.confirmations import Confirmation
from apps.console.forms.documents import DocumentForm, FilterForm, NewDocumentsForm, filter_in, rows_of
from apps.console.forms.knowledge import KnowledgeBaseForm
from apps.core import loop
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid, SoitError
from apps.core.form_errors import message_for_a_page
from apps.core.limits import MAX_DOCUMENT_BYTES
from apps.knowledge import chunks, documents, indexes, readers
from apps.knowledge.definitions import KNOWLEDGE_BASES, state_of_index
from apps.knowledge.models import KIND, KnowledgeBase, State
from apps.knowledge.search import retrieval
from apps.ledger.access import rights
from apps.ledger.access.runs import visible_runs
from apps.ledger.actions.wait import wait_until_ended_or_blocked
from apps.ledger.labels import Labels
from apps.ledger.models import Level
from apps.observe.runs.details import show_run
from apps.tenancy.pages import actor_of

PAGE_SIZE = 50
SEARCH_SECONDS = 30

_UNREADY = Q(editions__state__in=[State.WAITING, State.BUILDING])
_FILTERS = {
    "failed": _UNREADY & Q(editions__run__ended_at__isnull=False),
    "unfinished": _UNREADY & Q(editions__run__ended_at=None),
}


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    size = Count("documents", filter=~Q(documents__in=readers.hidden_from(actor).values("id")))
    bases = KNOWLEDGE_BASES.visible(actor).annotate(size=size).order_by("name")
    return render(request, "console/knowledge_bases.html", {"bases": bases})


def edit(request: HttpRequest, name: str | None = None) -> HttpResponse:
    actor = actor_of(request)
    base = KNOWLEDGE_BASES.find(actor, name) if name else None
    KNOWLEDGE_BASES.authorise(actor, base)
    if (form := KnowledgeBaseForm(actor, base, request.POST if request.method == "POST" else None)).submit():
        messages.success(request, f"Saved {form.result}.")
        return redirect("console:knowledge_base", form.result.name)
    return render(request, "console/knowledge_settings.html", {"base": base, "form": form})


def detail(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    base = KNOWLEDGE_BASES.find(actor, name)
    context: dict[str, Any] = {"base": base, "most_bytes": MAX_DOCUMENT_BYTES}
    if request.method == "POST":
        rights.require(actor, base, Level.RUN if request.POST.get("action") == "search" else Level.EDIT)
        try:
            return redirect(reverse("console:knowledge_base", args=[base.name]) + _act(request, base))
        except SoitError as error:
            messages.error(request, message_for_a_page(error))
            context["given"] = request.POST
    searches = visible_runs(actor).filter(subject=base, mode=KIND)
    wanted: dict[str, Any] = {}
    if search := searches.filter(id=request.GET.get("search", "")).first():
        context["search"] = shown = show_run(actor, search)
        wanted = shown.input.get("filter", {}) if isinstance(shown.input, dict) else {}
    rows = FilterForm(request.POST)["filter"].value() or rows_of(wanted)
    context["filter"] = FilterForm(initial={"filter": rows})["filter"]
    return render(request, "console/knowledge_base.html", {**context, **_listing(request, base)})


def document(request: HttpRequest, name: str, document_id: str) -> HttpResponse:
    base = KNOWLEDGE_BASES.find(actor_of(request), name)
    try:
        standing = documents.find(actor_of(request), base, document_id)
    except SoitError as error:
        # Citations in old answers lead here.
        message = f"This document is not in {base}. It may have been deleted, or be for other readers."
        raise SoitError(error.code, message) from None
    context: dict[str, Any] = {"base": base, "standing": standing}
    if (edition := standing.live) is not None:
        readers.record_reading(actor_of(request), standing.document, "page")
        asked, offset = request.GET.get("chunk", ""), request.GET.get("offset", "")
        cited = edition.chunks.filter(id=asked).first()
        start = cited.position if cited else int(offset[:7]) if offset.isdecimal() else 0
        start -= start % PAGE_SIZE
        context |= {
            "passages": chunks.passages_of(edition, start, PAGE_SIZE),
            "is_outdated": asked and cited is None,
            "earlier": str(start - PAGE_SIZE) if start else "",
            "later": start + PAGE_SIZE if start + PAGE_SIZE < edition.chunk_count else "",
        }
    return render(request, "console/knowledge_document.html", context)


def add_documents(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    rights.require(actor, base := KNOWLEDGE_BASES.find(actor, name), Level.EDIT)
    form = NewDocumentsForm(actor, base, request.POST if request.method == "POST" else None, request.FILES)
    if form.submit():
        return redirect("console:knowledge_base", base.name)
    return render(request, "console/knowledge_document_settings.html", {"base": base, "form": form})


def edit_document(request: HttpRequest, name: str, document_id: str) -> HttpResponse:
    actor = actor_of(request)
    rights.require(actor, base := KNOWLEDGE_BASES.find(actor, name), Level.EDIT)
    row = documents.find(actor, base, document_id).document
    if (form := DocumentForm(actor, base, row, request.POST if request.method == "POST" else None)).submit():
        messages.success(request, f"Saved {row}. The next search obeys it.")
        return redirect("console:knowledge_document", base.name, row.id)
    context = {"base": base, "document": row, "form": form}
    return render(request, "console/knowledge_document_settings.html", context)


def _listing(request: HttpRequest, base: KnowledgeBase) -> dict[str, Any]:
    actor = actor_of(request)
    readable = readers.documents_of(actor, base)
    found = documents.of_base(actor, base).filter(_FILTERS.get(request.GET.get("only", ""), Q()))
    found = found.filter(name__icontains=request.GET.get("named", ""))
    if before := request.GET.get("before"):
        found = found.filter(id__lt=before)
    page = list(found.order_by("-id")[: PAGE_SIZE + 1])
    standings, state = documents.statuses_of(page[:PAGE_SIZE]), state_of_index(actor, base)
    counts = {name: readable.filter(condition).count() for name, condition in _FILTERS.items()}
    is_changing = any(not one.latest.run.has_ended for one in standings) or state["status"] == "building"
    return {
        "standings": standings,
        "older": page[PAGE_SIZE - 1].id if len(page) > PAGE_SIZE else None,
        "counts": {**counts, "all": readable.count()},
        "index": state,
        "is_changing": is_changing or counts["unfinished"],
    }


def _act(request: HttpRequest, base: KnowledgeBase) -> str:
    """Performs the posted action, and returns the query string of the page to redirect to."""
    actor, given = actor_of(request), request.POST
    match given.get("action"):
        case "search":
            query = {"query": validated(QuerySerializer, {"query": given.get("query")})["query"], "top_k": 10}
            if rows := FilterForm(given)["filter"].value():
                query["filter"] = filter_in(rows)
            run = retrieval.start(actor, base, query, Labels())
            loop.run(wait_until_ended_or_blocked(run.id, SEARCH_SECONDS))
            return f"?search={run.id}"
        case "upload":
            documents.add_uploads(actor, base, request.FILES.getlist("file"))
        case "fetch":
            documents.add_url(actor, base, **validated(NewDocumentSerializer, {"url": given.get("url")}))
        case "retry":
            documents.retry(actor, base, given.get("document", ""))
        case "delete":
            _delete_document(request, base, given.get("document", ""))
        case "reindex":
            indexes.resume(actor, base)
        case _:
            raise Invalid({"action": "Use one of: search, upload, fetch, retry, delete, reindex."})
    return ""


def _delete_document(request: HttpRequest, base: KnowledgeBase, document_id: str) -> None:
    standing = documents.find(actor_of(request), base, document_id)
    summary = "Its file is removed for good. Passages that earlier searches returned stay in their runs."
    counts = {"Chunks that searches no longer find": standing.live.chunk_count if standing.live else 0}
    asked = Confirmation(f"Delete {standing.document}?", "Delete", summary, counts)
    confirmations.carry_out(
        request, asked, lambda: documents.delete(actor_of(request), base, document_id), back=request.path
    )
    messages.success(request, "Deleted the document, with its chunks, vectors and file.")
