from typing import Any

from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.console.forms.recurrence import RecurrenceForm, fields_for
from apps.core.data.documents import read_loosely, write_loosely
from apps.core.forms import Column, Rows
from apps.ledger.access import rights
from apps.ledger.models import KINDS, Level, Subject
from apps.schedules import principals
from apps.schedules.definitions import SCHEDULES, TRIGGERS
from apps.secrets.models import Secret
from apps.tenancy.models import Membership, ServiceAccount
from apps.tenancy.roles import Action


class _StarterForm(SectionForm):
    """The fields that schedules and triggers share: what to run, with which input, and as whom."""

    description = Derived(rows=1)
    subject = forms.ChoiceField(label="Agent or workflow")
    text = forms.CharField(label="Input", required=False, widget=forms.Textarea({"rows": 3}))
    values = Rows(
        Column("name", "Field"), Column("value", "Value: text, or JSON such as 3 or [1, 2]"), label="Input"
    )
    run_as = Derived(widget=forms.Select, help_text="Its runs have these rights, and stop when those end.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        actor, row = self.actor, self.row
        subjects = [
            one for one in Subject.present().filter(kind__in=KINDS) if rights.may(actor, one, Level.EDIT)
        ]
        refs = {one.ref for one in subjects} | ({row.subject.ref} if row else set())
        self.fields["subject"].choices = [(ref, ref.replace(":", ": ")) for ref in sorted(refs)]  # type: ignore[attr-defined]
        # A workflow's whole input may be one template.
        takes_text = [
            ref
            for ref in refs
            if (
                not isinstance(row.input, dict)
                if row and ref == row.subject.ref and row.input is not None
                else ref.startswith("agent:")
            )
        ]
        self.shown_when = {
            **self.shown_when,
            "text": ("subject", takes_text),
            "values": ("subject", [*refs - {*takes_text}]),
        }
        self.places = {"input": "text" if self["subject"].value() in takes_text else "values"}  # type: ignore[misc]
        others = (
            [*Membership.of_people(), *ServiceAccount.objects.all()]
            if actor.can(Action.MANAGE_MEMBERS)
            else []
        )
        self.initial.setdefault("run_as", principals.name_of(actor))
        self.offer("run_as", {principals.name_of(actor), self.initial["run_as"], *map(str, others)})

    def describe(self) -> dict[str, Any]:
        given = self.row.input
        fields = given.items() if isinstance(given, dict) else ()
        return {
            **super().describe(),
            "subject": self.row.subject.ref,
            "text": ""
            if given is None or isinstance(given, dict)
            else given
            if isinstance(given, str)
            else write_loosely(given),
            "values": [{"name": name, "value": write_loosely(value)} for name, value in fields],
        }

    def definition(self) -> dict[str, Any]:
        given = self.given(*self.fields)
        kind, _, name = given.pop("subject").partition(":")
        text, rows = given.pop("text", "").replace("\r\n", "\n"), given.pop("values", [])
        values = {row["name"]: read_loosely(row["value"]) for row in rows}
        if self.row and self.row.subject.ref == f"{kind}:{name}":
            # Keep an unedited input as stored: the fields cannot tell a list from its JSON text,
            # nor an empty object from no input.
            shown = self.describe()
            if (text, rows) == (shown["text"].strip(), shown["values"]):
                return {**given, kind: name, "input": self.row.input}
        return {**given, kind: name, "input": text or values or None}


class ScheduleForm(_StarterForm, RecurrenceForm):
    section = SCHEDULES
    groups = [
        ("", ["name", "description", "subject", "text", "values", "run_as"]),
        ("When", [*RecurrenceForm.base_fields, "overlap", "catch_up"]),
    ]

    overlap = Derived(
        label="Allow overlaps", help_text="Otherwise a time is skipped while the last run goes on."
    )
    catch_up = Derived(
        help_text="Run the times that were missed while SOIT was down, instead of skipping them."
    )

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), **fields_for(self.row.cron)}

    def definition(self) -> dict[str, Any]:
        plain = RecurrenceForm.base_fields.keys() - {"timezone"}
        others = {name: value for name, value in super().definition().items() if name not in plain}
        return {**others, "cron": self.chosen_cron(self.row.cron if self.row else "")}


class TriggerForm(_StarterForm):
    section = TRIGGERS
    groups = [("", ["name", "description", "subject", "text", "values", "run_as", "secret_id", "untrusted"])]

    secret_id = Derived(label="Signing secret", help_text="The sender signs each delivery with it.")
    untrusted = Derived(help_text="Deliveries may hold a stranger's text. Rules see run.untrusted.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("secret_id", Secret.objects.all(), blank="")
        for name in ("text", "values"):
            self.fields[
                name
            ].help_text = "Templates see {{ body }} and {{ id }}. Empty, it is the body itself."
