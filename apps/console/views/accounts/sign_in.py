"""The sign-in steps after allauth's first page (second factor, SSO), and password reset."""

from typing import Any
from urllib.parse import urlencode

from allauth.socialaccount.providers.openid_connect import views as oidc
from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from requests import RequestException

from apps.accounts import browser, links, services, tickets
from apps.console import identity_provider
from apps.console.views.accounts.security import AccountForm, CodeField, posted
from apps.core.errors import Code, SoitError
from apps.tenancy import sso
from apps.tenancy.identity import Credential
from apps.tenancy.pages import account_page


class AnswerForm(AccountForm):
    code = CodeField(help_text="From your authenticator app, or one of your recovery codes.")


class ForgotForm(AccountForm):
    email = forms.EmailField(max_length=254, widget=forms.EmailInput({"autofocus": True}))


class ResetForm(AccountForm):
    password = forms.CharField(
        label="New password",
        strip=False,
        max_length=1024,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 8 characters. You will be signed out everywhere.",
    )


@never_cache
def challenge(request: HttpRequest) -> HttpResponse:
    if not browser.is_challenged(request):
        return redirect("account_login")
    form = AnswerForm(posted(request), lambda code: browser.answer(request, code))
    return form.result if form.submit() else render(request, "account/challenge.html", {"form": form})


def forgot(request: HttpRequest) -> HttpResponse:
    form = ForgotForm(posted(request), links.ask_for_reset)
    context = {"form": form, "is_asked": form.submit(), "has_mail": settings.SOIT_MAIL is not None}
    return render(request, "account/forgot.html", context)


@never_cache
def reset(request: HttpRequest, token: str) -> HttpResponse:
    email = tickets.find(tickets.Purpose.RESET, token).user.email
    form = ResetForm(posted(request), lambda password: services.reset_password(token, password))
    return render(request, "account/reset.html", {"form": form, "email": email, "is_done": form.submit()})


def to_provider(request: HttpRequest, provider_id: str) -> HttpResponseBase:
    # Keep only `next`: allauth would pass scopes and other query parameters on to the provider.
    request.GET = QueryDict(urlencode({"next": request.GET.get("next", "")}))
    return _exchange(oidc.login, request, provider_id)


def from_provider(request: HttpRequest, provider_id: str) -> HttpResponseBase:
    return _exchange(oidc.callback, request, provider_id)


def _exchange(view: Any, request: HttpRequest, provider_id: str) -> HttpResponseBase:
    try:
        response: HttpResponseBase = view(request, provider_id)
    except (RequestException, KeyError) as error:
        raise identity_provider.unreachable(error) from None
    return response


@account_page
def connect(request: HttpRequest, credential: Credential) -> HttpResponse:
    if (claims := identity_provider.waiting_claims(request)) is None:
        raise SoitError(Code.CONFLICT, "That took too long. Sign out, and start again with single sign-on.")
    if request.method != "POST":
        return render(request, "account/connect.html", {"claims": claims})
    sso.connect(credential.user, credential.sign_in_id, claims)
    identity_provider.stop_waiting(request)
    return redirect("console:home")
