from collections.abc import Iterator
from typing import Any, Self

from django import forms
from django.utils.text import capfirst

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.console.forms.from_schema import SchemaForm
from apps.console.presenters.changes import ref_in_words
from apps.core.data.text import clip, storable
from apps.core.errors import Code, SoitError
from apps.core.forms import Lines, ServiceForm
from apps.evals import cases, reports
from apps.evals.definitions import SUITES
from apps.evals.models import Suite
from apps.ledger.access import rights
from apps.ledger.labels import Labels
from apps.ledger.models import KINDS, Level, Run, Subject
from apps.ledger.storage.content import fingerprint
from apps.ledger.subjects.differences import DRAFT
from apps.llm.models import Model
from apps.observe.index.texts import plain
from apps.tenancy.actors import Actor

_SHOWN_VERSIONS = 20


def _chat_models() -> list[tuple[str, str]]:
    names = Model.objects.filter(kind=Model.Kind.CHAT).order_by("name").values_list("name", flat=True)
    return [(name, name) for name in names]


class SuiteForm(SectionForm):
    section = SUITES
    places = {"agent": "subject", "workflow": "subject"}

    description = Derived(rows=1)
    subject = forms.ChoiceField(label="It tests")
    gate = Derived(
        label="Gate: publish a version only if every case passes",
        help_text="From then on, only an owner or admin may remove or loosen a case, or turn this off.",
    )
    judge_model = Derived(help_text="It grades the cases that have a rubric.")
    concurrency = Derived(label="Runs at once", required=True)
    timeout_seconds = Derived(label="Longest run, in seconds", required=True)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        subjects = rights.visible(self.actor, Subject.present().filter(kind__in=KINDS)).order_by("name")
        self.subjects = [one for one in subjects if rights.may(self.actor, one, Level.EDIT)]
        self.fields["subject"].choices = [  # type: ignore[attr-defined]
            (one.ref, f"The {one.kind} {one}") for one in self.subjects
        ]
        self.fields["judge_model"].choices = [  # type: ignore[attr-defined]
            ("", "The published agent's own model"),
            *_chat_models(),
        ]
        if self.row is None:
            del self.fields["gate"]

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "subject": f"{self.row.subject_kind}:{self.row.subject_name}"}

    def perform(self) -> Any:
        given = dict(self.cleaned_data)
        kind, _, name = given.pop("subject").partition(":")
        given |= {**dict.fromkeys(KINDS), kind: name, "judge_model": given["judge_model"] or None}
        return SUITES.save(self.actor, given, self.row, partial=True)[0]


class CaseForm(SchemaForm):
    """Edits one case of a suite. A workflow's input gets a field for each property of its schema."""

    is_atomic = True

    def __init__(self, actor: Actor, suite: Suite, case: cases.Case | None, data: Any) -> None:
        self.actor, self.suite, self.case = actor, suite, case or {}
        self.is_edit = case is not None
        schema = cases.schema_of(suite)
        super().__init__({"properties": {}} if schema is None else schema, data, dict, "input")
        if schema is None:
            self.fields["input"] = forms.CharField(
                widget=forms.Textarea({"rows": 3}), help_text="What the agent is asked."
            )
        elif case:
            self.fill(case["input"])
        self._inputs = list(self.fields)
        earlier = self._earlier_fields()
        self.fields |= {**earlier, **self._own_fields()}
        self.groups = [  # type: ignore[misc]
            ("", ["suite", "name", "description"]),
            *([("Earlier turns", list(earlier))] if earlier else []),
            ("" if schema is None and not earlier else "Input", self._inputs),
            ("Expectations", ["expect", "rubric", "may_fail", "recorded"]),
        ]
        texts = {name: storable(value) for name, value in self.case.items() if isinstance(value, str)}
        self.initial = {**self.initial, **texts, "expect": self._expectation_lines()}

    def reopen(self) -> Self:
        self.actor.workspace.lock()
        suite = Suite.find(self.suite.id)
        return type(self)(self.actor, suite, cases.find(suite, self.case["name"]), None)

    def _earlier_fields(self) -> dict[str, forms.Field]:
        fields: dict[str, forms.Field] = {}
        for at, turn in enumerate(self.case.get("earlier", ())):
            if text := turn.get("content"):
                fields[f"said_{at}"] = forms.CharField(
                    label=f"{at + 1}. The {'user' if turn['role'] == 'user' else 'model'} said",
                    required=False,
                    initial=storable(text),
                    widget=forms.Textarea({"rows": min(8, 2 + text.count("\n") + len(text) // 90)}),
                    help_text="" if fields else "Empty a message, or untick a call, to leave it out.",
                )
            if calls := turn.get("tool_calls"):
                fields[f"called_{at}"] = forms.TypedMultipleChoiceField(
                    label=f"{at + 1}. The model called",
                    coerce=int,
                    required=False,
                    initial=list(range(len(calls))),
                    choices=[
                        (place, _recording_label({**one, "tool": one["name"]}))
                        for place, one in enumerate(calls)
                    ],
                    widget=forms.CheckboxSelectMultiple,
                )
        return fields

    def _edited_turns(self) -> Iterator[dict[str, Any]]:
        for at, turn in enumerate(self.case.get("earlier", ())):
            text = self.cleaned_data.get(f"said_{at}", "").replace("\r\n", "\n")
            # A form cannot show every text exactly, so one that looks the same stays as it is.
            is_same = text == storable(turn.get("content", "")).replace("\r\n", "\n").strip()
            calls = [turn["tool_calls"][place] for place in self.cleaned_data.get(f"called_{at}", ())]
            said = {"content": turn.get("content") if is_same else text, "tool_calls": calls}
            if kept := {name: value for name, value in said.items() if value}:
                yield {"role": turn["role"], **kept}

    def _own_fields(self) -> dict[str, forms.Field]:
        fields: dict[str, forms.Field] = {
            "name": forms.CharField(max_length=100),
            "description": forms.CharField(required=False, widget=forms.Textarea({"rows": 1})),
            "expect": Lines(
                whole=True,
                label="These must be true",
                help_text="One CEL expression a line, such as output.contains('30 days'), "
                "'tool:http:lookup' in tools_called, cost < 0.01 or steps <= 4. The run must also succeed.",
            ),
            "rubric": forms.CharField(
                required=False,
                widget=forms.Textarea({"rows": 3}),
                help_text="What a good answer does, in plain words. A model judges it, and can be wrong.",
            ),
            "may_fail": Lines(
                label="Tools that may fail",
                initial=self.case.get("may_fail"),
                widget=forms.Textarea({"rows": 1, "class": "code"}),
                help_text="Their refs. If any other is down or shut off, the case could not run.",
            ),
        }
        if recorded := self.case.get("recorded"):
            fields["recorded"] = forms.TypedMultipleChoiceField(
                label="Recorded results to use",
                coerce=int,
                required=False,
                initial=list(range(len(recorded))),
                choices=list(enumerate(map(_recording_label, recorded))),
                widget=forms.CheckboxSelectMultiple,
                help_text="Any other read is really made. A write is never sent.",
            )
        return fields

    def _expectation_lines(self) -> list[str]:
        return [" ".join(source.splitlines()) for source in self.case.get("expect", [])]

    def perform(self) -> Any:
        return cases.save(self.actor, self.suite, self.edited_case(), self.case.get("name"))

    def edited_case(self) -> cases.Case:
        values, case = self.cleaned_data, dict(self.case)
        # Keep the stored input unless it was edited: a form cannot show every input exactly,
        # and a gating suite counts any difference as a change to the case.
        if not case or set(self._inputs) & set(self.changed_data):
            is_text = self.suite.agent is not None
            kept = {} if is_text else self.extra_properties(case.get("input", {}))
            case["input"] = (
                values["input"].replace("\r\n", "\n") if is_text else {**kept, **super().perform()}
            )
        written = dict(zip(self._expectation_lines(), case.get("expect", []), strict=True))
        case["expect"] = [written.get(line, line) for line in values["expect"]]
        case["recorded"] = [case["recorded"][index] for index in values.get("recorded", [])]
        case |= {name: values[name] for name in ("name", "description", "rubric", "may_fail")}
        return {**case, "earlier": list(self._edited_turns())}


class ReviewForm(CaseForm):
    """Shows the case that a run would become, and saves it as it was edited."""

    def __init__(self, actor: Actor, run: Run, data: Any) -> None:
        draft, self.warnings = cases.draft_of(actor, run)
        kind = run.mode if run.subject else "agent"
        super().__init__(actor, Suite(**{kind: run.name}), draft, data)
        self.run, self.is_edit = run, False
        self._places: dict[str, Suite | Subject] = {}
        existing, new = [], []
        for subject in cases.subjects_for(actor, run):
            suites = {suite.name: suite for suite in Suite.of(subject)}
            self._places |= {**suites, subject.ref: subject}
            existing += [(name, f"{name}, which tests {subject}") for name in suites]
            new.append((subject.ref, f"A new suite for {subject}"))
        self.fields["suite"] = forms.ChoiceField(choices=[*existing, *new])
        # The fields are numbered by the turns, so they mean something else once one has been erased.
        self._fingerprint = fingerprint(run, draft)
        self.fields["reviewed"] = forms.CharField(
            widget=forms.HiddenInput, required=False, initial=self._fingerprint
        )

    @property
    def has_suites(self) -> bool:
        return bool(self._places)

    def perform(self) -> Any:
        if self.cleaned_data["reviewed"] != self._fingerprint:
            raise SoitError(
                Code.CONFLICT, "What the run holds has changed. Open this page again, and review it."
            )
        case = self.edited_case()
        if case["name"] == self.case["name"]:
            # Nobody chose this name, so it may be given a number.
            del case["name"]
        return cases.keep_run(self.actor, self.run, self._places[self.cleaned_data["suite"]], case)


def _recording_label(recording: dict[str, Any]) -> str:
    asked = clip(plain([recording.get("arguments")]), 120)
    answer = clip(plain([recording.get("result", recording.get("error"))]), 200) or "nothing"
    called = ref_in_words(recording["tool"]) if recording.get("tool") else f"the node {recording['node']}"
    return storable(f"{capfirst(called)}{f' ({asked})' if asked else ''} → {answer}")


class StartForm(ServiceForm):
    is_atomic = False

    version = forms.ChoiceField(label="Try")
    model = forms.ChoiceField(label="with", required=False)

    def __init__(self, actor: Actor, suite: Suite, subject: Subject, data: Any) -> None:
        super().__init__(data)
        self.actor, self.suite, section = actor, suite, reports.SECTIONS[subject.kind]
        may_edit = rights.may(actor, subject, Level.EDIT)
        has_draft = may_edit and section.has_unpublished_changes(section.model.find(subject.id))
        newest = subject.history.exclude(id=subject.published_id or "").order_by("-number")[:_SHOWN_VERSIONS]
        self.fields["version"].choices = [  # type: ignore[attr-defined]
            *([(DRAFT, "the draft")] if has_draft else []),
            *([(subject.published.number, f"{subject.published} (published)")] if subject.published else []),
            *((version.number, str(version)) for version in newest),
        ]
        self.fields["model"].choices = [  # type: ignore[attr-defined]
            ("", "its own model"),
            *(_chat_models() if may_edit else []),
        ]

    def perform(self) -> Any:
        version, model = self.cleaned_data["version"], self.cleaned_data["model"] or None
        return reports.start(
            self.actor, self.suite, Labels(), version if version == DRAFT else int(version), model
        )
