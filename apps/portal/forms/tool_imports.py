from typing import Any

from django import forms
from django.utils.html import format_html, format_html_join

from apps.core.data.decoding import decode
from apps.core.forms import Carried
from apps.portal.forms.tool_auth import AUTH_TYPES, AuthFields
from apps.tools.openapi.importer import import_operations
from apps.tools.openapi.operations import NO_SERVER, Operation


class OpenApiForm(AuthFields):
    """The second step of an OpenAPI import: choosing operations from the uploaded document."""

    groups = [("", ["operations", "base_url", "name_prefix", "replace", *AuthFields.names])]
    # The service has a transaction of its own, which does not hold up calls while it works.
    is_atomic = False

    document = Carried()
    operations = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple, help_text="A GET becomes a read, and anything else a write."
    )
    base_url = forms.CharField(
        label="Base URL", required=False, help_text="By default the description's first server."
    )
    name_prefix = forms.CharField(required=False, help_text="For the tools' names, such as shop_.")
    replace = forms.BooleanField(label="Overwrite tools of the same names", required=False)

    def offer_operations(self, document: bytes) -> list[Operation]:
        """Offers the document's operations as choices, and returns those that cannot be imported."""
        found = [one.operation for one in import_operations(self.actor, {"document": decode(document)})]
        # This form asks for the server that a description lacks.
        usable = [one for one in found if one.problem in ("", NO_SERVER)]
        self.fields["operations"].choices = [(one.id, _label(one)) for one in usable]  # type: ignore[attr-defined]
        if any(one.problem for one in usable):
            self.fields[
                "base_url"
            ].help_text = "The description does not say where the API is, so give its URL."
            self.fields["base_url"].required = all(one.problem for one in usable)
        if ways := [way for one in usable for way in one.auth]:
            self.fields["auth_type"].help_text = format_html("The description asks for: {}.", _in_words(ways))
        self.fields["header"].initial = ""
        self.fields["header"].help_text = "By default the one that the description names."
        self.initial["document"] = Carried.wrap(document)
        return [one for one in found if one.problem not in ("", NO_SERVER)]

    def perform(self) -> Any:
        data = {**self.given("operations", "base_url", "replace"), "auth": self.auth()}
        data["prefix"] = self.cleaned_data["name_prefix"]
        found = import_operations(self.actor, {**data, "document": decode(self.cleaned_data["document"])})
        return [one for one in found if one.tool]


def _label(operation: Operation) -> str:
    warnings = format_html_join("", '<br> <span class="help">Note: {}</span>', zip(operation.warnings))
    return format_html(
        "<span>{} {} {}{}</span>", operation.method, operation.path, operation.summary, warnings
    )


def _in_words(ways: list[dict[str, Any]]) -> str:
    said = (AUTH_TYPES[way["type"]] + (f" ({way['header']})" if "header" in way else "") for way in ways)
    return ", or ".join(list(dict.fromkeys(said))[:5])
