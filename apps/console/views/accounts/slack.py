"""Linking a Slack account, and undoing that."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.accounts.services import is_fresh
from apps.console import confirmations
from apps.core.forms import ServiceForm
from apps.notifications.models import SlackLinkOffer
from apps.notifications.slack import links
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of


class LinkForm(ServiceForm):
    is_atomic = False

    password = forms.CharField(
        label="Your SOIT password",
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "current-password"}),
        help_text="If you use single sign-on, sign in again instead, and then reopen the link.",
    )

    def __init__(self, actor: Actor, offered: SlackLinkOffer, data: object) -> None:
        super().__init__(data)
        self.actor, self.offered = actor, offered
        if is_fresh(actor.sign_in_id):
            del self.fields["password"]

    def perform(self) -> object:
        return links.link(self.actor, self.offered, self.cleaned_data.get("password", ""))


def link(request: HttpRequest, token: str) -> HttpResponse:
    offered = links.find_offer(token)
    form = LinkForm(actor_of(request), offered, request.POST if request.method == "POST" else None)
    if form.submit():
        messages.success(
            request, "Your Slack account is linked. Go back to Slack, and press the button again."
        )
        return redirect("console:notifications")
    return render(request, "console/link_slack.html", {"form": form, "offered": offered})


@require_POST
def unlink(request: HttpRequest, link_id: str) -> HttpResponse:
    actor = actor_of(request)
    found = links.find_link(actor, link_id)
    summary = f"Its clicks in Slack will no longer decide as {found.member}. Earlier decisions stay."
    asked = confirmations.Confirmation(f"Remove the link to @{found.slack_user_name}?", "Unlink", summary)
    back = reverse("console:notifications")
    confirmations.carry_out(request, asked, lambda: links.unlink(actor, link_id), back=back)
    messages.success(request, "That Slack account can no longer decide.")
    return redirect("console:notifications")
