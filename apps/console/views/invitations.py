from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from apps.accounts import browser
from apps.accounts.models import Method
from apps.console.views.security import AccountForm, posted
from apps.tenancy import invitations
from apps.tenancy.pages import credential_of


class AcceptanceForm(AccountForm):
    password = forms.CharField(
        strip=False,
        max_length=1024,
        widget=forms.PasswordInput,
        help_text=(
            "Choose one of at least 8 characters. If you already have an account here, give its password."
        ),
    )


@never_cache
def accept(request: HttpRequest, token: str) -> HttpResponse:
    invitation, credential = invitations.find(token), credential_of(request)
    user = credential.user if credential and credential.user.email == invitation.email else None
    form = (
        AccountForm(posted(request), lambda: invitations.accept_as(user, token))
        if user
        else AcceptanceForm(posted(request), lambda password: invitations.accept(token, password))
    )
    if not form.submit():
        return render(request, "account/invitation.html", {"form": form, "invitation": invitation})
    destination = f"{reverse('console:agents')}?workspace={invitation.workspace_id}"
    return (
        redirect(destination)
        if user
        else browser.admit(request, form.result.user, Method.PASSWORD, destination)
    )
