"""Serializer fields for accounts."""

from typing import Any

from rest_framework import serializers as s

from apps.accounts.models import is_address, normalise_email


class Address(s.EmailField):
    def to_internal_value(self, data: Any) -> str:
        if not is_address(email := normalise_email(super().to_internal_value(data))):
            raise s.ValidationError("Enter a person's email address.")
        return email
