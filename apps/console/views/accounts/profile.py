"""A person's own keys, workspaces, password and notifications."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.accounts.services import change_password
from apps.console import confirmations
from apps.console.forms.base import KeyForm, RowForm, WorkspaceForm
from apps.console.presenters import removals
from apps.core.errors import not_found
from apps.manifests.key_warnings import warnings_for_key
from apps.notifications import mail
from apps.notifications.models import NEWS, Topic
from apps.notifications.slack import links
from apps.tenancy import keys, members
from apps.tenancy.authentication import WORKSPACE_SESSION_KEY
from apps.tenancy.identity import memberships_of
from apps.tenancy.models import ApiKey
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import ROLE_ACTIONS, Action


class PasswordForm(RowForm):
    is_atomic = False

    current_password = forms.CharField(
        strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"})
    )
    new_password = forms.CharField(
        strip=False,
        max_length=1024,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 8 characters. Your other sign-ins will end.",
    )

    def perform(self) -> None:
        current, new = self.cleaned_data["current_password"], self.cleaned_data["new_password"]
        change_password(self.actor.membership.user, current, new, keep_sign_in_id=self.actor.sign_in_id)


def _bind(form: type[RowForm], request: HttpRequest) -> RowForm:
    return form(actor_of(request), None, request.POST if request.method == "POST" else None)


def api_keys(request: HttpRequest) -> HttpResponse:
    form = _bind(KeyForm, request)
    if form.submit():
        return _keys_page(request, KeyForm(actor_of(request)), **about_new_key(*form.result))
    return _keys_page(request, form)


@require_POST
def rotate_key(request: HttpRequest, key_id: str) -> HttpResponse:
    actor, overlap = actor_of(request), {"overlap_seconds": request.POST.get("overlap_seconds")}
    key, token = keys.rotate_key(actor, keys.find_key(actor, key_id), overlap)
    return _keys_page(request, KeyForm(actor), **about_new_key(key, token))


def about_new_key(key: ApiKey, token: str) -> dict[str, Any]:
    """The context of `new_key.html`."""
    return {"new_key": token, "counts_as_yours": bool(key.maker_id), "key_warnings": warnings_for_key(key)}


def _keys_page(request: HttpRequest, form: RowForm, **context: Any) -> HttpResponse:
    actor = actor_of(request)
    rows = [(key, keys.may_rotate(actor, key)) for key in keys.visible_keys(actor).order_by("-id")]
    return render(request, "console/api_keys.html", {"form": form, "keys": rows, **context})


@require_POST
def revoke_key(request: HttpRequest, key_id: str) -> HttpResponse:
    actor = actor_of(request)
    key = keys.find_key(actor, key_id)
    asked, back = removals.of_removing(actor, key, "Revoke"), reverse("console:api_keys")
    confirmations.carry_out(request, asked, lambda: keys.revoke_key(actor, key), back=back)
    messages.success(request, f"Revoked {key}.")
    return redirect("console:api_keys")


def workspaces(request: HttpRequest) -> HttpResponse:
    if (form := _bind(WorkspaceForm, request)).submit():
        request.session[WORKSPACE_SESSION_KEY] = form.result.id
        return redirect("admin:index")
    return render(request, "console/workspaces.html", {"form": form})


@require_POST
def switch(request: HttpRequest) -> HttpResponse:
    """Switches workspace. From the admin, the user stays in the admin if their new role allows it."""
    wanted = request.POST.get("to", "")
    roles = {member.workspace_id: member.role for member in memberships_of(actor_of(request).user_id)}
    if wanted not in roles:
        raise not_found("workspace", wanted)
    request.session[WORKSPACE_SESSION_KEY] = wanted
    stays = request.POST.get("side") == "admin" and Action.AUDIT in ROLE_ACTIONS[roles[wanted]]
    return redirect("admin:index" if stays else "console:home")


def leave(request: HttpRequest) -> HttpResponse:
    actor, back = actor_of(request), reverse("console:workspaces")
    confirmations.carry_out(request, removals.of_leaving(actor), lambda: members.leave(actor), back=back)
    messages.success(request, f"You have left {actor.workspace.title}.")
    return redirect("console:home")


def password(request: HttpRequest) -> HttpResponse:
    if (form := _bind(PasswordForm, request)).submit():
        request.user = user = form.actor.membership.user
        update_session_auth_hash(request, user)
        messages.success(request, "Changed your password.")
        return redirect("console:home")
    return render(request, "console/password.html", {"form": form})


class NotificationsForm(RowForm):
    topics = forms.MultipleChoiceField(
        label="Mail me about",
        choices=[choice for choice in Topic.choices if choice[0] in NEWS],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="In this workspace, and only where it is yours to decide, or your own run, call or budget.",
    )

    def describe(self) -> dict[str, Any]:
        return {"topics": [topic for topic in NEWS if topic not in mail.muted_by(self.actor)]}

    def perform(self) -> Any:
        mail.mute(
            self.actor,
            {"muted": [topic for topic in NEWS if topic not in self.cleaned_data["topics"]]},
        )


def notifications(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    form = NotificationsForm(actor, actor.membership, request.POST if request.method == "POST" else None)
    if form.is_bound and form.submit():
        messages.success(request, "Saved.")
        return redirect("console:notifications")
    linked = list(links.visible_links(actor).order_by("-id"))
    context = {
        "form": form,
        "is_on": settings.SOIT_MAIL is not None,
        "slack_links": linked,
        "slack_apps": links.apps_in_use() if linked else (),
    }
    return render(request, "console/notifications.html", context)
