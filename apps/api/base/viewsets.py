"""The API's base views. A workspace's route states what it needs, and runs with that workspace in scope."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar

from django.http import HttpRequest, HttpResponseBase
from rest_framework.generics import GenericAPIView
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSetMixin

from apps.accounts.models import User
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http import precedence
from apps.core.http.deferred import Deferred
from apps.core.limits import MAX_PUBLIC_BODY_BYTES
from apps.core.scope import in_workspace
from apps.tenancy.actors import Actor
from apps.tenancy.identity import Credential
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class PublicView(APIView):
    authentication_classes = ()
    permission_classes = ()
    #: Without this, the server reads no body from someone who is not signed in.
    max_public_body_bytes = MAX_PUBLIC_BODY_BYTES


class AccountView(GenericAPIView[Any]):
    """A route about the caller, which works without a workspace."""

    @property
    def credential(self) -> Credential:
        assert isinstance(self.request.auth, Credential)
        return self.request.auth

    def signed_in_user(self) -> User:
        if not self.credential.sign_in_id:
            raise SoitError(Code.FORBIDDEN, "This needs a sign-in: an API key cannot do it.")
        return self.credential.user

    def page(self, rows: Any) -> Response:
        return self.page_of(self.paginate_queryset(rows) or [], self.get_serializer)

    def page_of(self, items: Iterable[Any], serializer: Callable[..., Any]) -> Response:
        """Answers with the items of a page that `paginate_queryset` has picked."""
        # A serializer and a response are both in reference cycles. What they held would be left to the
        # garbage collector, which stops every request while it works.
        response = self.get_paginated_response(
            serializer(many=True).to_representation(precedence.giving_way(items))
        )
        response.add_post_render_callback(lambda rendered: delattr(rendered, "data"))
        return response


class ScopedView(AccountView):
    workspace_scoped = True
    #: The permission that each handler needs. A handler that is not listed fails for everybody.
    needs: ClassVar[Mapping[str, Action]]
    level: ClassVar[Level] = Level.WORKSPACE
    actor: Actor

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with ExitStack() as self._scope:
            return self._with_finish(super().dispatch(request, *args, **kwargs))

    def _with_finish(self, response: HttpResponseBase) -> HttpResponseBase:
        if isinstance(response, Deferred):
            response.then = partial(self._finish, response.then)
        return response

    def _finish(self, then: Callable[[Any], HttpResponseBase], task: Any) -> HttpResponseBase:
        """Treats the rest of a deferred handler as `dispatch` treats a handler."""
        try:
            response: Any = then(task)
        except Exception as error:
            response = self.handle_exception(error)
        finished: HttpResponseBase = self.finalize_response(self.request, response)
        return finished.render() if isinstance(finished, Response) else self._with_finish(finished)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self.actor = self.find_actor()
        self.level.require(self.actor.workspace)
        self._scope.enter_context(in_workspace(self.actor.workspace.id))
        if not (handler := self.handler_name):
            return
        self.actor.require(self.need(handler))
        is_conditional = request.method not in SAFE_METHODS and request.headers.get("If-Match", "*") != "*"
        if is_conditional and not self.takes_if_match(handler):
            raise Invalid({"If-Match": "This operation cannot honour it. Leave it out."})

    def find_actor(self) -> Actor:
        return self.credential.require_actor()

    @property
    def handler_name(self) -> str:
        """The name of the method that answers this request, or "" if the view has none for it."""
        method = str(self.request.method).lower()
        is_handled = method != "options" and method in self.http_method_names and hasattr(self, method)
        return str(getattr(self, method).__name__) if is_handled else ""

    def gives_etag(self, handler: str) -> bool:
        return False

    def takes_if_match(self, handler: str) -> bool:
        return False

    def need(self, handler: str) -> Action:
        return self.needs[handler]


class ScopedViewSet(ViewSetMixin, ScopedView):
    lookup_field = "name"
    lookup_value_regex = "[^/]+"
