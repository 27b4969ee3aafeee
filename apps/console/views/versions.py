import re
from difflib import SequenceMatcher
from itertools import groupby, zip_longest

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apps.agents.api import RollbackSerializer
from apps.agents.comparing import DRAFT, compare
from apps.agents.definitions import AGENTS
from apps.agents.services import roll_back
from apps.core.serializers import validated
from apps.tenancy.pages import actor_of

#: Some text, and whether it is what changed in its line.
Pieces = list[tuple[str, bool]]

_LONGEST_MARKED_LINE = 4000


def index(request: HttpRequest, name: str) -> HttpResponse:
    agent = AGENTS.find(actor_of(request), name)
    diff = compare(agent, request.GET.get("from", ""), request.GET.get("to", ""))
    versions = list(agent.versions.order_by("-number"))
    sides = [(DRAFT, "The draft"), *((version.number, f"Version {version.number}") for version in versions)]
    context = {
        "agent": agent,
        "diff": diff,
        "lines": _marked(diff.instructions),
        "versions": versions,
        "sides": sides,
    }
    return render(request, "console/versions.html", context)


@require_POST
def restore(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    AGENTS.authorise(actor, agent := AGENTS.find(actor, name))
    version = roll_back(
        actor, agent, validated(RollbackSerializer, {"version": request.POST.get("version")})["version"]
    )
    messages.success(request, f"New runs of {agent} now use {version}. The draft is as it was.")
    return redirect("console:agent_versions", agent.name)


def _marked(diff: list[str]) -> list[tuple[str, Pieces]]:
    """Instructions have long lines, so each changed one also shows which of its words changed."""
    lines: list[tuple[str, Pieces]] = []
    for is_change, group in groupby(diff, lambda line: line[0] in "+-"):
        block = list(group)
        if not is_change:
            lines += [(line[0], [(line[1:], False)]) for line in block]
            continue
        old, new = ([line[1:] for line in block if line[0] == sign] for sign in "-+")
        lines += [("-", _against(line, other)) for line, other in zip_longest(old, new[: len(old)])]
        lines += [("+", _against(line, other)) for line, other in zip_longest(new, old[: len(new)])]
    return lines


def _against(line: str, other: str | None) -> Pieces:
    if other is None or max(len(line), len(other)) > _LONGEST_MARKED_LINE:
        return [(line, False)]
    words, others = (re.findall(r"\w+\s*|\W\s*", text) for text in (line, other))
    changes = SequenceMatcher(None, words, others, autojunk=False).get_opcodes()
    return [("".join(words[start:end]), kind != "equal") for kind, start, end, _, _ in changes if end > start]
