from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.api.serializers.suites import ShownReport
from apps.console import confirmations
from apps.console.confirmations import Confirmation
from apps.console.forms.suites import CaseForm, ReviewForm, StartForm, SuiteForm
from apps.console.presenters import removals, trend
from apps.core.errors import Code, Invalid, SoitError
from apps.evals import case_access, case_import, cases, reports
from apps.evals.definitions import SUITES
from apps.ledger.access import rights
from apps.ledger.access.runs import find_run
from apps.ledger.models import Level, Run
from apps.tenancy.pages import actor_of

_SHOWN_REPORTS = 10


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    suites = SUITES.visible(actor).order_by("name")
    rows = [(suite, reports.visible(actor).filter(suite=suite).order_by("id").last()) for suite in suites]
    return render(request, "console/suites.html", {"suites": rows, "may_add": rights.may_edit_any(actor)})


def edit(request: HttpRequest, name: str | None = None) -> HttpResponse:
    actor = actor_of(request)
    suite = SUITES.find(actor, name) if name else None
    SUITES.authorise(actor, suite)
    form = SuiteForm(actor, suite, request.POST if request.method == "POST" else None)
    if form.is_bound and form.submit():
        messages.success(request, f"Saved {form.result}.")
        return redirect("console:suite", form.result.name)
    if suite is None:
        form.initial = {"subject": request.GET.get("for")}
    return render(request, "console/suite_settings.html", {"form": form, "suite": suite})


def delete(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    suite = SUITES.find(actor, name)
    SUITES.authorise(actor, suite)
    asked, back = removals.of_removing(actor, suite), reverse("console:suite", args=[suite.name])
    confirmations.carry_out(request, asked, lambda: SUITES.delete(actor, suite), back=back)
    messages.success(request, f"Deleted {suite}.")
    return redirect("console:suites")


def detail(request: HttpRequest, name: str, problems: dict[str, str] | None = None) -> HttpResponse:
    actor = actor_of(request)
    suite, is_start = SUITES.find(actor, name), request.method == "POST" and problems is None
    subject = reports.require_to_start(actor, suite) if is_start else suite.subject
    assert subject is not None
    form = StartForm(actor, suite, subject, request.POST if is_start else None)
    if is_start and form.submit():
        return redirect("console:report", form.result.id)
    recent = list(reports.visible(actor).filter(suite=suite).order_by("-id")[: 2 * trend.SLOTS])
    sources = Run.objects.filter(id__in=[case.get("source_run_id") for case in suite.cases])
    context = {
        "suite": suite,
        "subject": subject,
        "form": form,
        "may_edit": rights.may(actor, subject, Level.EDIT),
        "reports": recent[:_SHOWN_REPORTS],
        "trends": trend.trends_of(recent),
        "erased": set(sources.exclude(erased_at=None).values_list("id", flat=True)),
        "problems": problems,
    }
    return render(request, "console/suite.html", context)


@require_POST
def import_cases(request: HttpRequest, name: str) -> HttpResponse:
    actor, file = actor_of(request), request.FILES.get("file")
    try:
        done = case_import.import_cases(actor, SUITES.find(actor, name), file.read() if file else b"")
    except Invalid as error:
        return detail(request, name, error.problems)
    messages.success(
        request, f"Imported: {done.created} new, {done.updated} changed, {done.unchanged} as they were."
    )
    for warning in done.warnings:
        messages.warning(request, warning)
    return redirect("console:suite", name)


def case(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    suite = SUITES.find(actor, name)
    SUITES.authorise(actor, suite)
    present = cases.find(suite, request.GET["name"]) if "name" in request.GET else None
    if present and "remove" in request.POST:
        counts = {"Cases that the suite has left": len(suite.cases) - 1}
        summary = "Its input and expectations are removed for good. Earlier reports keep its results."
        asked = Confirmation(f"Remove the case {present['name']}?", "Remove", summary, counts)
        confirmations.carry_out(
            request, asked, lambda: cases.remove(actor, suite, present["name"]), back=request.get_full_path()
        )
        messages.success(request, f"Removed the case {present['name']}.")
        return redirect("console:suite", suite.name)
    if present and present.get("withheld"):
        raise SoitError(Code.FORBIDDEN, case_access.WITHHELD)
    form = CaseForm(actor, suite, present, request.POST if request.method == "POST" else None)
    if form.is_bound and form.submit():
        messages.success(request, f"Saved the case {form.result['name']}.")
        return redirect("console:suite", suite.name)
    return render(request, "console/suite_case.html", {"form": form, "suite": suite, "case": present})


def keep_run(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    run = find_run(actor, run_id)
    form = ReviewForm(actor, run, request.POST if request.method == "POST" else None)
    if form.is_bound and form.submit():
        suite, made, _ = form.result
        messages.success(request, f"Saved the case {made['name']}.")
        return redirect("console:suite", suite.name)
    return render(request, "console/review_case.html", {"form": form, "run": run})


def report(request: HttpRequest, report_id: str) -> HttpResponse:
    actor = actor_of(request)
    found = reports.find(actor, report_id)
    if request.method == "POST":
        reports.cancel(actor, found)
        return redirect("console:report", found.id)
    shown = ShownReport(actor, found)
    # Regressions come first, then failures, then fixes.
    pairs = sorted(
        shown.pairs,
        key=lambda pair: (
            pair.change != "regressed",
            pair.candidate.status not in ("failed", "error"),
            pair.change != "fixed",
        ),
    )
    context = {"report": found, "summary": shown.summary, "pairs": pairs}
    return render(request, "console/report.html", {**context, "may_cancel": reports.may_cancel(actor, found)})
