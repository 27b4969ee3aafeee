"""`ETag` and `If-Match`, so that a program can change an object only if it is as the program read it."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ClassVar, ParamSpec, TypeVar

from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedView
from apps.core.bounded import work
from apps.core.data.canonical import digest
from apps.core.errors import Code, SoitError

P = ParamSpec("P")
T = TypeVar("T")

_WITH_ETAG = ("get", "put", "patch", "retrieve", "update", "partial_update")
_CONDITIONAL = ("put", "patch", "update", "partial_update", "destroy")


# A docstring here would become the description of each route in the OpenAPI document.
class EditableView(ScopedView):
    #: The fields of its reply that the ETag covers. By default they are those that a caller may write.
    etag_fields: ClassVar[tuple[str, ...]] = ()

    def gives_etag(self, handler: str) -> bool:
        return handler in _WITH_ETAG

    def takes_if_match(self, handler: str) -> bool:
        return handler in _CONDITIONAL

    def lock(self) -> None:
        """Takes the lock that the object's service takes."""
        self.actor.workspace.lock()

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.handler_name in _CONDITIONAL:
            method = str(request.method).lower()
            setattr(self, method, self.if_match(getattr(self, method)))

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Response:
        if (
            isinstance(response, Response)
            and response.status_code == 200
            and self.gives_etag(self.handler_name)
        ):
            response["ETag"] = f'"{self._tag_of(response.data)}"'
        return super().finalize_response(request, response, *args, **kwargs)

    def if_match(self, change: Callable[P, T]) -> Callable[P, T]:
        """Makes `change` raise if `If-Match` is stale, and else keeps others from changing the object."""
        if (given := self.request.headers.get("If-Match", "*")).strip() == "*":
            return change

        @work.atomic
        @wraps(change)
        def if_fresh(*args: P.args, **kwargs: P.kwargs) -> T:
            self.lock()
            read = getattr(self, "retrieve", None) or self.get  # type: ignore[attr-defined]
            # A proxy that compresses the reply may mark the tag as weak, or add a suffix to it.
            if self._tag_of(read(self.request, **self.kwargs).data) not in given:
                message = "This has changed since you read it. Read it again, and repeat your change on that."
                raise SoitError(Code.PRECONDITION_FAILED, message, {"field": "If-Match"})
            return change(*args, **kwargs)

        return if_fresh

    def _tag_of(self, shown: Mapping[str, Any]) -> str:
        writable = (name for name, field in self.get_serializer().fields.items() if not field.read_only)  # type: ignore[attr-defined]
        return digest({name: shown.get(name) for name in self.etag_fields or ("id", *writable)})[:32]
