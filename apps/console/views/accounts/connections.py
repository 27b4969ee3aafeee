"""Pages where members link their own OAuth accounts, so that tools can act as them."""

from urllib.parse import parse_qs, urlsplit

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.console import confirmations
from apps.console.confirmations import Confirmation
from apps.core.data.text import storable
from apps.core.errors import SoitError
from apps.core.scope import in_workspace
from apps.tenancy.identity import Credential, from_sign_in
from apps.tenancy.pages import account_page, actor_of
from apps.tenancy.roles import Action
from apps.tools.mcp import sync
from apps.tools.models import McpServer
from apps.tools.oauth import consent, setups


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    if name := request.POST.get("disconnect"):
        offer = consent.find_offer(actor, name)
        summary = "Your tokens are deleted. Your runs and keys cannot call it until you connect again."
        counts = {"Tools and MCP servers that use it": len(offer.used_by)}
        asked = Confirmation(f"Disconnect {offer.setup.place}?", "Disconnect", summary, counts)
        confirmations.carry_out(request, asked, lambda: consent.disconnect(actor, offer), back=request.path)
        messages.success(
            request, f"Your tokens for {offer.setup.place} are deleted. You can also withdraw consent there."
        )
        return redirect("console:connections")
    if name := request.POST.get("connect"):
        try:
            offer = consent.find_offer(actor, name)
            url = consent.begin(actor, offer)
        except SoitError as error:
            messages.error(request, storable(error.message))
            return redirect("console:connections")
        scopes = parse_qs(urlsplit(url).query).get("scope", [""])[-1].split()
        # Show a link instead of redirecting: the content security policy stops forms from leaving the site.
        return render(
            request,
            "console/consent.html",
            {"url": url, "host": urlsplit(url).netloc, "scopes": scopes, "offer": offer},
        )
    context = {"offers": consent.offers_to(actor), "may_connect": consent.may_connect(actor)}
    return render(request, "console/connections.html", context)


@account_page
def callback(request: HttpRequest, credential: Credential) -> HttpResponse:
    pending = consent.find_pending(credential.user.id, request.GET.get("state", ""))
    actor = from_sign_in(credential.sign_in_id, pending.workspace_id).require_actor()
    with in_workspace(actor.workspace.id):
        offer = consent.finish(
            actor, pending, code=request.GET.get("code", ""), issuer=request.GET.get("iss")
        )
        messages.success(request, f"Calls to {offer.setup.place} are now made as you.")
        for server in offer.used_by if actor.can(Action.GOVERN) else ():
            if (
                isinstance(server, McpServer)
                and server.is_enabled
                and (server.pinned_at is None or server.last_error)
            ):
                sync.sync(actor, server, quietly=True)
    return redirect(f"{reverse('console:connections')}?workspace={actor.workspace.id}")


def client_metadata(request: HttpRequest) -> HttpResponse:
    """Serves the client metadata, for authorization servers that take its URL as the client id."""
    public = {"client_id": setups.client_metadata_url(), "token_endpoint_auth_method": "none"}
    return JsonResponse({**setups.client_metadata(), **public})
