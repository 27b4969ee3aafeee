from typing import Any

from django import forms
from django.contrib import admin

from apps.console.forms.base import RowForm
from apps.core.forms import Lines
from apps.portal.base import EditableAdmin
from apps.secrets import services
from apps.secrets.models import Secret
from apps.tenancy.levels import Level


class SecretForm(RowForm):
    name = forms.CharField(max_length=64, help_text="Providers and tools refer to the secret by this name.")
    value = forms.CharField(
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text=(
            "Encrypted, and never shown again. For a secret that exists, leave it empty to keep the value."
        ),
    )
    hosts = Lines(
        required=True,
        help_text="The only hosts that it may be sent to: one host or host:port a line. "
        "To add one, enter the value again.",
    )

    def perform(self) -> Any:
        data = self.given("name", "value", "hosts")
        if self.row is None:
            return services.create_secret(self.actor, data)
        return services.change_secret(self.actor, self.row, data)


@admin.register(Secret)
class SecretAdmin(EditableAdmin):
    level = Level.BOTH
    purpose = (
        "Credentials for providers and tools. A value is sent only to its hosts, and nobody can read it back."
    )
    row_form = SecretForm
    prefillable = ("hosts",)
    list_display = ("name", "bound_to", "kept_in", "updated_at")
    search_fields = ("name",)

    def bound_to(self, secret: Secret) -> str:
        return ", ".join(secret.hosts)

    def kept_in(self, secret: Secret) -> str:
        return secret.store.capitalize()
