from django.db import models

from apps.core.crypto.fields import EncryptedText
from apps.core.db.leases import Leased
from apps.core.models import JSONText
from apps.notifications.models import Endpoint
from apps.tenancy.models import Scoped, Workspace


class Topic(models.TextChoices):
    AUDIT = "audit", "Audit events"
    FINDINGS = "findings", "What content safety finds, without the text"


class SiemStream(Endpoint):
    """Where a workspace's events go. One in a management workspace covers all of its tenant's workspaces."""

    id_prefix = "sms"

    class Format(models.TextChoices):
        JSON = "json", "Webhook: a JSON array"
        OTLP = "otlp", "OTLP logs, over HTTP"
        SPLUNK = "splunk", "Splunk's HTTP Event Collector"
        DATADOG = "datadog", "Datadog's log intake"

    format = models.CharField(max_length=8, choices=Format, default=Format.JSON.value)
    headers = JSONText(default=dict)
    topics = models.JSONField(default=list)

    class Meta(Endpoint.Meta):
        verbose_name = "SIEM stream"

    @property
    def secret_names(self) -> list[str]:
        in_headers = [value["secret_id"] for value in self.headers.values() if isinstance(value, dict)]
        return list(dict.fromkeys([*super().secret_names, *in_headers]))


class Cursor(Scoped, Leased):
    """How far a stream has got. It is a row apart, so that saving the definition cannot undo progress."""

    id_prefix = "cur"

    stream = models.OneToOneField(SiemStream, models.CASCADE, related_name="cursor")
    #: A `Position` for each log's id. A log that is not here began later, and is sent from its start.
    positions = models.JSONField(default=dict)
    #: A `Pause` for the id of each log whose next event could not be sent. The other logs go on.
    pauses = models.JSONField(default=dict)
    delivered = models.PositiveBigIntegerField(default=0)
    delivered_at = models.DateTimeField(null=True)
    #: How many events an OTLP receiver said that it dropped from requests that it accepted.
    rejected = models.PositiveBigIntegerField(default=0)
    #: In a row, of those that pause the whole stream.
    failures = models.PositiveIntegerField(default=0)
    last_error = EncryptedText(blank=True)
    last_error_at = models.DateTimeField(null=True)


class SignedReport(Workspace):
    """A proxy that gives the admin a section for the report of a period."""

    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = "signed report"


def users_of(ref: str) -> list[str]:
    """Names the streams that use the secret `ref`."""
    kind, _, name = ref.partition(":")
    streams = SiemStream.objects.all() if kind == "secret" else []
    return [f"siem_stream {stream}" for stream in streams if name in stream.secret_names]
