from typing import Any

from apps import ports
from apps.core.errors import Invalid
from apps.core.serializers import validated
from apps.ledger.models import StepType
from apps.llm import targets
from apps.llm.definitions import MODELS, PROVIDERS
from apps.llm.models import Model
from apps.llm.requests import REQUESTS
from apps.ports.api import InvocableViewSet
from apps.tenancy.collections import SectionViewSet


class ProviderViewSet(SectionViewSet):
    section = PROVIDERS


class ModelViewSet(InvocableViewSet):
    section = MODELS

    def get_queryset(self) -> Any:
        return Model.objects.select_related("provider")

    def call_to(self, name: str, arguments: dict[str, Any]) -> ports.Call:
        model = Model.find(name)
        try:
            request = validated(REQUESTS[model.kind], arguments)
        except Invalid as error:
            raise error.under("arguments") from None
        return ports.Call(
            ports.STEP_KEY, StepType.MODEL, model.ref, request, targets.resolve, fallbacks=model.fallback_refs
        )
