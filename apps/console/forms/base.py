"""Base classes for the console's and the portal's forms, and the forms that both use."""

from typing import Any, ClassVar, Self

from django import forms

from apps.console.forms.derived import Derived
from apps.core.drf.serializers import Strict
from apps.core.edit_forms import EditForm
from apps.core.forms import Lines, in_order_of
from apps.tenancy import keys, workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.models import Named, ServiceAccount
from apps.tenancy.roles import Action, Role


class RowForm(EditForm):
    """A form that creates or changes one row on behalf of an actor."""

    #: The source of its `Derived` fields. Each is found at its path in `places`, or else by its name.
    serializer: ClassVar[type[Strict]]

    def __init__(self, actor: Actor, row: Any = None, data: Any = None) -> None:
        self.actor, self.row, self.is_edit = actor, row, row is not None
        super().__init__(data, initial=self.describe() if row is not None else None)
        paths = {name: path for path, name in self.places.items()}
        for name, field in self.fields.items():
            if isinstance(field, Derived):
                self.fields[name] = field.build(self.serializer, paths.get(name, name))
        if isinstance(row, Named):
            self.fields["name"].disabled = True
            self.fields["name"].help_text = "Allowlists and the ledger rely on the name, so it cannot change."

    def describe(self) -> dict[str, Any]:
        """Returns the form's initial values for an existing row."""
        return {name: getattr(self.row, name) for name in self.base_fields if hasattr(self.row, name)}

    def reopen(self) -> Self:
        self.lock()
        return type(self)(self.actor, type(self.row).objects.filter(id=self.row.id).first() or self.row)

    def lock(self) -> None:
        """Takes the lock that the form's service takes."""
        self.actor.workspace.lock()

    def offer(self, field: str, rows: Any, blank: str | None = None) -> None:
        """Sets the choices of `field` to the sorted names of `rows`, after an empty one if `blank`."""
        names = [(name, name) for name in sorted(map(str, rows))]
        self.fields[field].choices = names if blank is None else [("", blank), *names]  # type: ignore[attr-defined]


class SectionForm(RowForm):
    """A form that saves a definition through its `Section`, as the API and manifests do."""

    section: ClassVar[Section[Any]]

    name = forms.CharField(max_length=64, help_text="Letters, digits, dots, dashes and underscores.")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "section"):
            cls.serializer = cls.section.serializer

    def describe(self) -> dict[str, Any]:
        return self.section.describe(self.row)

    def definition(self) -> dict[str, Any]:
        """Returns the form's input as a definition, in the shape that a manifest uses."""
        return {
            name: in_order_of(self.initial.get(name) or [], value) if isinstance(value, list) else value
            for name, value in self.given(*self.fields).items()
        }

    def perform(self) -> Any:
        return self.section.save(self.actor, self.definition(), self.row)[0]


_SCOPES = {
    "run": "run: call models and tools, start runs, and read only its own",
    "read": "read: read definitions, runs and costs",
    "write": "write: both of those, and build",
    "admin": "admin: govern too",
}


_SCOPES_OF_USERS = {
    "run": "run: use what you have been given",
    "read": "read: read all of your runs and spend",
}


class KeyForm(RowForm):
    serializer = keys.NewApiKey
    folded = ("allowed_models", "allowed_tools", "cost_center")
    about_folded = "Only some models or tools"

    name = Derived(help_text="What the key is for.")
    scopes = Derived(labels=_SCOPES, initial=["run"], help_text="Never more than its holder's role.")
    expires_in_days = Derived(initial=90)
    allowed_models = Lines(help_text="Names or patterns, one a line. Leave it empty for any.")
    allowed_tools = Lines(help_text="Refs or patterns, such as tool:http:*. Leave it empty for any.")
    service_account = forms.ChoiceField(label="Held by", required=False)
    cost_center = Derived(label="Cost centre", help_text="Leave it empty for its holder's.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        accounts = list(ServiceAccount.objects.all()) if self.actor.can(Action.MANAGE_MEMBERS) else []
        self.offer("service_account", accounts, blank="You")
        if not accounts:
            del self.fields["service_account"]
        if self.actor.role == Role.USER:
            self.fields["scopes"].choices = _SCOPES_OF_USERS.items()  # type: ignore[attr-defined]
        if not self.actor.can(Action.MANAGE_MEMBERS):
            del self.fields["cost_center"]

    def perform(self) -> Any:
        return keys.create_key(self.actor, {name: value or None for name, value in self.cleaned_data.items()})


class WorkspaceForm(RowForm):
    name = forms.CharField(
        max_length=64, help_text="Letters, digits, dots, dashes and underscores. You will be its owner."
    )
    display_name = forms.CharField(
        max_length=80, required=False, help_text="What pages call it. Leave it empty to use its name."
    )

    def perform(self) -> Any:
        return workspaces.create_workspace(self.actor, self.cleaned_data)
