"""The base view of a `Setting`: GET reads it, and PUT replaces it."""

from typing import Any, ClassVar

from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.tenancy.definitions import Setting
from apps.tenancy.roles import Action


# A docstring here would become the description of each route in the OpenAPI document.
class SettingView(EditableView):
    setting: ClassVar[Setting]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.serializer_class = cls.setting.serializer
        cls.needs = {"get": Action.READ, "put": cls.setting.action}

    def get(self, request: Request) -> Response:
        return Response(self.setting.describe())

    def put(self, request: Request) -> Response:
        self.setting.replace(self.actor, request.data)
        return self.get(request)
