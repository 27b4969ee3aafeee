from typing import Any

from allauth.account.utils import perform_login
from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from apps.core.forms import ServiceForm
from apps.tenancy import members
from apps.tenancy.authentication import WORKSPACE_SESSION_KEY


class AcceptanceForm(ServiceForm):
    password = forms.CharField(
        strip=False,
        max_length=1024,
        widget=forms.PasswordInput,
        help_text=(
            "Choose one of at least 8 characters. If you already have an account here, give its password."
        ),
    )

    def __init__(self, token: str, data: Any) -> None:
        super().__init__(data)
        self.token = token

    def perform(self) -> Any:
        return members.accept_invitation(self.token, self.cleaned_data["password"])


@never_cache
def accept(request: HttpRequest, token: str) -> HttpResponse:
    invitation = members.find_invitation(token)
    form = AcceptanceForm(token, request.POST if request.method == "POST" else None)
    if not form.submit():
        return render(request, "account/invitation.html", {"form": form, "invitation": invitation})
    response: HttpResponse = perform_login(request, form.result.user)
    request.session[WORKSPACE_SESSION_KEY] = invitation.workspace_id
    return response
