"""The form for a workspace's names, and the questions before it is renamed or archived."""

from django import forms

from apps.console.confirmations import Confirmation, ConfirmedForm
from apps.core.scope import in_workspace
from apps.ledger.models import Run
from apps.llm.models import Model, Offer, Provider
from apps.schedules.models import Schedule, Trigger
from apps.tenancy import workspace_changes
from apps.tenancy.models import ApiKey, Workspace


class WorkspaceNamesForm(ConfirmedForm):
    display_name = forms.CharField(
        max_length=80, required=False, help_text="What pages call it. Leave it empty to use its name."
    )
    name = forms.CharField(
        max_length=64,
        help_text="What programs and reports call it: letters, digits, dots, dashes and underscores.",
    )

    def lock(self) -> None:
        workspace_changes.lock(self.row)

    def perform(self) -> Workspace:
        before = _offered_to(self.row)
        changed, _ = workspace_changes.change(self.actor, self.row, self.given(*self.fields))
        if changed.name != self.row.name:
            summary = (
                f"The name {self.row} goes on working for programs and manifests, so no other workspace "
                "can take it. New statements, reports and SIEM events have the new name. Earlier ones stay "
                "as they are."
            )
            after = _offered_to(changed)
            offers = {
                "No longer offered by the tenant": before - after,
                "Now offered by the tenant": after - before,
            }
            counts = {label: ", ".join(sorted(names)) for label, names in offers.items() if names}
            self.confirmation = Confirmation(f"Rename {self.row} to {changed}?", "Rename", summary, counts)
        return changed


def _offered_to(workspace: Workspace) -> set[str]:
    with in_workspace(workspace.id):
        return {row.name for model in (Provider, Model) for row in model.objects.filter(offer=Offer.OPEN)}


def of_archiving(workspace: Workspace) -> Confirmation:
    summary = (
        "Nothing runs or is built there until it is brought back. Nothing is deleted: its members can "
        "still read its history and costs, for as long as its retention keeps them."
    )
    with in_workspace(workspace.id):
        counts = {
            "Open runs, which are canceled": Run.objects.filter(ended_at=None).count(),
            "API keys, which are refused": sum(key.is_live for key in ApiKey.objects.filter(revoked_at=None)),
            "Schedules and triggers, which start nothing": sum(
                model.objects.filter(enabled=True).count() for model in (Schedule, Trigger)
            ),
        }
    return Confirmation(f"Archive {workspace.title}?", "Archive", summary, counts)
