from typing import Any

from django import forms

from apps.console.forms.base import RowForm
from apps.console.forms.derived import Derived
from apps.tenancy.directory import owners, tokens


class ScimTokenForm(RowForm):
    serializer = tokens.NewScimToken

    name = Derived(help_text="Which identity provider it is for, such as Entra ID.")
    expires_in_days = Derived(help_text="Leave it empty for a token that works until it is revoked.")

    def perform(self) -> Any:
        return tokens.create(self.actor, self.cleaned_data)


class NewOwnerForm(RowForm):
    serializer = owners.NewOwner

    workspace = forms.ChoiceField()
    email = Derived(label="New owner's address")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("workspace", owners.ownerless(self.actor.workspace.tenant))

    def perform(self) -> Any:
        return owners.name_owner(self.actor, self.cleaned_data)
