"""Draws a page that any view may end in, such as an error, inside the menu of the side that it is on."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from apps.console import menu
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


def framed(request: HttpRequest, body: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    """Renders the template `body`. The context must have a `title`."""
    if _is_in_the_admin(request):
        template, shared = "admin/framed.html", admin.site.each_context(request)
    else:
        frame = "console/base.html" if hasattr(request, "actor") else "account/frame.html"
        template, shared = "console/framed.html", {"frame": frame, "account": request.user}
    return render(request, template, {**shared, **context, "body": body}, status=status)


def nearest_section(request: HttpRequest) -> dict[str, Any]:
    """The `title` and `link` of the menu's item that the request's path lies under, or else of Home."""
    if _is_in_the_admin(request):
        groups = admin.site.each_context(request)["sidebar_navigation"]
    else:
        groups = menu.groups(actor_of(request), "", {})
    above = [
        item
        for group in groups
        for item in group["items"]
        if request.path.startswith(item["link"])
        and (request.method != "GET" or request.get_full_path() != item["link"])
    ]
    home = {"title": "Home", "link": reverse("console:home")}
    return max(above, key=lambda item: len(item["link"]), default=home)


def _is_in_the_admin(request: HttpRequest) -> bool:
    return request.path.startswith("/admin/") and actor_of(request).can(Action.AUDIT)
