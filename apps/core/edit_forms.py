"""A form that edits a stored object, and never undoes a change that was made after it was opened."""

from collections.abc import Sequence
from typing import Any, Self

from django import forms
from django.core import signing

from apps.core import conflicts
from apps.core.conflicts import Conflict, Posted
from apps.core.data.canonical import differ
from apps.core.errors import Invalid
from apps.core.forms import ServiceForm, as_posted

_CHANGED = "Nothing was saved, because someone has changed this since you opened it."
_NOT_TYPED_AGAIN = "What you typed here was not saved. Enter it again, or reopen the page to drop it."
#: The entry of `opened` that names the password fields which were typed in, and came back empty.
_TO_RETYPE = " retype"


class EditForm(ServiceForm):
    """The page carries the stored values that it showed, in the hidden field `opened`.

    If the stored values differ at saving, the form comes back with both people's changes.
    """

    #: False if the form adds an object, so that there is nothing to conflict with.
    is_edit = False
    conflicts: Sequence[Conflict] = ()

    def __init__(self, data: Any = None, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial)
        #: Values that an unbound form shows in place of the stored ones.
        self.prefilled: dict[str, Any] = {}

    def reopen(self) -> Self:
        """Locks the object against other changes, reads it again, and returns an unbound form for it."""
        raise NotImplementedError

    @property
    def opened(self) -> str:
        if not self.is_edit:
            return ""
        posted = self._posted_opened()
        values = posted if self.is_bound and "opened" in self.data else self._stored_values()
        typed = [name for name in self._passwords() if self.data.get(name)]
        to_retype = sorted({*typed, *posted.get(_TO_RETYPE, ())})
        return signing.dumps({**values, _TO_RETYPE: to_retype}, salt="opened", compress=True)

    def get_initial_for_field(self, field: forms.Field, field_name: str) -> Any:
        if field_name in self.prefilled:
            return self.prefilled[field_name]
        return super().get_initial_for_field(field, field_name)

    def may_perform(self) -> bool:
        if not (self.is_edit and "opened" in self.data):
            return True
        opened = self._posted_opened()
        # An empty password field keeps the old value, so the new one would be lost in silence.
        if missing := [name for name in opened.get(_TO_RETYPE, ()) if not self.data.get(name)]:
            raise Invalid(dict.fromkeys(missing, _NOT_TYPED_AGAIN))
        present = self.reopen()
        found, merged = [], {}
        for name, stored in present._stored_values().items():
            field = present.fields[name]
            # A field may have appeared since, such as a list that had no choices.
            before = opened.get(name, as_posted(field, None))
            typed = as_posted(field, field.widget.value_from_datadict(self.data, self.files, name))
            merged[name] = stored if field.disabled else conflicts.merge(before, stored, typed)
            if not field.disabled and differ(stored, before) and differ(stored, typed):
                found.append(conflicts.describe(str(present[name].label), before, stored, typed))
        if found:
            self._show(present, merged, found)
        return not found

    def _show(self, present: Self, merged: dict[str, Posted], found: list[Conflict]) -> None:
        """Becomes the form that is opened now, filled in with the merged values."""
        self.add_error(None, _CHANGED)
        self.conflicts, self.prefilled = found, merged
        self.is_bound, self.initial, self.fields = False, present.initial, present.fields
        self._bound_fields_cache: dict[str, Any] = {}

    def _posted_opened(self) -> dict[str, Any]:
        try:
            return dict(signing.loads(self.data.get("opened", ""), salt="opened"))
        except signing.BadSignature:
            return {}

    def _passwords(self) -> list[str]:
        return [name for name, field in self.fields.items() if isinstance(field.widget, forms.PasswordInput)]

    def _stored_values(self) -> dict[str, Posted]:
        return {
            name: as_posted(field, ServiceForm.get_initial_for_field(self, field, name))
            for name, field in self.fields.items()
            if name not in self._passwords()
        }
