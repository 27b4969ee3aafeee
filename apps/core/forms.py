"""Forms for the admin and the console. They only gather input: a service validates and saves it."""

import base64
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, ClassVar

from django import forms

from apps.core.bounded import work
from apps.core.conflicts import Posted
from apps.core.errors import Busy, Invalid, SoitError
from apps.core.form_errors import in_labels, label_for
from apps.core.limits import MAX_BODY_BYTES

#: Titles, each with its fields. A field comes with the condition under which it is shown.
Layout = list[tuple[str, list[tuple[forms.BoundField, str]]]]


class ServiceForm(forms.Form):
    #: Titles, each with the fields under it. By default all fields stand in one group.
    groups: ClassVar[Sequence[tuple[str, Sequence[str]]]] = ()
    #: The fields that most people leave as they are. They stand under "More settings", in their groups.
    folded: ClassVar[Collection[str]] = ()
    #: A few words on what is folded, shown while it is.
    about_folded: ClassVar[str] = ""
    #: Maps a path in a service's errors to this form's field, where the two names differ.
    places: ClassVar[Mapping[str, str]] = {}
    #: For a field that is shown only sometimes: the field that decides, and the values that show it.
    shown_when: Mapping[str, tuple[str, Sequence[str]]] = {}
    #: False if its service records failures too, which a transaction around it would roll back.
    is_atomic: ClassVar[bool] = True

    def __init__(self, data: Any = None, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial)
        self.result: Any = None

    def perform(self) -> Any:
        """Calls the service. What it returns becomes `result`."""
        raise NotImplementedError

    def may_perform(self) -> bool:
        """A last check, in the transaction of `perform`. If it returns False, it has added an error."""
        return True

    def submit(self) -> bool:
        """Validates and calls the service.

        If False, the errors are on their fields and nothing was stored.
        """
        if self.is_valid():
            self._attempt()
        # A password is not shown again, so resubmitting the form would silently leave an optional one out.
        for name, field in self.fields.items() if self.errors else ():
            if (
                isinstance(field.widget, forms.PasswordInput)
                and not field.required
                and self.cleaned_data.get(name)
            ):
                self.add_error(name, "Enter it again.")
        return self.is_valid()

    def _attempt(self) -> None:
        def perform() -> Any:
            return self.perform() if self.may_perform() else None

        try:
            self.result = work.atomic(perform)() if self.is_atomic else perform()
        except Busy:
            raise
        except Invalid as error:
            for place, message in error.problems.items():
                self._report(place, message)
        except SoitError as error:
            self._report(error.details.get("field", ""), error.message)

    def is_shown(self, name: str) -> bool:
        decider, values = self.shown_when.get(name, ("", ()))
        return not decider or (self.is_shown(decider) and self[decider].value() in values)

    def given(self, *names: str, **renamed: str) -> dict[str, Any]:
        """The fields that are shown and filled in, so that the others take the service's defaults."""
        return {
            key: self.cleaned_data[name]
            for key, name in {**{name: name for name in names}, **renamed}.items()
            if self.cleaned_data[name] not in (None, "") and self.is_shown(name)
        }

    def layout(self) -> Layout:
        return self._grouped([name for name in self.fields if name not in self.folded])

    def folded_layout(self) -> Layout:
        return self._grouped(self.folded)

    def must_unfold(self) -> bool:
        """Whether a folded field has an error, or a value other than its default."""
        names = [name for name in self.folded if name in self.fields and self.is_shown(name)]
        return any(name in self.errors or not _has_its_default(self[name]) for name in names)

    def marked(self) -> list[forms.BoundField]:
        """The fields with errors, in the page's order."""
        groups = [*self.layout(), *self.folded_layout()]
        return [field for _, fields in groups for field, _ in fields if field.errors]

    def labels(self) -> dict[str, str]:
        """Each field's label, by its name here and by its name in the service's errors."""
        own = {name: str(self[name].label) for name in self.fields}
        placed = {place: own[name] for place, name in self.places.items() if name in own}
        return {place.rpartition(".")[2]: label for place, label in placed.items()} | own | placed

    def _grouped(self, wanted: Collection[str]) -> Layout:
        layout = []
        for title, names in self.groups or [("", list(self.fields))]:
            shown = [name for name in names if name in wanted and name in self.fields]
            if fields := [(self[name], self._condition(name)) for name in shown if not self[name].is_hidden]:
                layout.append((title, fields))
        return layout

    def _condition(self, name: str) -> str:
        decider, values = self.shown_when.get(name, ("", ()))
        return " ".join([decider, *values]).strip()

    def _report(self, place: str, message: str) -> None:
        stem = place
        while stem and (name := self.places.get(stem, stem)) not in self.fields:
            stem = stem[: max(stem.rfind("."), stem.rfind("["), 0)]
        labels, field = self.labels(), self.fields[name] if stem else None
        columns = field.widget.columns if field and isinstance(field.widget, RowsWidget) else ()
        own = {column.name: column.label for column in columns}
        is_visible = stem and self.is_shown(name) and not self[name].is_hidden
        # Beside its field, an error names only the part of it that is wrong.
        where = [] if is_visible or not stem else [labels[name]]
        if part := place.removeprefix(stem).lstrip("."):
            where.append(label_for(part, own))
        message = in_labels(message, labels | own)
        self.add_error(name if is_visible else None, f"{', '.join(where)}: {message}" if where else message)


def _has_its_default(bound: forms.BoundField) -> bool:
    field = bound.field
    value, default = as_posted(field, bound.value()), as_posted(field, field.initial)
    if isinstance(field, forms.IntegerField) and isinstance(value, str) and isinstance(default, str):
        value, default = value.removesuffix(".0"), default.removesuffix(".0")
    # The service fills in an empty field's default.
    return value in ("", default)


def in_order_of(before: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """Ticking boxes must not reorder a list that a manifest wrote: that would count as a change."""
    return list(dict.fromkeys([*(name for name in before if name in chosen), *chosen]))


class Carried(forms.CharField):
    """A hidden field that carries a file between a form's two steps, so that nothing is stored early."""

    widget = forms.HiddenInput

    @staticmethod
    def wrap(data: bytes) -> str:
        # URL-safe, or posting it would make it longer.
        return base64.urlsafe_b64encode(zlib.compress(data)).decode()

    def clean(self, value: Any) -> Any:
        try:
            return zlib.decompressobj().decompress(
                base64.urlsafe_b64decode(super().clean(value)), MAX_BODY_BYTES
            )
        except (ValueError, zlib.error):
            raise forms.ValidationError("The file did not arrive whole. Choose it again.") from None


class Lines(forms.CharField):
    """A list of strings, one on each line. Unless they are `whole`, commas and spaces separate them too."""

    def __init__(self, *, whole: bool = False, **kwargs: Any) -> None:
        self._whole = whole
        widget = forms.Textarea({"rows": 4, "class": "code", "spellcheck": "false"})
        super().__init__(**{"required": False, "widget": widget, **kwargs})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> Any:
        return self.split(super().clean(self.prepare_value(value)))

    def split(self, text: str) -> list[str]:
        if self._whole:
            return list(filter(None, map(str.strip, text.splitlines())))
        return text.replace(",", " ").split()


@dataclass(frozen=True)
class Column:
    name: str
    label: str
    choices: Sequence[tuple[str, str]] = ()


class RowsWidget(forms.Widget):
    template_name = "forms/rows.html"
    use_fieldset = True

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.columns = columns

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[dict[str, str]]:
        names = [column.name for column in self.columns]
        # A page from before an upgrade may lack a column, and its rows must not be lost for that.
        cells = zip_longest(*(data.getlist(f"{name}-{column}") for column in names), fillvalue="")
        return [
            dict(zip(names, (first.strip(), *rest), strict=True)) for first, *rest in cells if first.strip()
        ]

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        filled: list[dict[str, str]] = [*(value or []), {}]
        rows = [[(column, row.get(column.name, "")) for column in self.columns] for row in filled]
        return {
            "name": name,
            "columns": self.columns,
            "rows": rows,
            "disabled": (attrs or {}).get("disabled"),
        }


class Rows(forms.Field):
    """A small table. A row whose first cell is empty is left out. If `keyed`, the first cells must differ."""

    def __init__(self, *columns: Column, keyed: bool = True, **kwargs: Any) -> None:
        self._is_keyed = keyed
        super().__init__(required=False, widget=RowsWidget(columns), **kwargs)

    def validate(self, value: Any) -> None:
        firsts = [next(iter(row.values())) for row in value or []] if self._is_keyed else []
        if repeated := next((first for first in firsts if firsts.count(first) > 1), None):
            raise forms.ValidationError(f"{repeated!r} appears twice. Keep one.")


def as_posted(field: forms.Field, value: Any) -> Posted:
    """Gives a stored value and a posted one the same form, so that they can be compared."""
    if isinstance(field, forms.BooleanField):
        return bool(value)
    if isinstance(field, Lines):
        return field.split(_text(field.prepare_value(value)))
    if isinstance(field, forms.MultipleChoiceField):
        # Checkboxes keep no order.
        return sorted(_text(one) for one in value or ())
    if isinstance(field.widget, RowsWidget):
        return [{one.name: _text(row.get(one.name)) for one in field.widget.columns} for row in value or ()]
    return _text(value)


def _text(value: Any) -> str:
    return "" if value is None else str(value).replace("\r\n", "\n")
