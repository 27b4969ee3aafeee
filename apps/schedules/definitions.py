"""Schedules and triggers, as manifests and the API read and write them."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import Any, TypeVar

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone
from rest_framework import serializers

from apps.core.data import expressions
from apps.core.data.canonical import changes
from apps.core.data.text import map_text, storable
from apps.core.drf.serializers import Prose, Strict, validated
from apps.core.errors import Invalid
from apps.ledger.access import rights
from apps.ledger.access.references import SubjectName, subject_among
from apps.ledger.models import Level, Run, Subject
from apps.ledger.worker.run_queue import checked_input
from apps.schedules import principals, times
from apps.schedules.models import Schedule, Starter, Trigger
from apps.schedules.times import described, times_after
from apps.secrets.references import SecretName
from apps.tenancy import definitions
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NamedDefinition, Section
from apps.tenancy.models import Named
from apps.tenancy.roles import Action

S = TypeVar("S", bound=Starter)

#: The variables of a trigger's `input` template.
OF_A_DELIVERY = ("body", "id")


class _Checked(serializers.CharField):
    def __init__(self, problem_with: Callable[[str], str], **kwargs: Any) -> None:
        self._problem_with = problem_with
        super().__init__(max_length=200, **kwargs)

    def to_internal_value(self, data: Any) -> str:
        self.run_validators(given := " ".join(super().to_internal_value(data).split()))
        if problem := self._problem_with(given):
            raise serializers.ValidationError(problem)
        return given


class _Overlap(serializers.BooleanField):
    TRUE_VALUES = {*serializers.BooleanField.TRUE_VALUES, "allow"}
    FALSE_VALUES = {*serializers.BooleanField.FALSE_VALUES, "skip"}


class PreviewSerializer(Strict):
    cron = _Checked(times.problem_with_cron)
    timezone = _Checked(times.problem_with_zone, default="UTC")
    after = serializers.DateTimeField(default=None, allow_null=True, help_text="By default, now.")
    count = serializers.IntegerField(min_value=1, max_value=100, default=5)

    def validate_after(self, after: Any) -> Any:
        if after and not 1970 <= after.year <= 9000:
            raise serializers.ValidationError("Give a time between the years 1970 and 9000.")
        return after


class StarterSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    agent = SubjectName(default=None, allow_null=True)
    workflow = SubjectName(default=None, allow_null=True)
    input = serializers.JSONField(default=None, allow_null=True)
    run_as = serializers.CharField(
        max_length=254,
        required=False,
        help_text="A member's address or a service account's name. At first, whoever creates it.",
    )
    enabled = serializers.BooleanField(required=False, help_text="Left out, it stays as it is.")
    status = serializers.SerializerMethodField(help_text="`active`, `paused` or `stopped`.")
    stopped_reason = serializers.SerializerMethodField()

    def validate_run_as(self, given: str) -> str:
        return given.lower() if "@" in given else given

    def validate_input(self, given: Any) -> Any:
        if map_text(given, storable) != given:
            raise serializers.ValidationError("Remove the NUL character or the lone surrogate.")
        return given

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        subject_among(attrs)
        return attrs

    def get_status(self, row: Starter) -> str:
        return status_of(row)[0]

    def get_stopped_reason(self, row: Starter) -> str | None:
        return status_of(row)[1] or None


class ScheduleSerializer(StarterSerializer):
    cron = _Checked(times.problem_with_cron)
    timezone = _Checked(times.problem_with_zone, default="UTC")
    overlap = _Overlap(default=False, help_text="Start a run even while the one before has not ended.")
    catch_up = serializers.BooleanField(default=False, help_text="Run the times that were missed.")
    next_run_at = serializers.DateTimeField(source="next_at", read_only=True, allow_null=True)

    def validate_name(self, name: str) -> str:
        if name == "preview":
            raise serializers.ValidationError("A route has this name. Pick another.")
        return name


class TriggerSerializer(StarterSerializer):
    secret_id = SecretName(help_text="What deliveries are signed with.")
    untrusted = serializers.BooleanField(default=True, help_text="Deliveries may hold a stranger's text.")
    url = serializers.SerializerMethodField()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        try:
            expressions.check(attrs["input"], OF_A_DELIVERY, "input")
        except Invalid as error:
            raise serializers.ValidationError(error.problems) from None
        return super().validate(attrs)

    def get_url(self, trigger: Trigger) -> str:
        return url_of(trigger)


def url_of(trigger: Trigger) -> str:
    return f"{settings.SOIT_PUBLIC_URL}/api/v1/hooks/{trigger.id}"


def status_of(row: Starter) -> tuple[str, str]:
    """Returns the status of a schedule or trigger and, if it is stopped, the reason."""
    if not row.enabled:
        return "paused", ""
    reason = getattr(row, "stopped", "") or principals.obstacle_to(row)
    return "stopped" if reason else "active", reason


def input_of(schedule: Schedule) -> Any:
    return {} if schedule.input is None and schedule.workflow else schedule.input


class _Starters(Section[S]):
    sticky = ("run_as", "enabled")

    def visible(self, actor: Actor) -> QuerySet[S]:
        hidden = Subject.present().filter(id__in=rights.hidden_from(actor))
        closed = Q(agent__in=hidden.filter(kind="agent").values("name")) | Q(
            workflow__in=hidden.filter(kind="workflow").values("name")
        )
        return self.model.objects.exclude(id__in=self.model.objects.filter(closed).values("id"))

    def is_closed_to(self, actor: Actor, row: S) -> bool:
        return rights.right_to(actor, row.subject).level is None

    def check_change(self, actor: Actor, before: dict[str, Any], row: S) -> None:
        rights.require(actor, row.subject, Level.EDIT)
        row.run_as = row.run_as or principals.name_of(actor)
        changed = set(changes(before, self.describe(row)))
        if "run_as" in changed:
            row.principal_id = principals.find(row.run_as).user_id
        # Anyone who may edit the row may pause it, whichever principal it runs as.
        if changed and (row.enabled or changed != {"enabled"}):
            principals.rebind(row)
            principals.require_to_act_for(actor, row)
            if row.enabled and (obstacle := principals.obstacle_to(row)):
                raise Invalid({"run_as": obstacle})
        self.follow(row, changed)

    def follow(self, row: S, changed: set[str]) -> None:
        """Updates the fields that are derived from the definition."""


class _Schedules(_Starters[Schedule]):
    def authorise(self, actor: Actor, row: Schedule | None) -> None:
        """Requires the right to edit. A grant on the schedule's subject may allow what the role does not."""
        if row is not None:
            rights.require(actor, row.subject, Level.EDIT)
        elif not rights.may_edit_any(actor):
            actor.require(self.action)

    def follow(self, row: Schedule, changed: set[str]) -> None:
        subject = row.subject
        if changed & {"agent", "workflow", "input"} and (subject.published or row.agent):
            checked_input(Run(mode=subject.kind, version=subject.published), input_of(row))
        if changed & {"cron", "timezone", "enabled"} or (changed and row.stopped):
            restart(row)

    def delete(self, actor: Actor, row: Schedule, along_with: Collection[Named] = ()) -> None:
        self.authorise(actor, row)
        definitions.delete(actor, row, Action.READ, along_with)


class _Triggers(_Starters[Trigger]):
    def follow(self, row: Trigger, changed: set[str]) -> None:
        if changed - {"description"}:
            row.refusal, row.refused_at = "", None


def restart(schedule: Schedule) -> None:
    """Sets the next firing from now. Times that passed while paused or stopped do not count as missed."""
    upcoming = times.times_after(schedule.cron, schedule.timezone, timezone.now())
    schedule.next_at, schedule.stopped = next(upcoming, None) if schedule.enabled else None, ""


SCHEDULES = _Schedules("schedules", Schedule, ScheduleSerializer, Action.BUILD)
# A trigger needs GOVERN because it opens a public endpoint and names a secret.
TRIGGERS = _Triggers("triggers", Trigger, TriggerSerializer, Action.GOVERN)


def preview_of(data: Any) -> dict[str, Any]:
    values = validated(PreviewSerializer, data)
    upcoming = times_after(values["cron"], values["timezone"], values["after"] or timezone.now())
    return {"times": list(islice(upcoming, values["count"])), "description": described(values["cron"])}
