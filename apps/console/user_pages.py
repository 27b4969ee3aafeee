"""The part of the console that is open to the user role. Any other page is closed to it, a new one too."""

from typing import Any

from django.http import HttpRequest, HttpResponseBase

from apps.core.errors import SoitError
from apps.core.http.middleware import Handler
from apps.core.http.responses import error_response
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action

#: By URL name. Each shows a user only what is their own, or given to them.
OPEN_TO_USERS = frozenset(
    {
        *("home", "chats", "chat", "exchange", "start_workflow", "conversations", "conversation"),
        *("runs", "run", "steer_run", "rate_run", "replay_run", "compare_runs", "answer_run", "ask_for_host"),
        *("prompt", "rename_chat", "delete_chat", "regenerate"),
        *("approvals", "approval", "doubts", "doubt"),
        *("connect", "api_keys", "revoke_key", "rotate_key", "connections", "memory"),
        *("find", "notifications", "password", "workspaces", "switch", "leave"),
        *("link_slack", "unlink_slack"),
    }
)


def close_other_pages(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        return get_response(request)

    def process_view(request: HttpRequest, *view: Any) -> HttpResponseBase | None:
        match = request.resolver_match
        if match and match.namespace == "console" and match.url_name not in OPEN_TO_USERS:
            try:
                actor_of(request).require(Action.READ)
            except SoitError as error:
                return error_response(request, error)
        return None

    middleware.process_view = process_view  # type: ignore[attr-defined]
    return middleware
