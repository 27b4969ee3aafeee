from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.console.views.versions import marked
from apps.core.errors import Invalid
from apps.core.form_errors import message_for_a_page
from apps.evals import authors, releases, reports
from apps.evals.models import Release
from apps.evals.review_policy import RELEASE_POLICY
from apps.ledger.access import rights
from apps.ledger.models import Level, Subject
from apps.ledger.subjects.differences import compare
from apps.tenancy.pages import actor_of

PAGE_SIZE = 50


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    rows = releases.visible(actor).order_by("-id")
    before = request.GET.get("before", "")
    ended = list(rows.exclude(ended_at=None).filter(**{"id__lt": before} if before else {})[: PAGE_SIZE + 1])
    context = {
        "releases": [*([] if before else rows.filter(ended_at=None)), *ended[:PAGE_SIZE]],
        "yours": releases.awaiting(actor),
        "older": ended[PAGE_SIZE - 1].id if len(ended) > PAGE_SIZE else None,
        "policy": RELEASE_POLICY.describe(),
    }
    return render(request, "console/releases.html", context)


def detail(request: HttpRequest, release_id: str) -> HttpResponse:
    actor = actor_of(request)
    release = releases.find(actor, release_id)
    if request.method == "POST":
        try:
            _act(request, release)
        except Invalid as error:
            messages.error(request, message_for_a_page(error))
        return redirect("console:release", release.id)
    section, before = (
        reports.SECTIONS[release.subject.kind],
        release.baseline.number if release.baseline else 0,
    )
    diff = compare(section, release.subject, str(before), str(release.version.number))
    context = {
        "release": release,
        "access": {
            part: found for part, found in releases.access_for(actor, release).items() if any(found.values())
        },
        "reports": release.reports.select_related("baseline").order_by("-id"),
        "diff": diff,
        "lines": marked(diff.lines),
        "text_name": section.text_name,
        "policy": RELEASE_POLICY.describe(),
        "may_review": releases.may(releases.require_to_review, actor, release),
        "may_override": releases.may(releases.require_to_override, actor, release),
        "may_withdraw": releases.may(releases.require_to_withdraw, actor, release),
    }
    if release.status == Release.State.AWAITING_REVIEW:
        context |= {"authors": authors.emails_of(release), "has_a_reviewer": releases.has_a_reviewer(release)}
    return render(request, "console/release.html", context)


def _act(request: HttpRequest, release: Release) -> None:
    actor, given = actor_of(request), request.POST
    match given.get("action"):
        case "override":
            releases.override(actor, release, {"reason": given.get("reason", "")})
        case "withdraw":
            releases.withdraw(actor, release)
        case "approve" | "reject" as action:
            releases.review(actor, release, {"note": given.get("note", "")}, approves=action == "approve")
        case _:
            rights.require(actor, release.subject, Level.EDIT)
            raise Invalid({"": "Use one of the page's buttons."})


def after_publishing(request: HttpRequest, subject: Subject, release_id: str | None) -> str:
    """Returns the URL to show after publishing: the release if any, or else the subject's page."""
    if release_id is not None:
        return reverse("console:release", args=[release_id])
    messages.success(request, f"Published {subject}, {Subject.find(subject.id).published}.")
    return reverse(f"console:{subject.kind}", args=[subject.name])
