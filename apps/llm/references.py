"""How a definition refers to a model of one kind."""

from typing import Any

from rest_framework import serializers

from apps.llm.models import Model
from apps.tenancy.definitions import Reference


class ModelName(Reference):
    def __init__(self, kind: str = Model.Kind.CHAT, **kwargs: Any) -> None:
        self._kind = kind
        super().__init__(Model, **kwargs)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if (model := super().run_validation(data)) is not None and model.kind != self._kind:
            wanted = f"{'an' if self._kind == Model.Kind.EMBEDDING else 'a'} {self._kind} model"
            raise serializers.ValidationError(f"{model} is of kind {model.kind}. Choose {wanted}.")
        if model is not None and model.passes_names_through:
            raise serializers.ValidationError(
                f"{model} passes on the names that clients of /v1 send. Choose another."
            )
        return model and model.name
