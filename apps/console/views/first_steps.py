from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps.console.presenters import checklist
from apps.tenancy.pages import actor_of


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    if request.method != "POST":
        context = {"checklist": checklist.checklist_for(actor), "is_closed": checklist.is_closed(actor)}
        return render(request, "console/first_steps.html", context)
    if "show" in request.POST:
        checklist.reopen(actor)
    else:
        checklist.close(actor)
        messages.success(request, "The first steps are hidden, for you only.")
    return redirect("console:home")
