"""Forms that resolve a call in doubt and replay a run."""

from typing import Any

from django import forms

from apps import ports
from apps.core.data.canonical import digest
from apps.core.data.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.core.forms import ServiceForm
from apps.ledger.access import rights
from apps.ledger.actions import reruns
from apps.ledger.labels import Labels
from apps.ledger.models import TRIAL, Origin, Resolution, Run, ToolCall
from apps.ledger.subjects.differences import DRAFT
from apps.llm.models import Model
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

MAX_OFFERED_STEPS = 2000


class ResolveForm(ServiceForm):
    places = {"result": "reply"}
    shown_when = {"reply": ("outcome", [Resolution.Answer.HAPPENED.value])}

    outcome = forms.ChoiceField(
        label="What does the remote system show?",
        widget=forms.RadioSelect,
        choices=[
            (Resolution.Answer.HAPPENED.value, "It happened. Go on as if it had been answered"),
            (Resolution.Answer.RESEND.value, "It did not happen. Send it again, with the same key"),
            (Resolution.Answer.FAIL.value, "It did not happen, and should not. Fail the call"),
        ],
        help_text="If the first request is only delayed, or its worker only stalled, it can still arrive. "
        "Sending again then makes the write twice, unless the remote system honours the idempotency key.",
    )
    reply = forms.CharField(
        label="Result",
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "code", "spellcheck": "false"}),
        help_text="What the run is told, as text or JSON. Leave it empty for the late reply, if one came, "
        "or else a plain confirmation.",
    )
    note = forms.CharField(required=False, max_length=2000, help_text="For the audit: where you looked.")
    #: The call's state when the page was drawn. The answer is refused if it has changed since.
    attempt = forms.IntegerField(widget=forms.HiddenInput)
    late_replies = forms.IntegerField(widget=forms.HiddenInput)

    def __init__(self, actor: Actor, call: ToolCall, data: Any) -> None:
        self.actor, self.call = actor, call
        self._call_state = {"attempt": call.attempt_count, "late_replies": call.lateanswers.count()}
        super().__init__(data, initial=self._call_state)
        if call.run.is_run_by_its_client:
            # Only its client could make it again.
            outcome: Any = self.fields["outcome"]
            outcome.choices = [one for one in outcome.choices if one[0] != Resolution.Answer.RESEND]
            outcome.help_text = ""

    def submit(self) -> bool:
        is_accepted = super().submit()
        # The page that reports the problem shows the call as it is now.
        self.data = {**{name: self.data.get(name) for name in self.fields}, **self._call_state}
        return is_accepted

    def perform(self) -> Resolution:
        if self.cleaned_data["late_replies"] != self._call_state["late_replies"]:
            raise SoitError(Code.CONFLICT, "A late reply has just come in. Read it, and then answer.")
        values = self.given("outcome", "note", "attempt", result="reply")
        if "result" in values:
            values["result"] = _text_or_json("result", values["result"])
        return ports.resolve(self.actor, self.call, values)


class ReplayForm(ServiceForm):
    shown_when = {"model": ("mode", [Origin.REHEARSAL.value])}

    mode = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[(mode.value, mode.label) for mode in reruns.REPLAY_MODES],
        initial=Origin.RECORDED.value,
    )
    from_step = forms.ChoiceField(
        label="From", required=False, help_text="The steps before this one are taken from the record."
    )
    version = forms.TypedChoiceField(
        coerce=lambda given: given if given == DRAFT else int(given), required=False, empty_value=None
    )
    model = forms.ChoiceField(required=False, help_text="Budgets and all the other gates apply to it.")
    input = forms.CharField(
        label="Other input",
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="Leave it empty for the whole original input.",
    )

    def __init__(self, actor: Actor, source: Run, data: Any, mode: str = "") -> None:
        initial = {"version": source.version and source.version.number, **({"mode": mode} if mode else {})}
        super().__init__(data, initial=initial)
        self.actor, self.source = actor, source
        #: For a live replay that is not confirmed yet, the writes that it would repeat.
        self.writes: list[ToolCall] = []
        steps = source.steps.order_by("id").values_list("key", "target")[1:MAX_OFFERED_STEPS]
        self._offer("from_step", [("", "The beginning"), *((key, f"{key} ({ref})") for key, ref in steps)])
        self._offer("model", [("", "The same model"), *models_to_try(actor)])
        may_try = reruns.may_try_changes(actor, source)
        if not may_try:
            del self.fields["model"]
        if source.subject is None:
            del self.fields["version"], self.fields["input"]
        else:
            numbers = source.subject.history.order_by("-number").values_list("number", flat=True)
            ran_a_trial = source.version is not None and source.version.number == TRIAL
            draft = [("", f"What it ran: {source.version}")] if ran_a_trial else []
            draft += [(DRAFT, "The draft as it is now")] if may_try else []
            self._offer("version", [*draft, *((number, f"Version {number}") for number in numbers)])

    @property
    def confirmation(self) -> str:
        """A digest of the listed writes, so that a confirmation covers those writes and no others."""
        return digest([call.id for call in self.writes])

    def perform(self) -> Run | None:
        values = self.cleaned_data
        text = values.get("input", "").replace("\r\n", "\n") or None
        given = _text_or_json("input", text) if text and self.source.mode == "workflow" else text
        model = (self.is_shown("model") and values.get("model")) or None
        plan = reruns.Replay(values["mode"], values["from_step"], given, values.get("version"), model)
        self.writes = reruns.writes_that_would_repeat(self.actor, self.source, plan)
        if self.writes and self.data.get("confirmed") != self.confirmation:
            return None
        return reruns.replay(self.actor, self.source, plan, Labels())

    def _offer(self, field: str, choices: list[tuple[Any, str]]) -> None:
        self.fields[field].choices = choices  # type: ignore[attr-defined]


def models_to_try(actor: Actor) -> list[tuple[str, str]]:
    models = Model.objects.filter(kind=Model.Kind.CHAT).order_by("name")
    usable = (one for one in models if not one.passes_names_through)
    return [
        (one.name, one.name) for one in usable if actor.can(Action.READ) or rights.may_call(actor, one.ref)
    ]


def _text_or_json(field: str, text: str) -> Any:
    try:
        return read_json(text)
    except Invalid as error:
        if text.startswith(("{", "[")):
            raise error.under(field) from None
        return text.replace("\r\n", "\n")
