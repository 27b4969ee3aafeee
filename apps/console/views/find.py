"""The results of the search in the frame, in the console and the admin alike."""

from collections import Counter

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apps.console import search
from apps.console.frames import framed
from apps.core.errors import Invalid

LONGEST_TEXT = 200
_SUGGESTED = 8


def index(request: HttpRequest) -> HttpResponse:
    """With `suggest`, answers with only the first few results, for the list under the field."""
    text = " ".join(request.GET.get("find", "").split())
    if len(text) > LONGEST_TEXT:
        raise Invalid({"find": f"Use at most {LONGEST_TEXT} characters."})
    side = "Admin" if request.path.startswith("/admin/") else "Console"
    hits = search.find(request, search.Query(text), side) if text else []
    context = {"title": "Find", "sought": text, "hits": hits}
    if "suggest" in request.GET:
        return render(request, "frame/suggestions.html", {**context, "first": hits[:_SUGGESTED]})
    kinds = Counter((hit.kind, hit.side) for hit in hits if hit.kind != search.PAGE)
    is_cut = max(kinds.values(), default=0) >= search.MOST_OF_A_KIND
    return framed(request, "frame/found.html", {**context, "most": search.MOST_OF_A_KIND if is_cut else None})
