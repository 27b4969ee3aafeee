from typing import Any

from django import forms

from apps.core.data.decoding import decode
from apps.core.forms import Carried
from apps.portal.forms.tool_auth import AuthFields
from apps.tools.openapi.importer import import_operations


class OpenApiForm(AuthFields):
    """The second step of an OpenAPI import: choosing operations from the uploaded document."""

    groups = [("", ["operations", "base_url", "name_prefix", "replace", *AuthFields.names])]

    document = Carried()
    operations = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple, help_text="A GET becomes a read, and anything else a write."
    )
    base_url = forms.CharField(
        label="Base URL", required=False, help_text="By default the description's first server."
    )
    name_prefix = forms.CharField(required=False, help_text="For the tools' names, such as shop_.")
    replace = forms.BooleanField(label="Overwrite tools of the same names", required=False)

    def offer_operations(self, document: bytes) -> list[Any]:
        """Offers the document's operations as choices, and returns those that cannot be imported."""
        # Use a placeholder base URL, so that a document without one still lists its operations.
        listed = import_operations(
            self.actor, {"document": decode(document), "base_url": "https://example.com"}
        )
        found = [one.operation for one in listed]
        self.fields["operations"].choices = [  # type: ignore[attr-defined]
            (one.id, f"{one.method} {one.path} {one.summary}") for one in found if not one.problem
        ]
        self.initial["document"] = Carried.wrap(document)
        return [one for one in found if one.problem]

    def perform(self) -> Any:
        data = {**self.given("operations", "base_url", "replace"), "auth": self.auth()}
        data["prefix"] = self.cleaned_data["name_prefix"]
        found = import_operations(self.actor, {**data, "document": decode(self.cleaned_data["document"])})
        return [one.tool for one in found if one.tool]
