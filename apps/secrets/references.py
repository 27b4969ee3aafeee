"""How a definition refers to a secret."""

from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from apps.core.data.text import suggest
from apps.core.drf.serializers import PLAINTEXT_CREDENTIAL, Definition
from apps.secrets.models import Secret
from apps.tenancy.definitions import NameOf, Reference


class SecretId(Reference):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(Secret, **kwargs)

    def missing(self, name: str, known: list[str]) -> str:
        # What was given is not repeated: people paste the key itself here by mistake.
        return (
            f"There is no secret of this name.{suggest(name, known)} Store it first, with `soit secrets set` "
            "or under Admin > Secrets."
        )


class SecretName(NameOf, SecretId):
    """A secret's name or id, read as its name. A plugin may name `only_secrets`, stored or not."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if (declared := self.context.get("only_secrets")) is None or data is serializers.empty:
            return super().run_validation(data)
        if not isinstance(data, str) or data not in declared:
            raise serializers.ValidationError("This is not among the plugin's secrets. List it there.")
        return data


class SecretReference(Definition):
    """`{secret_id: NAME}`, read as the secret itself."""

    secret_id = SecretId()

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise serializers.ValidationError(PLAINTEXT_CREDENTIAL)
        return super().to_internal_value(data)["secret_id"]

    def to_representation(self, instance: Secret) -> dict[str, str]:
        return {"secret_id": instance.name}
