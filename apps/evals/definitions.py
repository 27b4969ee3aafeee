"""Validation, permissions and auditing of suite definitions, for the manifest and the API."""

from collections.abc import Collection
from copy import copy
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.core.bounded import work
from apps.core.data.canonical import canonical, differ
from apps.core.drf.serializers import Definition, Distinct, Number, Prose, Verbatim
from apps.core.errors import Code, SoitError
from apps.core.limits import MIB
from apps.evals import case_access, earlier_turns, expectations, reports
from apps.evals.models import Suite
from apps.evals.suite_changes import weakenings
from apps.ledger.access import readings, rights
from apps.ledger.access.references import SubjectName, subject_among
from apps.ledger.models import KINDS, Level, Subject
from apps.llm.references import ModelName
from apps.tenancy import definitions
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, NamedDefinition, Section
from apps.tenancy.models import Named
from apps.tenancy.roles import Action

MAX_CASES = 500
MAX_CASE_BYTES = 2 * MIB
MAX_NAME = 100


class Expectation(Prose):
    def to_internal_value(self, data: Any) -> str:
        source = super().to_internal_value(data)
        self.run_validators(source)
        if problem := expectations.problem_with(source):
            raise serializers.ValidationError(problem)
        return source


@extend_schema_field({"type": "array", "items": {"type": "string"}})
class Expectations(Distinct):
    def __init__(self, **kwargs: Any) -> None:
        help_text = "CEL over `output`, `tools_called`, `calls`, `cost` and `steps`. Each must be true."
        super().__init__(child=Expectation(max_length=4000), required=False, help_text=help_text)

    def to_internal_value(self, data: Any) -> list[Any]:
        return super().to_internal_value([data] if isinstance(data, str) else data)


class RecordingSerializer(Definition):
    tool = serializers.CharField(max_length=254, required=False, help_text="A ref.")
    arguments = serializers.JSONField(required=False, help_text="Left out, it answers any.")
    node = serializers.CharField(max_length=255, required=False, help_text="Or a workflow's `input` node.")
    result = serializers.JSONField(required=False, allow_null=True)
    error = Prose(max_length=4000, required=False, help_text="The call fails with this message.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for one, other in (("tool", "node"), ("result", "error")):
            if (one in attrs) == (other in attrs):
                raise serializers.ValidationError({one: f"Give exactly one of {one} and {other}."})
        if not attrs.get("tool", "tool:").startswith(("tool:", "mcp_tool:")):
            raise serializers.ValidationError({"tool": "Give a tool's ref, such as tool:http:lookup."})
        return attrs


class EarlierCallSerializer(Definition):
    name = serializers.RegexField(r"\A[a-zA-Z0-9_-]{1,64}\Z", help_text="As the model knew the tool.")
    arguments = serializers.DictField(default=dict)
    result = serializers.JSONField(allow_null=True)


class EarlierTurnSerializer(Definition):
    role = serializers.ChoiceField(["user", "assistant"])
    content = Verbatim(required=False)
    tool_calls = serializers.ListField(child=EarlierCallSerializer(), max_length=128, required=False)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("tool_calls") and attrs["role"] == "user":
            raise serializers.ValidationError({"tool_calls": "Only the assistant calls tools."})
        if not (attrs.get("content") or attrs.get("tool_calls")):
            raise serializers.ValidationError({"content": "Give what was said, or leave the turn out."})
        return {name: value for name, value in attrs.items() if value}


class CaseSerializer(Definition):
    name = serializers.CharField(max_length=MAX_NAME)
    description = Prose(max_length=2000, allow_blank=True, required=False)
    input = serializers.JSONField(required=False, help_text="Text for an agent, an object for a workflow.")
    earlier = serializers.ListField(
        child=EarlierTurnSerializer(),
        max_length=earlier_turns.MAX_TURNS,
        required=False,
        help_text="For an agent: the conversation before `input`, oldest first. Its model is sent these.",
    )
    untrusted = serializers.BooleanField(
        required=False, help_text="Its run starts as one that has read untrusted text, as in `earlier`."
    )
    expect = Expectations()
    rubric = Prose(
        max_length=20_000, allow_blank=True, required=False, help_text="What a model judges the answer by."
    )
    recorded = serializers.ListField(child=RecordingSerializer(), max_length=1000, required=False)
    may_fail = Distinct(
        child=serializers.CharField(max_length=254),
        required=False,
        help_text="The refs of tools that may be down or shut off without that being an error.",
    )
    source_run_id = serializers.CharField(max_length=40, allow_blank=True, required=False)
    withheld = serializers.BooleanField(
        required=False,
        help_text="It stands in for a case whose run you may not read. Sending it keeps that case.",
    )

    def validate_name(self, name: str) -> str:
        return " ".join(name.split())

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attrs.items() if value or name == "input"}


def checked_input(kind: str, case: dict[str, Any]) -> dict[str, Any]:
    """Returns the case with its input normalised. Raises `ValueError` if that does not suit the subject."""
    if case.get("withheld"):
        return case
    given = case.get("input", {})
    if kind == "workflow" and not isinstance(given, dict):
        raise ValueError("A workflow's input is an object.")
    if kind == "workflow" and "earlier" in case:
        raise ValueError("A workflow takes only an input. Leave out the earlier turns.")
    given = str(given) if type(given) is int else given
    if kind == "agent" and not (isinstance(given, str) and given.strip()):
        raise ValueError("An agent's input is some text.")
    return {**case, "input": given}


class SuiteSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    agent = SubjectName(default=None, allow_null=True)
    workflow = SubjectName(default=None, allow_null=True)
    gate = serializers.BooleanField(default=False, help_text="A version must pass it to be published.")
    judge_model = ModelName(
        default=None, allow_null=True, help_text="For rubrics. But for a gate, by default the agent's."
    )
    concurrency = serializers.IntegerField(min_value=1, max_value=32, default=4, help_text="Runs at once.")
    timeout_seconds = Number(min_value=1, max_value=3600, default=300, help_text="For each run.")
    cases = serializers.ListField(child=CaseSerializer(), max_length=MAX_CASES, default=list)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        (kind, _), problems, names = subject_among(attrs), {}, set()
        cases = attrs["cases"]
        for index, case in enumerate(cases):
            if case["name"] in names:
                problems[f"cases[{index}].name"] = f"{case['name']!r} appears twice. Keep one."
            names.add(case["name"])
            try:
                cases[index] = checked_input(kind, case)
            except ValueError as error:
                problems[f"cases[{index}].input"] = str(error)
        if attrs["gate"] and not cases:
            problems["gate"] = "A gate with no cases would stop nothing. Add a case first."
        # A gate cannot default to the agent's model: whoever changed that would also change the judge.
        needs_judge = (kind == "workflow" or attrs["gate"]) and any("rubric" in case for case in cases)
        if needs_judge and not attrs["judge_model"]:
            problems["judge_model"] = "With a rubric, a gate or a workflow's suite needs a judge model."
        if len(canonical(cases)) > MAX_CASE_BYTES:
            problems["cases"] = f"Together they are over {MAX_CASE_BYTES // MIB} MiB. Split the suite."
        if problems:
            raise serializers.ValidationError(problems)
        return attrs


class _Suites(Section[Suite]):
    """Access to a suite follows access to the agent or workflow that it tests."""

    def visible(self, actor: Actor) -> QuerySet[Suite]:
        suites = Suite.objects.all()
        for subject in Subject.present().filter(id__in=rights.hidden_from(actor)):
            suites = suites.exclude(**{subject.kind: subject.name}) if subject.kind in KINDS else suites
        return suites

    def is_closed_to(self, actor: Actor, row: Suite) -> bool:
        return (subject := row.subject) is not None and rights.is_hidden(actor, subject)

    def as_seen_by(self, actor: Actor, row: Suite) -> Suite:
        seen = copy(row)
        seen.cases = case_access.as_seen_by(actor, row.cases)
        sources = {case.get("source_run_id", "") for case in seen.cases if not case.get("withheld")}
        readings.record_copies(actor, sources - {""}, readings.Via.SUITE)
        earlier_turns.record_reading(actor, seen.cases)
        return seen

    @work.atomic
    def save(
        self, actor: Actor, data: Any, row: Suite | None = None, *, partial: bool = False, **context: Any
    ) -> tuple[Suite, Change]:
        self.authorise(actor, row)
        actor.workspace.lock()
        if isinstance(data, dict) and isinstance(data.get("cases"), list):
            stored = Suite.find(row.id).cases if row else []
            cases = case_access.restored(stored, data["cases"])
            data = {**data, "cases": case_access.with_sources(actor, stored, cases)}
        saved, change = super().save(actor, data, row, partial=partial, **context)
        return self.as_seen_by(actor, saved), change

    def authorise(self, actor: Actor, row: Suite | None) -> None:
        if row is not None and (subject := row.subject) is not None:
            rights.require(actor, subject, Level.EDIT)
        elif row is not None or not rights.may_edit_any(actor):
            actor.require(self.action)

    def check_change(self, actor: Actor, before: dict[str, Any], row: Suite) -> None:
        self.authorise(actor, row)
        if not before.get("gate"):
            return
        names = [case["name"] for case in case_access.as_seen_by(actor, before["cases"])]
        if weakening := next(weakenings(before, self.describe(row), list(map(repr, names))), None):
            _require_to_weaken(actor, row, weakening)

    def for_the_audit(self, before: dict[str, Any], changed: dict[str, Any]) -> dict[str, Any]:
        """Audits cases by their place in the list, from 1, since even a name may be content."""
        details = dict(changed)
        if "cases" in changed:
            was, now = ({case["name"]: case for case in side.get("cases", ())} for side in (before, changed))
            details["cases"] = {
                "added": [place for place, name in enumerate(now, 1) if name not in was],
                "changed": [
                    place for place, name in enumerate(now, 1) if differ(was.get(name, now[name]), now[name])
                ],
                "removed": [place for place, name in enumerate(was, 1) if name not in now],
            }
        places = [f"number {place}" for place, _ in enumerate(before.get("cases", ()), 1)]
        if before.get("gate") and (found := list(weakenings(before, {**before, **changed}, places))):
            details["weakened"] = found
        return details

    @transaction.atomic
    def delete(self, actor: Actor, row: Suite, along_with: Collection[Named] = ()) -> None:
        actor.workspace.lock()
        row = Suite.find(row.id)
        self.authorise(actor, row)
        if row.gate:
            _require_to_weaken(actor, row, "delete it")
        reports.stop_all(row.reports.all(), "Its suite was deleted.")
        definitions.delete(actor, row, Action.READ, along_with)


def _require_to_weaken(actor: Actor, suite: Suite, weakening: str) -> None:
    if not actor.can(Action.GOVERN):
        who = "a key with the admin scope, of an owner or admin" if actor.api_key else "an owner or admin"
        raise SoitError(
            Code.FORBIDDEN,
            f"The suite {suite} is a gate, and this would {weakening}. Only {who} may weaken a gate.",
        )


SUITES = _Suites("suites", Suite, SuiteSerializer, Action.BUILD)
