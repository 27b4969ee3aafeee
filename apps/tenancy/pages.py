"""Gives every page of the admin and the console its actor, and puts that actor's workspace in scope."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import auth
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.cache import add_never_cache_headers
from django.utils.encoding import escape_uri_path
from django.utils.functional import SimpleLazyObject
from django.views.decorators.cache import never_cache

from apps.core.errors import Code, SoitError
from apps.core.http.middleware import Handler
from apps.core.http.responses import error_response
from apps.core.scope import in_workspace
from apps.tenancy.actors import Actor
from apps.tenancy.authentication import WORKSPACE_SESSION_KEY, from_session
from apps.tenancy.identity import Credential, memberships_of
from apps.tenancy.roles import Action

SCOPED_PREFIXES = ("/admin/", "/console/")
#: The pages of the console that also open in a management workspace.
_ABOUT_ONESELF = (
    "find",
    "workspaces",
    "switch",
    "leave",
    "password",
    "notifications",
    "api_keys",
    "revoke_key",
    "rotate_key",
)


def scope_pages(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        if not request.path.startswith(SCOPED_PREFIXES):
            return get_response(request)
        if (credential := credential_of(request)) is None:
            return _to_sign_in(request)
        if request.method == "GET" and "workspace" in request.GET:
            return _switched(request, credential)
        try:
            actor = credential.require_actor()
        except SoitError:
            # That page says what is in the way, and works without a workspace.
            return redirect("security")
        request.actor = actor  # type: ignore[attr-defined]
        with in_workspace(actor.workspace.id):
            response = get_response(request)
        add_never_cache_headers(response)
        return response

    def process_exception(request: HttpRequest, exception: Exception) -> HttpResponseBase | None:
        return error_response(request, exception) if isinstance(exception, SoitError) else None

    middleware.process_view = _check_form  # type: ignore[attr-defined]
    middleware.process_exception = process_exception  # type: ignore[attr-defined]
    return middleware


def account_page(view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
    """Decorates a view of the user's own account, which needs no workspace. The view gets the credential."""

    @never_cache
    @wraps(view)
    def guarded(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        if (credential := credential_of(request)) is None:
            return _to_sign_in(request)
        try:
            request.actor = credential.require_actor()  # type: ignore[attr-defined]
        except SoitError as error:
            request.obstacle = error  # type: ignore[attr-defined]
            return view(request, credential, **kwargs)
        with in_workspace(actor_of(request).workspace.id):
            return view(request, credential, **kwargs)

    return guarded


def actor_of(request: HttpRequest) -> Actor:
    actor: Actor = request.actor  # type: ignore[attr-defined]
    return actor


def page_context(request: HttpRequest) -> dict[str, Any]:
    """`actor`, `memberships` for the switcher, and `can`, as in `{% if can.build %}`."""
    if not hasattr(request, "actor"):
        return {}
    actor = actor_of(request)
    return {
        "actor": actor,
        "can": {action.name.lower(): actor.can(action) for action in Action},
        "memberships": SimpleLazyObject(lambda: memberships_of(actor.user_id)),
    }


def credential_of(request: HttpRequest) -> Credential | None:
    # A page that refreshes itself must not keep an idle sign-in alive.
    is_use = not (request.method == "GET" and "X-Soit-Refresh" in request.headers)
    try:
        return from_session(request.session, is_use=is_use) if request.user.is_authenticated else None
    except SoitError:
        return None


def _to_sign_in(request: HttpRequest) -> HttpResponseBase:
    # A browser that is halfway through signing in keeps its place.
    if request.user.is_authenticated:
        auth.logout(request)
    return redirect_to_login(request.get_full_path())


def _switched(request: HttpRequest, credential: Credential) -> HttpResponseBase:
    """Switches to the workspace that a link names, if the user is a member, and redirects to the page."""
    query = request.GET.copy()
    asked = query.pop("workspace")[-1]
    if any(member.workspace_id == asked for member in memberships_of(credential.user.id)):
        request.session[WORKSPACE_SESSION_KEY] = asked
    return HttpResponseRedirect(escape_uri_path(request.path) + (f"?{query.urlencode()}" if query else ""))


def _check_form(request: HttpRequest, *view: Any) -> HttpResponseBase | None:
    if not request.path.startswith(SCOPED_PREFIXES):
        return None
    workspace_id, match = actor_of(request).workspace.id, request.resolver_match
    is_console = match is not None and match.namespace == "console" and match.url_name not in _ABOUT_ONESELF
    if is_console and actor_of(request).workspace.is_management:
        return redirect("admin:index")
    if request.POST.get("workspace_id", workspace_id) == workspace_id:
        return None
    message = "This form belongs to another workspace than the one you have switched to. Reload it."
    return error_response(request, SoitError(Code.CONFLICT, message))
