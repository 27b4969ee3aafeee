"""Defines streams, tests them, and has them send again."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now
from rest_framework import serializers

from apps.audit import services as audit
from apps.core import loop
from apps.core.bounded import work
from apps.core.data.text import as_utc
from apps.core.drf.serializers import Distinct, Strict, validated
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace
from apps.notifications.endpoints import EndpointSerializer
from apps.oversight.models import Cursor, SiemStream, Topic
from apps.oversight.siem import events, positions
from apps.oversight.siem.positions import Position
from apps.oversight.siem.receivers import NotTaken, Receiver
from apps.ports import probes
from apps.ports.probes import Finding, Reason
from apps.secrets.headers import Headers
from apps.secrets.references import SecretName
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, Section
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action

MOST_STREAMS = 5


class SiemStreamSerializer(EndpointSerializer):
    format = serializers.ChoiceField(SiemStream.Format.values, default=SiemStream.Format.JSON.value)
    topics = Distinct(
        child=serializers.ChoiceField(Topic.values), allow_empty=False, default=lambda: list(Topic.values)
    )
    headers = Headers(default=dict)
    signing_secret_id = SecretName(
        default=None, allow_null=True, help_text="Signs each batch, as a webhook's events are signed."
    )

    def validate_headers(self, headers: dict[str, Any]) -> dict[str, Any]:
        for name in (name for name in headers if name.lower().startswith(("content-", "webhook-"))):
            raise serializers.ValidationError(f"{name} is set when a batch is sent, and cannot be given.")
        return headers


class ResendSerializer(Strict):
    since = serializers.DateTimeField(help_text="Everything that was recorded from this time is sent again.")


class _Streams(Section[SiemStream]):
    @work.atomic
    def save(
        self, actor: Actor, data: Any, row: SiemStream | None = None, *, partial: bool = False, **context: Any
    ) -> tuple[SiemStream, Change]:
        stream, change = super().save(actor, data, row, partial=partial, **context)
        if change is Change.CREATED:
            logs = positions.logs_of(positions.covered_by(actor.workspace))
            ends = {log.id: Position(log.size) for log in logs}
            Cursor.objects.create(stream=stream, positions=ends, due_at=Now())
        elif change is Change.UPDATED:
            _restart(stream)
        return stream, change

    def check_change(self, actor: Actor, before: dict[str, Any], row: SiemStream) -> None:
        if not before and SiemStream.objects.count() >= MOST_STREAMS:
            message = f"A workspace can have {MOST_STREAMS} streams. Delete one, or send to a collector."
            raise SoitError(Code.CONFLICT, message)


SIEM_STREAMS = _Streams("siem_streams", SiemStream, SiemStreamSerializer, Action.GOVERN)


def inherited_by(workspace: Workspace) -> list[str]:
    """The names of the tenant's streams, which send this workspace's events too."""
    with in_workspace(workspace.management_id):
        return [] if workspace.is_management else sorted(SiemStream.objects.values_list("name", flat=True))


def probe(actor: Actor, stream: SiemStream) -> Finding:
    """Sends one test event, and records the finding. Call it outside any transaction."""
    actor.require(Action.GOVERN)
    receiver, batch = Receiver.of(stream), [events.for_a_test(actor)]
    try:
        receipt = loop.run(receiver.post(batch, receiver.encode(batch)))
    except NotTaken as refusal:
        finding = Finding.of(refusal.error)
    else:
        if receipt.rejected:
            finding = Finding(Reason.WRONG_PROTOCOL, f"It dropped the test event. {receipt.message}".strip())
        else:
            finding = Finding(Reason.OK, "It works. The receiver took an event named siem_stream.test.")
            if Cursor.objects.filter(stream=stream).exclude(failures=0, pauses={}).exists():
                # A turn that is in progress would write its pauses back.
                _restart(stream)
    return probes.recorded(actor, stream, "siem_stream.tested", finding)


@transaction.atomic
def resend(actor: Actor, stream: SiemStream, data: Any) -> None:
    """Moves the stream back, and never forward, so that this cannot be used to skip an event."""
    actor.require(Action.GOVERN)
    since: datetime = validated(ResendSerializer, data)["since"]
    actor.workspace.lock()
    cursor = Cursor.objects.select_for_update(no_key=True).get(stream=SiemStream.find(stream.id))
    moved = {
        log.id: min(positions.position_in(cursor, log.id), positions.first_sealed_since(log, since))
        for log in positions.logs_of(positions.covered_by(actor.workspace))
    }
    _restart(stream, positions=moved)
    audit.record(actor, "siem_stream.resent", stream, {"since": as_utc(since)})


def _restart(stream: SiemStream, **changes: Any) -> None:
    """Ends any turn that is in progress, and any pause after a failure."""
    Cursor.objects.filter(stream=stream).update(
        lease_epoch=F("lease_epoch") + 1, lease_expires_at=None, due_at=Now(), pauses={}, **changes
    )
