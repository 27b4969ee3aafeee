"""Builds form fields from serializer fields, so that the API, the manifest and the forms agree."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from django import forms
from django.db.models import TextChoices
from rest_framework import serializers

from apps.core.drf.serializers import Strict
from apps.tenancy.definitions import Reference

#: What a person reads for each choice: an enum's labels, a mapping from the value, or a function of it.
Labels = type[TextChoices] | Mapping[str, str] | Callable[[str], str]


class Derived(forms.Field):
    """Stands for a field that takes its type, choices, default and requiredness from the form's serializer.

    `blank` labels an empty first choice, and `rows` makes a text area. Any other option goes to the form
    field and wins over what was derived. `widget=forms.Select` makes a picker of a text field.

    Bounds are not copied: the serializer checks them on submission, so a page gives the API's own error.
    """

    def __init__(
        self, *, labels: Labels = str, blank: str | None = None, rows: int | None = None, **options: Any
    ) -> None:
        super().__init__()
        self._labels, self._blank = labels, blank
        self._options = {"widget": forms.Textarea({"rows": rows}), **options} if rows else options

    def build(self, serializer: type[Strict], path: str) -> forms.Field:
        """Returns the form field for the serializer's field at `path`, such as `approvers.count`."""
        chain = _fields_along(serializer, path)
        source = chain[-1]
        field_class: type[forms.Field]
        options: dict[str, Any] = {"required": all(one.required for one in chain)}
        if source.default is not serializers.empty:
            options["initial"] = source.get_default()
        if isinstance(source, serializers.BooleanField):
            field_class = forms.BooleanField
            options["required"] = False
        elif isinstance(source, serializers.ListField):
            field_class = forms.MultipleChoiceField
            options["widget"] = forms.CheckboxSelectMultiple
            options["choices"] = self._choices(source.child)
            options["required"] = options["required"] or not source.allow_empty
        elif self._is_picker(source):
            field_class = forms.ChoiceField
            options["choices"] = self._choices(source)
            # A picker always posts a choice, so only one that may be empty is optional.
            options["required"] = not source.allow_null and self._blank is None
        elif isinstance(source, serializers.IntegerField):
            field_class = forms.IntegerField
        elif isinstance(source, serializers.FloatField):
            field_class = forms.FloatField
        else:
            field_class = forms.CharField
        return field_class(**{**options, **self._options})

    def _is_picker(self, source: Any) -> bool:
        is_choice = isinstance(source, serializers.ChoiceField | Reference)
        return is_choice or self._options.get("widget") is forms.Select

    def _choices(self, source: Any) -> list[tuple[str, str]]:
        """The fixed choices. A form adds those that are a workspace's rows with `RowForm.offer`."""
        choices = [(value, self._label(value)) for value in getattr(source, "choices", ())]
        return choices if self._blank is None else [("", self._blank), *choices]

    def _label(self, value: str) -> str:
        if isinstance(self._labels, Mapping):
            return str(self._labels[value])
        label = self._labels(value)
        return str(label.label) if isinstance(label, TextChoices) else label


@cache
def _fields_along(serializer: type[Strict], path: str) -> list[Any]:
    """The serializer's field for each part of a dotted path, outermost first."""
    chain: list[Any] = [serializer()]
    for name in path.split("."):
        chain.append(chain[-1].fields[name])
    return chain[1:]
