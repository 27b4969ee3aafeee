"""How a definition refers to a chat model."""

from typing import Any

from rest_framework import serializers

from apps.llm.models import Model
from apps.tenancy.definitions import Reference


class ModelName(Reference):
    def __init__(self) -> None:
        super().__init__(Model)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if (model := super().run_validation(data)).kind != Model.Kind.CHAT:
            raise serializers.ValidationError(f"{model} is of kind {model.kind}. Choose a chat model.")
        return model.name
