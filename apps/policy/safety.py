"""Content safety: its settings, and the inspection of what one call sends and gets."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from rest_framework import serializers

from apps.audit import services as audit
from apps.core.bounded.evaluators import TooCostly
from apps.core.bounded.work import bounded
from apps.core.data.documents import is_small
from apps.core.data.parts import Parts, joined
from apps.core.drf.serializers import Definition, Distinct, Name, Number, Prose
from apps.core.errors import Code, SoitError
from apps.core.limits import MAX_SUMMARY_BYTES
from apps.core.loop import compute_on
from apps.egress.urls import UrlField
from apps.policy import own_patterns
from apps.policy.classifier import Classifier, Unavailable
from apps.policy.detectors import KINDS
from apps.policy.models import Safety
from apps.policy.own_patterns import OwnPattern
from apps.policy.screening import PROTOCOL_FIELDS, UNSCREENED, Action, Piece, Screen, Screened
from apps.secrets.references import SecretName
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed
from apps.tenancy.definitions import Setting
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.roles import Action as Right

logger = logging.getLogger(__name__)

T = TypeVar("T")

OUTBOUND, INBOUND = DIRECTIONS = ("outbound", "inbound")
UNAVAILABLE = "classifier_unavailable"
MAX_PATTERNS, MAX_LIST_CHARACTERS = 50, 20_000

_REASONS = {
    UNAVAILABLE: "the classifier could not be asked",
    UNSCREENED: "it could not be screened within the limits on time and memory",
}
_OBSERVE_ALL = dict.fromkeys(KINDS, Action.OBSERVE.value)


class DirectionSerializer(Definition):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        choices = [action.value for action in Action]
        self._declared_fields = {kind: serializers.ChoiceField(choices, default="observe") for kind in KINDS}
        return super().get_fields()


class ClassifierSerializer(Definition):
    url = UrlField()
    secret_id = SecretName(default=None, allow_null=True, help_text="Sent as a bearer token.")
    action = serializers.ChoiceField([Action.OBSERVE.value, Action.BLOCK.value], default=Action.BLOCK.value)
    directions = Distinct(child=serializers.ChoiceField(DIRECTIONS), default=list(DIRECTIONS), min_length=1)
    timeout_seconds = Number(min_value=0.1, max_value=60, default=5)


class PatternSerializer(Definition):
    name = Name(help_text="The kind of its findings.")
    pattern = Prose(max_length=1000, allow_blank=True, default="", help_text="In RE2's syntax.")
    words = Distinct(
        child=serializers.CharField(max_length=64),
        default=list,
        help_text="Whole words or phrases, in any case.",
    )
    outbound = serializers.ChoiceField([action.value for action in Action], default=Action.OBSERVE.value)
    inbound = serializers.ChoiceField([action.value for action in Action], default=Action.OBSERVE.value)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["name"] in (*KINDS, "classifier", *_REASONS):
            raise serializers.ValidationError({"name": "SOIT has findings of this kind. Pick another name."})
        if bool(attrs["pattern"]) == bool(attrs["words"]):
            raise serializers.ValidationError({"pattern": "Give either a pattern or words."})
        if sum(map(len, attrs["words"])) > MAX_LIST_CHARACTERS:
            message = f"A list has at most {MAX_LIST_CHARACTERS:,} characters. Split it in two."
            raise serializers.ValidationError({"words": message})
        if attrs["pattern"] and (
            problem := bounded(own_patterns.problem_with, attrs["pattern"], is_a_check=True)
        ):
            raise serializers.ValidationError({"pattern": problem})
        return attrs


class SafetySerializer(Definition):
    outbound = DirectionSerializer(default=_OBSERVE_ALL, help_text="What is about to be sent.")
    inbound = DirectionSerializer(default=_OBSERVE_ALL, help_text="What a model or a tool answers.")
    classifier = ClassifierSerializer(default=None, allow_null=True)
    patterns = serializers.ListField(child=PatternSerializer(), max_length=MAX_PATTERNS, default=list)

    def validate_patterns(self, patterns: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if len({one["name"] for one in patterns}) < len(patterns):
            raise serializers.ValidationError("Two of these have the same name. Rename one.")
        return patterns


class _Safety(Setting):
    def describe(self) -> dict[str, Any]:
        row = Safety.objects.first()
        return {"patterns": [], **row.settings} if row else self.defaults()

    def validate(self, data: Any) -> dict[str, Any]:
        return dict(self.serializer(super().validate(data)).data)

    def differs(self, values: dict[str, Any], before: dict[str, Any]) -> bool:
        """A tenant's binds its workspaces only once it is saved, though it may then equal the defaults."""
        is_unset = workspace_in_scope().is_management and not Safety.objects.exists()
        return is_unset or super().differs(values, before)

    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        row = Safety.objects.first() or Safety()
        row.settings = values
        row.save()
        audit.record(actor, "safety.updated", row, values)
        actor.workspace.raise_revision()
        policy_changed(actor, actor.workspace)


SAFETY = _Safety("safety", SafetySerializer, Right.GOVERN)


def screens_for(settings: dict[str, Any]) -> dict[str, Screen]:
    """By direction."""
    own = [(entry, OwnPattern.of(entry)) for entry in settings["patterns"]]
    return {
        direction: Screen(
            direction,
            {**settings[direction], **{entry["name"]: entry[direction] for entry, _ in own}},
            tuple(pattern for entry, pattern in own if entry[direction] != Action.OFF),
        )
        for direction in DIRECTIONS
    }


@dataclass(frozen=True)
class Inspector:
    ref: str
    screens: Mapping[str, Screen]
    classifiers: Sequence[Classifier]

    def screen(self, direction: str) -> Screen:
        return self.screens[direction]

    def without_outbound_redaction(self) -> "Inspector":
        """For a call that must reach its client unchanged. What would be redacted is only observed."""
        outbound = self.screens[OUTBOUND]
        actions = {
            kind: Action.OBSERVE.value if action == Action.REDACT else action
            for kind, action in outbound.actions.items()
        }
        return replace(self, screens={**self.screens, OUTBOUND: replace(outbound, actions=actions)})

    @property
    def withholds_stream(self) -> bool:
        """Whether to buffer a streamed answer, because a blocking classifier must first see all of it."""
        return any(one.action_for(INBOUND) == Action.BLOCK for one in self.classifiers)

    def by_patterns(self, direction: str, value: Any, parts: Parts | None = None) -> Screened:
        """`parts` is the value split up, if it is a chat request."""
        screen, skipped = self.screen(direction), PROTOCOL_FIELDS if self.ref.startswith("model:") else ()
        if parts is not None:
            return apply_to_request(screen, parts)
        return apply(screen, value, skipped, are_arguments=direction == OUTBOUND)

    async def by_classifier(self, direction: str, screened: Screened) -> Screened:
        for classifier in self.classifiers:
            if screened.blocked or not (action := classifier.action_for(direction)):
                continue
            try:
                kinds = ["classifier"] if await classifier.flags(direction, self.ref, screened.value) else []
            except Unavailable:
                kinds = [UNAVAILABLE]
            found = [{"direction": direction, "kind": kind, "action": action, "count": 1} for kind in kinds]
            screened = Screened(screened.value, screened.findings + found)
        return screened

    async def inbound(self, value: Any) -> Screened:
        return await self.by_classifier(INBOUND, await compute_on(value, self.by_patterns, INBOUND, value))


def apply(
    screen: Screen, value: Any, skipped: Collection[str] = (), *, are_arguments: bool = False
) -> Screened:
    """`Screen.apply`, which may block for an evaluator if the value is large or a pattern is an owner's."""
    if is_small(value) and not screen.own:
        return screen.apply(value, skipped, are_arguments)
    return _within_bounds(screen.apply, value, skipped, are_arguments) or screen.unscreened(value)


def apply_to_request(screen: Screen, parts: Parts) -> Screened:
    """Gives what `apply` would for a chat request, but skips the parts that it has let pass before."""
    if "type" in parts.request:
        # That field could change how its sibling `input` is screened.
        return apply(screen, parts.request, PROTOCOL_FIELDS)
    note = ("screened", *screen.actions.items(), *(one.digest for one in screen.own))
    # A copy, since another thread may be adding to the notes.
    results: list[Piece | None] = [part.notes.get(note) for part in parts]
    unknown = [index for index, result in enumerate(results) if result is None]
    pieces = [(parts.envelope, 0), *((parts[index].value, len(parts[index].path)) for index in unknown)]
    size = len(parts.envelope_data) + sum(len(parts[index].data) for index in unknown)
    if size <= MAX_SUMMARY_BYTES and not screen.own:
        found = screen.apply_to_each(pieces, PROTOCOL_FIELDS)
    elif not (found := _within_bounds(screen.apply_to_each, pieces, PROTOCOL_FIELDS) or []):
        return screen.unscreened(parts.request)
    for index, result in zip(unknown, found[1:], strict=True):
        results[index] = result
        # A redacted part is content, which an erasure could not reach in every process's memory.
        if result.redacted is None:
            parts[index].notes[note] = result
    envelope, known = found[0], [result for result in results if result is not None]
    findings = screen.findings_in([envelope, *known])
    if all(piece.redacted is None for piece in found):
        return Screened(parts.request, findings)
    values = (
        part.value if one.redacted is None else one.redacted for part, one in zip(parts, known, strict=True)
    )
    return Screened(joined(envelope.redacted or parts.envelope, parts.layout, values), findings)


def split(screen: Screen, text: str) -> tuple[Screened, str]:
    """`Screen.split`, in the same way."""
    if len(text) <= 2 * MAX_SUMMARY_BYTES and not screen.own:
        return screen.split(text)
    return _within_bounds(screen.split, text) or (screen.unscreened(text), "")


def _within_bounds(work: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return bounded(work, *arguments)
    except (TooCostly, OSError, RuntimeError) as error:
        # The call may have been made, and its end must then be recorded.
        logger.error("Content could not be screened: %s", error)
        return None


def blocked(screened: Screened, what: str) -> SoitError:
    kinds = screened.blocked
    why = next(
        (_REASONS[kind] for kind in kinds if kind in _REASONS), f"it was flagged for {', '.join(kinds)}"
    )
    message = f"{what}: {why}. An owner can see the settings under Admin > Content safety."
    return SoitError(Code.CONTENT_BLOCKED, message, {"kinds": kinds})
