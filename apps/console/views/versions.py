"""The pages that agents and workflows share: versions, rollback and deletion."""

import re
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.api.serializers.versions import RollbackSerializer
from apps.console import confirmations
from apps.console.presenters import consequences, removals
from apps.core.drf.serializers import validated
from apps.ledger.subjects.differences import DRAFT, compare
from apps.ledger.subjects.sections import SubjectSection
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.tenancy.pages import actor_of

#: A diff line in pieces: each piece's text, and whether it changed.
Pieces = list[tuple[str, bool]]

_LONGEST_MARKED_LINE = 4000


def index(request: HttpRequest, name: str, section: VersionedSection[Any]) -> HttpResponse:
    subject = section.find(actor_of(request), name)
    diff = compare(section, subject, request.GET.get("from", ""), request.GET.get("to", ""))
    versions = list(subject.history.order_by("-number"))
    sides = [(DRAFT, "The draft"), *((version.number, f"Version {version.number}") for version in versions)]
    context = {
        "subject": subject,
        "diff": diff,
        "text_name": section.text_name,
        "lines": marked(diff.lines),
        "versions": versions,
        "sides": sides,
    }
    return render(request, "console/versions.html", context)


@require_POST
def restore(request: HttpRequest, name: str, section: VersionedSection[Any]) -> HttpResponse:
    actor = actor_of(request)
    subject = section.find(actor, name)
    section.authorise(actor, subject)
    number = validated(RollbackSerializer, {"version": request.POST.get("version")})["version"]
    asked, back = (
        consequences.of_rolling_back(subject, number),
        reverse(f"console:{subject.kind}_versions", args=[name]),
    )
    version = confirmations.carry_out(
        request, asked, lambda: section.roll_back(actor, subject, number), back=back
    )
    messages.success(request, f"New runs of {subject} now use {version}. The draft is as it was.")
    return redirect(f"console:{subject.kind}_versions", subject.name)


def delete(request: HttpRequest, name: str, section: SubjectSection[Any]) -> HttpResponse:
    actor = actor_of(request)
    subject = section.find(actor, name)
    section.authorise(actor, subject)
    asked, back = removals.of_removing(actor, subject), reverse(f"console:{subject.kind}", args=[name])
    confirmations.carry_out(request, asked, lambda: section.delete(actor, subject), back=back)
    messages.success(request, f"Deleted {subject}.")
    return redirect(f"console:{section.key}")


def marked(diff: list[str]) -> list[tuple[str, Pieces]]:
    """Splits diff lines into pieces that mark the changed words, since instructions have long lines."""
    lines: list[tuple[str, Pieces]] = []
    for is_change, group in groupby(diff, lambda line: line[0] in "+-"):
        block = list(group)
        if not is_change:
            lines += [(line[0], [(line[1:], False)]) for line in block]
            continue
        old, new = ([line[1:] for line in block if line[0] == sign] for sign in "-+")
        lines += [("-", _word_diff(line, other)) for line, other in zip_longest(old, new[: len(old)])]
        lines += [("+", _word_diff(line, other)) for line, other in zip_longest(new, old[: len(new)])]
    return lines


def _word_diff(line: str, other: str | None) -> Pieces:
    if other is None or max(len(line), len(other)) > _LONGEST_MARKED_LINE:
        return [(line, False)]
    words, others = (re.findall(r"\w+\s*|\W\s*", text) for text in (line, other))
    changes = SequenceMatcher(None, words, others, autojunk=False).get_opcodes()
    return [("".join(words[start:end]), kind != "equal") for kind, start, end, _, _ in changes if end > start]
