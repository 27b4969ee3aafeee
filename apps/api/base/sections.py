"""A section of the manifest as a REST collection."""

from typing import Any, ClassVar

from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.viewsets import ScopedViewSet
from apps.tenancy.definitions import Section
from apps.tenancy.roles import Action


class SectionViewSet(ScopedViewSet, EditableView):
    section: ClassVar[Section[Any]]
    needs = {"list": Action.READ, "retrieve": Action.READ}

    def need(self, handler: str) -> Action:
        return self.needs.get(handler, self.section.action)

    def get_serializer_class(self) -> Any:
        return self.section.serializer

    def get_queryset(self) -> Any:
        if getattr(self, "swagger_fake_view", False):
            return self.section.model.present()
        return self.section.visible(self.actor)

    def get_object(self) -> Any:
        return self.section.find(self.actor, self.kwargs["name"])

    def list(self, request: Request) -> Response:
        return self.page(self.get_queryset())

    def paginate_queryset(self, queryset: Any) -> Any:
        rows = super().paginate_queryset(queryset)
        if queryset.model is not self.section.model:
            return rows
        return rows and [self.section.as_seen_by(self.actor, row) for row in rows]

    def create(self, request: Request) -> Response:
        row, _ = self.section.save(self.actor, request.data)
        return Response(self.get_serializer(row).data, status=201)

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(self.get_object()).data)

    def update(self, request: Request, name: str) -> Response:
        row, _ = self.section.save(self.actor, request.data, self.get_object())
        return Response(self.get_serializer(row).data)

    def partial_update(self, request: Request, name: str) -> Response:
        row, _ = self.section.save(self.actor, request.data, self.get_object(), partial=True)
        return Response(self.get_serializer(row).data)

    def destroy(self, request: Request, name: str) -> Response:
        self.section.delete(self.actor, self.get_object())
        return Response(status=204)
