"""The pages on which a person lets an app sign in for them."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from apps.authserver import consent, devices, discovery, redirects
from apps.console.views.accounts.security import AccountForm, CodeField, posted
from apps.core.errors import SoitError
from apps.core.http.request_context import client
from apps.tenancy.identity import Credential
from apps.tenancy.pages import account_page
from apps.tenancy.submissions import changed_nothing


class DeviceCodeForm(AccountForm):
    code = CodeField(help_text="The eight letters that soit login shows in your terminal.")


@never_cache
def authorize(request: HttpRequest) -> HttpResponseBase:
    ask = consent.read(request.GET, discovery.issuer_for(request))
    if ask.fault is None:
        return _ask(request, ask=ask)
    back = ask.way_back(error=ask.fault.error, error_description=ask.fault.description)
    if redirects.is_loopback(ask.redirect_uri):
        return _leave_for(back)
    # Anyone can register an address, so a redirect with no click would lend this site's name to any link.
    context = {"ask": ask, "back": back, "website": redirects.website_of(ask.redirect_uri)}
    return render(request, "account/app_fault.html", context, status=400)


@account_page
def _ask(request: HttpRequest, credential: Credential, ask: consent.Ask) -> HttpResponse:
    chosen = request.POST.get("workspace") or (credential.actor.workspace.id if credential.actor else "")
    refusal = None
    if request.method == "POST":
        if request.POST.get("answer") != "allow":
            return _leave_for(ask.way_back(error="access_denied"))
        try:
            return _leave_for(consent.allow(credential, ask, chosen))
        except SoitError as error:
            refusal = error
    context = {
        "account": credential.user,
        "ask": ask,
        "website": redirects.website_of(ask.redirect_uri),
        "choices": consent.choices_for(credential),
        "chosen": chosen,
        "refusal": refusal,
    }
    return render(
        request, "account/app_consent.html", context, status=refusal.code.status if refusal else 200
    )


@account_page
def device(request: HttpRequest, credential: Credential) -> HttpResponse:
    """The code is always typed. A link that carried it would let a stranger ask with one click."""
    form = DeviceCodeForm(posted(request), lambda code: devices.find(credential, code))
    context: dict[str, Any] = {"account": credential.user, "form": form, "address": client.get().address}
    if form.submit():
        context["asked"] = form.result
    if "asked" in context and (answer := request.POST.get("answer")) in ("allow", "deny"):
        devices.answer(credential, form.result, is_allowed=answer == "allow")
        context["answer"] = answer
    else:
        changed_nothing(request)
    return render(request, "account/device.html", context)


def _leave_for(address: str) -> HttpResponse:
    """Django's redirects refuse an app's own scheme."""
    return HttpResponse(status=302, headers={"Location": address})
