from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.viewsets import ScopedViewSet
from apps.core.drf.serializers import validated
from apps.ledger.actions import chats
from apps.ledger.models import Thread
from apps.observe.runs.chats import ChatQuery, ChatSerializer, history, summarise
from apps.secrets.resolver import scrub_all
from apps.tenancy.roles import Action


class ChatViewSet(ScopedViewSet, EditableView):
    """Your own threads with agents."""

    serializer_class = ChatSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "retrieve", "partial_update", "destroy"], Action.READ_OWN)
    etag_fields = ("id", "title")

    def lock(self) -> None:
        chats.lock(self.actor, chats.find(self.actor, self.kwargs["id"]))

    @extend_schema(parameters=[ChatQuery])
    def list(self, request: Request) -> Response:
        threads = history(self.actor, **validated(ChatQuery, request.query_params.dict()))
        return self.page_of(summarise(self.paginate_queryset(threads) or []), self.get_serializer)

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._shown(chats.find(self.actor, id))

    @extend_schema(request=chats.TitleSerializer)
    def partial_update(self, request: Request, id: str) -> Response:  # noqa: A002
        chats.rename(self.actor, thread := chats.find(self.actor, id), request.data, scrub_all)
        return self._shown(thread)

    @extend_schema(description="Takes it out of your history, and cancels its open run. The ledger keeps it.")
    def destroy(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        chats.delete(self.actor, chats.find(self.actor, id))
        return Response(status=204)

    def _shown(self, thread: Thread) -> Response:
        return Response(self.get_serializer(summarise([thread])[0]).data)
