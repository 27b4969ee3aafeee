from typing import Any

from apps.console.forms.base import SectionForm
from apps.core.forms import Lines


class OfferableForm(SectionForm):
    """For a provider or a model. A tenant's has a field for the workspaces that it is offered to."""

    offered_to = Lines(
        label="Offered to",
        help_text="Workspaces, one a line, or * for all of them. A * also stands for any part of a name.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if self.actor.workspace.is_management:
            self.fields["offered_to"].widget.attrs["rows"] = 2
        else:
            del self.fields["offered_to"]
