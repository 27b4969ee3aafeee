"""Forms for a document's readers and metadata."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from django import forms

from apps.api.serializers.knowledge import NewDocumentSerializer
from apps.console.forms.base import RowForm
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.core.forms import Column, Lines, Rows
from apps.knowledge import documents, metadata, readers
from apps.knowledge.models import KnowledgeBase
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group, ServiceAccount

_EVERYONE, _CHOSEN = "everyone", "chosen"
_AUDIENCES = [(_EVERYONE, "Everyone who can reach the knowledge base"), (_CHOSEN, "Only those chosen below")]


def metadata_rows(**options: Any) -> Rows:
    return Rows(Column("name", "Name"), Column("value", "Value"), **options)


def rows_of(values: Mapping[str, Any]) -> list[dict[str, str]]:
    """Metadata or a filter, with a row for each value."""
    return [
        {"name": name, "value": metadata.as_text(one)}
        for name, value in values.items()
        for one in (value if isinstance(value, list) else [value])
    ]


def filter_in(rows: list[dict[str, str]]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for row in rows:
        wanted.setdefault(row["name"].strip(), []).append(row["value"].strip())
    return wanted


def filters_by_base(bases: Sequence[tuple[str, str]]) -> Rows:
    """The field for an agent's filters."""
    return Rows(
        Column("name", "Metadata name"),
        Column("value", "Value"),
        Column("base", "In the knowledge base", bases),
        keyed=False,
        label="Search only documents with",
        help_text="Its model cannot get round this. To accept several values, give the name in several rows.",
    )


def rows_by_base(filters: Mapping[str, Any]) -> list[dict[str, str]]:
    return [{**row, "base": base} for base, wanted in filters.items() for row in rows_of(wanted)]


def filters_in(rows: list[dict[str, str]]) -> dict[str, Any]:
    bases = dict.fromkeys(row["base"] for row in rows)
    return {base: filter_in([row for row in rows if row["base"] == base]) for base in bases}


class FilterForm(forms.Form):
    filter = metadata_rows(keyed=False)


class _SettingsForm(RowForm):
    places = {
        "readers": "audience",
        "readers.members": "members",
        "readers.groups": "reader_groups",
        "readers.service_accounts": "service_accounts",
    }
    shown_when = dict.fromkeys(["reader_groups", "members", "service_accounts"], ("audience", [_CHOSEN]))

    audience = forms.ChoiceField(
        label="Who may read it",
        choices=_AUDIENCES,
        widget=forms.RadioSelect,
        help_text="Nobody else finds it, even through an agent. Owners, admins and auditors read everything.",
    )
    reader_groups = forms.MultipleChoiceField(
        label="Groups", required=False, widget=forms.CheckboxSelectMultiple
    )
    members = Lines(help_text="Their email addresses, one a line.")
    service_accounts = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)
    metadata = metadata_rows(help_text="Facts that a search can filter by, such as a team or a year.")

    def __init__(self, actor: Actor, base: KnowledgeBase, row: Any = None, data: Any = None) -> None:
        self.base = base
        super().__init__(actor, row, data)
        for field, model in {"reader_groups": Group, "service_accounts": ServiceAccount}.items():
            self.offer(field, rows := list(model.objects.all()))
            if not rows:
                del self.fields[field]

    def chosen_readers(self) -> dict[str, list[str]] | None:
        fields = {"members": "members", "groups": "reader_groups", "service_accounts": "service_accounts"}
        named = {kind: self.cleaned_data.get(field, []) for kind, field in fields.items()}
        return named if self.cleaned_data["audience"] == _CHOSEN else None

    def typed_metadata(self) -> dict[str, Any]:
        return {row["name"]: row["value"].strip() for row in self.cleaned_data["metadata"]}


class DocumentForm(_SettingsForm):
    def describe(self) -> dict[str, Any]:
        named = readers.of_document(self.row) or {}
        return {
            "audience": _CHOSEN if self.row.restricted else _EVERYONE,
            "reader_groups": named.get("groups", []),
            "members": named.get("members", []),
            "service_accounts": named.get("service_accounts", []),
            "metadata": rows_of(self.row.metadata),
        }

    def reopen(self) -> Self:
        fresh = documents.find(self.actor, self.base.locked(), self.row.id)
        return type(self)(self.actor, self.base, fresh.document)

    def perform(self) -> Any:
        stored = self.row.metadata
        # A number that a program stored stays one.
        values = {
            name: stored[name] if name in stored and metadata.as_text(stored[name]) == text else text
            for name, text in self.typed_metadata().items()
        }
        settings: dict[str, Any] = {"metadata": values}
        # Sent unchanged, they would still overrule any readers that wait for a new version.
        if (chosen := self.chosen_readers()) != readers.of_document(self.row):
            settings["readers"] = chosen
        return documents.change(self.actor, self.base, self.row.id, settings)


class _Files(forms.FileInput):
    allow_multiple_selected = True


class NewDocumentsForm(_SettingsForm):
    is_atomic = False
    field_order = ["file", "url"]

    file = forms.Field(label="Files", required=False, widget=_Files)
    url = forms.CharField(label="Or a URL on an allowed host", required=False, widget=forms.URLInput)

    def __init__(self, actor: Actor, base: KnowledgeBase, data: Any = None, files: Any = None) -> None:
        super().__init__(actor, base, None, data)
        self.files = files or self.files
        self.fields["audience"].initial = _CHOSEN

    def perform(self) -> Any:
        uploads, url = self.cleaned_data["file"], self.cleaned_data["url"]
        if bool(uploads) == bool(url):
            raise Invalid({"file": "Choose some files or give a URL, but not both."})
        settings: dict[str, Any] = {"readers": self.chosen_readers()}
        # With no rows, a document that is replaced keeps its own.
        settings |= {"metadata": typed} if (typed := self.typed_metadata()) else {}
        if uploads:
            return documents.add_uploads(self.actor, self.base, uploads, **settings)
        return documents.add_url(
            self.actor, self.base, **validated(NewDocumentSerializer, {"url": url, **settings})
        )
