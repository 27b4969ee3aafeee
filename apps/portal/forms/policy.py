from typing import Any

from django import forms

from apps.console.forms.base import RowForm, SectionForm
from apps.console.forms.derived import Derived
from apps.core.data.text import split_at_commas, with_commas
from apps.core.forms import Column, Lines, Rows, in_order_of
from apps.llm.models import Model
from apps.policy import definitions, safety
from apps.policy.detectors import KINDS
from apps.policy.models import Limit
from apps.policy.safety import SAFETY
from apps.secrets.models import Secret
from apps.tenancy.inheritance import named_in_governed
from apps.tenancy.models import Membership
from apps.tools.models import ClientTool, Tool

_ACTIONS = [(action, action.capitalize()) for action in ("observe", "redact", "block", "off")]


def member_addresses() -> list[str]:
    return list(Membership.of_people().values_list("user__email", flat=True))


class TargetedForm(SectionForm):
    """A form for a rule or a limit."""

    tools = Derived()
    tool_patterns = Lines(
        whole=True, label="Or tools that match", help_text="One a line, such as tool:http:* or refund_*."
    )
    models = Derived()
    model_patterns = Lines(
        whole=True,
        label="Or models that match",
        help_text="With no tool and no model here, it covers every call.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        tools = [
            *named_in_governed(self.actor.workspace, Tool),
            *named_in_governed(self.actor.workspace, ClientTool),
        ]
        models = named_in_governed(self.actor.workspace, Model)
        known = {"tools": [tool.ref for tool in tools], "models": list(map(str, models))}
        self._before = {kind: self.initial.get(kind, []) for kind in known}
        for kind, names in known.items():
            self.offer(kind, names)
            self.fields[f"{kind[:-1]}_patterns"].widget.attrs["rows"] = 1
            self.initial[f"{kind[:-1]}_patterns"] = [name for name in self._before[kind] if name not in names]

    def chosen(self, kind: str) -> list[str]:
        """The `tools` or the `models` that the form has now, though it may not be valid."""
        patterns = self[f"{kind[:-1]}_patterns"].value() or []
        lines = filter(None, map(str.strip, patterns.splitlines())) if isinstance(patterns, str) else patterns
        return [*(self[kind].value() or []), *lines]

    def targets(self) -> dict[str, list[str]]:
        return {
            kind: in_order_of(before, [*self.cleaned_data[kind], *self.cleaned_data[f"{kind[:-1]}_patterns"]])
            for kind, before in self._before.items()
        }


class LimitForm(TargetedForm):
    section = definitions.LIMITS
    groups = [
        ("", ["name", "per", "api_key", *Limit.SIZES]),
        ("Calls", ["tools", "tool_patterns", "models", "model_patterns"]),
    ]
    folded = ("api_key", "tokens_per_minute", "tokens_per_day", "at_once", *groups[1][1])
    about_folded = "Tokens, calls at once, only some tools, models or keys"

    per = Derived(label="Counted for", labels=Limit.Per)
    per_minute = Derived(label="Calls a minute")
    api_key = Derived(label="Only for this key", help_text="Its name or id. Leave it empty for every caller.")
    tokens_per_minute = Derived(label="Tokens a minute")
    at_once = Derived(label="Calls at once")
    per_day = Derived(label="Calls a day", help_text="Days are in UTC.")
    tokens_per_day = Derived(label="Tokens a day")

    def definition(self) -> dict[str, Any]:
        return {**self.given("name", "per", "api_key", *Limit.SIZES), **self.targets()}


class SafetyForm(RowForm):
    serializer = SAFETY.serializer
    groups = [
        ("In what is sent to a model or a tool", [f"outbound_{kind}" for kind in KINDS]),
        ("In what they answer", [f"inbound_{kind}" for kind in KINDS]),
        ("Your own patterns and words", ["patterns"]),
        ("Your own classifier", ["url", "secret_id", "action", "directions", "timeout_seconds"]),
    ]
    folded = (*groups[2][1], *groups[3][1])
    about_folded = "Your own patterns, words and classifier"
    places = {f"classifier.{name}": name for name in groups[3][1]}

    patterns = Rows(
        Column("name", "Name"),
        Column("kind", "Finds", [("words", "Words"), ("pattern", "A pattern")]),
        Column("text", "Words or pattern"),
        Column("outbound", "When sent", _ACTIONS),
        Column("inbound", "When answered", _ACTIONS),
        label="What to find",
        help_text="Put commas between words or phrases. "
        "A pattern is a regular expression, such as EMP-[0-9]{6}.",
    )
    url = Derived(label="URL", help_text="Leave it empty for none. It must pass egress.")
    secret_id = Derived(label="Bearer token")
    action = Derived(label="When it flags something", choices={"block": "Block", "observe": "Observe"})
    directions = Derived(
        label="Ask it about", labels={"outbound": "What is sent", "inbound": "What is answered"}
    )
    timeout_seconds = Derived()

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("secret_id", Secret.objects.all(), blank="None")
        labels = {
            "email": "Email addresses",
            "phone": "Phone numbers",
            "card": "Card numbers",
            "iban": "IBANs",
        }
        for direction in safety.DIRECTIONS:
            for kind in KINDS:
                field = Derived(
                    label=labels.get(kind, kind.capitalize()),
                    labels=str.capitalize,
                    widget=forms.RadioSelect({"class": "across"}),
                )
                self.fields[f"{direction}_{kind}"] = field.build(self.serializer, f"{direction}.{kind}")

    def describe(self) -> dict[str, Any]:
        settings = SAFETY.describe()
        actions = {f"{side}_{kind}": settings[side][kind] for side in safety.DIRECTIONS for kind in KINDS}
        patterns = list(map(_row_of_pattern, settings["patterns"]))
        return {**actions, **(settings["classifier"] or {}), "patterns": patterns}

    def perform(self) -> Any:
        sides = {
            side: {kind: self.cleaned_data[f"{side}_{kind}"] for kind in KINDS} for side in safety.DIRECTIONS
        }
        classifier = self.given(*self.groups[3][1]) if self.cleaned_data["url"] else None
        if classifier is not None:
            classifier["directions"] = in_order_of(self["directions"].initial, classifier["directions"])
        patterns = list(map(_pattern_in_row, self.cleaned_data["patterns"] or []))
        SAFETY.replace(self.actor, {**sides, "classifier": classifier, "patterns": patterns})
        return self.row


def _row_of_pattern(entry: dict[str, Any]) -> dict[str, str]:
    text = entry["pattern"] or with_commas(entry["words"])
    return {**entry, "kind": "pattern" if entry["pattern"] else "words", "text": text}


def _pattern_in_row(row: dict[str, str]) -> dict[str, Any]:
    finds = {"pattern": row["text"]} if row["kind"] == "pattern" else {"words": split_at_commas(row["text"])}
    return {**finds, **{name: row[name] for name in ("name", *safety.DIRECTIONS)}}
