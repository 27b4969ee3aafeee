"""Pages for a user's sessions, second factor and account. They work without a workspace."""

from collections.abc import Callable
from typing import Any

import segno
from django import forms
from django.conf import settings
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from apps.accounts import audit_events, factors, links, services, sessions
from apps.accounts.models import User, live_sign_ins
from apps.audit.services import INSTANCE
from apps.console import confirmations
from apps.console.presenters import consequences, removals
from apps.core.data.text import storable
from apps.core.errors import Code, Invalid, SoitError
from apps.core.forms import ServiceForm
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import account_closure, recovery
from apps.tenancy.identity import Credential, memberships_of
from apps.tenancy.pages import account_page, credential_of

SHOWN_ATTEMPTS = 20


class AccountForm(ServiceForm):
    """Passes its fields to a service. Not atomic, since the service records failed attempts too."""

    is_atomic = False

    def __init__(self, data: Any, service: Callable[..., Any]) -> None:
        super().__init__(data)
        self._service = service

    def perform(self) -> Any:
        return self._service(**self.cleaned_data)


class FirstProofForm(AccountForm):
    """For a step that verifies an address. If the account may be squatted, it asks whether it was."""

    def __init__(self, data: Any, service: Callable[..., Any], *, may_be_squatted: bool) -> None:
        super().__init__(data, service)
        if may_be_squatted:
            self.fields["is_mine"] = forms.BooleanField(
                label="I set up this account myself, and nobody gave me its password",
                error_messages={"required": "Tick this if it is true. If it is not, take the account over."},
            )

    def perform(self) -> Any:
        self.cleaned_data.pop("is_mine", None)
        return super().perform()


class CodeField(forms.CharField):
    def __init__(self, **kwargs: Any) -> None:
        attributes = {
            "autocomplete": "one-time-code",
            "autofocus": True,
            "class": "code",
            "spellcheck": "false",
        }
        super().__init__(max_length=64, widget=forms.TextInput(attributes), **kwargs)


class CodeForm(AccountForm):
    code = CodeField(help_text="The one that your app shows now.")


class PresenceForm(AccountForm):
    """Asks for the password again before a sensitive change, unless the sign-in is recent."""

    password = forms.CharField(
        required=False,
        strip=False,
        max_length=1024,
        widget=forms.PasswordInput({"autocomplete": "current-password"}),
    )

    def __init__(self, data: Any, service: Callable[..., Any], credential: Credential) -> None:
        super().__init__(data, lambda **given: service(credential.user, credential.sign_in_id, **given))
        if services.is_fresh(credential.sign_in_id):
            del self.fields["password"]
        elif not credential.user.has_usable_password():
            self.fields[
                "password"
            ].help_text = "Your account has none. Sign out and in again, and come back here."


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


@account_page
def overview(request: HttpRequest, credential: Credential) -> HttpResponse:
    user = credential.user
    if request.method == "POST":
        messages.success(request, _change(request, credential))
        return redirect("security")
    with in_workspace(INSTANCE):
        history = list(audit_events.sign_in_history(user).order_by("-id")[:SHOWN_ATTEMPTS])
    with unscoped():
        suspended = [(one, recovery.other_owners(one)) for one in recovery.suspended_memberships(user)]
    memberships, live = memberships_of(user.id), list(live_sign_ins().filter(user=user).order_by("-id"))
    places = {one.id: one.workspace for one in memberships}
    context = {
        "suspended": suspended,
        "sessions": [one for one in live if not one.app],
        "apps": [(one, places.get(one.member_id)) for one in live if one.app],
        "history": history,
        "codes_left": factors.recovery_codes_left(user),
        "has_mail": settings.SOIT_MAIL is not None,
        "others": [one for one in memberships if not credential.actor or one != credential.actor.membership],
    }
    return _page(request, credential, "account/security.html", **context)


def _change(request: HttpRequest, credential: Credential) -> str:
    user, live = credential.user, live_sign_ins().filter(user=credential.user)
    if sign_in_id := storable(request.POST.get("end", "")):
        asked = consequences.of_ending_sessions("End this session?", live.filter(id=sign_in_id))
        confirmations.carry_out(request, asked, lambda: sessions.end_one(user, sign_in_id), back=request.path)
        return "That session has ended."
    if workspace_id := request.POST.get("keep"):
        recovery.choose_memberships(user, {"keep": [workspace_id]})
        return "You stay in that workspace."
    if workspace_id := storable(request.POST.get("leave", "")):
        return _leave_suspended(request, user, workspace_id)
    match request.POST.get("action"):
        case "end_others":
            own = credential.sign_in_id
            asked = consequences.of_ending_sessions("End all your other sessions?", live.exclude(id=own))
            confirmations.carry_out(
                request, asked, lambda: sessions.end_all(user, but=own), back=request.path
            )
            return "Your other sessions have ended."
        case "verify":
            links.ask_for_verification(user)
            return f"A link is on its way to {user.email}."
        case "keep":
            account_closure.keep(user)
            return "Your account stays open."
    raise Invalid({"action": "Use one of: end_others, verify, keep."})


def _leave_suspended(request: HttpRequest, user: User, workspace_id: str) -> str:
    with unscoped():
        member = recovery.suspended_memberships(user).filter(workspace_id=workspace_id).first()
    if member is None:
        raise SoitError(Code.CONFLICT, "That workspace no longer waits for your choice. Reload the page.")
    with in_workspace(member.workspace_id):
        asked = removals.of_leaving_suspended(member)
    confirmations.carry_out(
        request,
        asked,
        lambda: recovery.choose_memberships(user, {"leave": [workspace_id]}),
        back=request.path,
    )
    return f"You have left {member.workspace}."


@account_page
def second_factor(request: HttpRequest, credential: Credential) -> HttpResponse:
    user, sign_in_id, data = credential.user, credential.sign_in_id, posted(request)
    begun = factors.begun(user, sign_in_id)
    form: AccountForm
    if user.mfa_since:
        service = factors.disable if "remove" in request.POST else factors.renew_recovery_codes
        form = CodeForm(data, lambda code: service(user, code))
        form.fields["code"].help_text = "From your authenticator app, or one of your recovery codes."
    elif begun:
        form = CodeForm(data, lambda code: factors.confirm(user, sign_in_id, code))
    else:
        form = PresenceForm(data, factors.begin, credential)
    if not form.submit():
        picture = begun and segno.make(begun.otpauth_url).svg_data_uri(scale=4, light="#fff")
        return _page(
            request, credential, "account/second_factor.html", form=form, begun=begun, picture=picture
        )
    if isinstance(form.result, list):
        return _page(request, credential, "account/recovery_codes.html", codes=form.result)
    return redirect("security" if user.mfa_since else "second_factor")


@never_cache
def verify(request: HttpRequest, token: str) -> HttpResponseBase:
    """Verifies an email address. Only a POST uses up the token, since mail scanners open links too."""
    if request.method == "POST" or credential_of(request):
        return _verify(request, token=token)
    return render(request, "account/verify.html", {"takeover_url": reverse("reset_password", args=[token])})


@account_page
def _verify(request: HttpRequest, credential: Credential, token: str) -> HttpResponse:
    user = credential.user
    form = FirstProofForm(
        posted(request),
        lambda: recovery.verify_email(user, token, set_up_by_me=True),
        may_be_squatted=user.may_be_squatted,
    )
    if form.submit():
        messages.success(request, "Your address is verified.")
        return redirect("security")
    takeover_url = user.may_be_squatted and reverse("reset_password", args=[token])
    return render(
        request, "account/verify.html", {"form": form, "account": user, "takeover_url": takeover_url}
    )


@account_page
def close(request: HttpRequest, credential: Credential) -> HttpResponse:
    form = PresenceForm(posted(request), account_closure.close, credential)
    if not form.submit():
        context = {
            "days": account_closure.GRACE.days,
            "sessions": live_sign_ins().filter(user=credential.user).count(),
            "workspaces": len(memberships_of(credential.user.id)),
        }
        return _page(request, credential, "account/close.html", form=form, **context)
    auth.logout(request)
    return render(request, "account/closing.html", {"account": form.result})


def _page(request: HttpRequest, credential: Credential, template: str, **context: Any) -> HttpResponse:
    frame = "console/base.html" if hasattr(request, "actor") else "account/frame.html"
    return render(
        request, template, {"frame": frame, "account": credential.user, "credential": credential, **context}
    )
