"""Problems that need an owner's attention, other than pending decisions, each with a link."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.urls import reverse
from django.utils import timezone
from django.utils.timezone import localtime

from apps.llm.models import Model
from apps.observe import heartbeats
from apps.observe.metrics import deployments
from apps.observe.models import Erasure, Log, Unsealed
from apps.outbox.models import Delivery
from apps.oversight.models import SiemStream
from apps.oversight.siem.backlog import failures_of
from apps.tenancy.models import ApiKey

_SHOWN = 5
_SEAL_IS_LATE = timedelta(minutes=1)
_KEY_NOTICE = timedelta(days=7)
_FAILURES_OF_A_STREAM = 3
_STALLED = {
    "worker": (
        "admin:ledger_run_changelist",
        ". Runs stay queued until the operator starts one.",
    ),
    "clock": (
        "admin:outbox_delivery_changelist",
        ". Schedules, deliveries, recovery and sealing wait until the operator starts one.",
    ),
}


@dataclass(frozen=True)
class Notice:
    link: str
    url: str
    text: str
    tone: str = "warning"

    def __str__(self) -> str:
        return self.link + self.text


def matters() -> Iterator[Notice]:
    now, seal = timezone.now(), reverse("admin:observe_log_changelist")
    for role in heartbeats.absent():
        yield Notice(
            f"No {role} has been seen lately", reverse(_STALLED[role][0]), _STALLED[role][1], "error"
        )
    if (log := Log.objects.exclude(fault="").first()) is not None:
        yield Notice(
            "Sealing has stopped", seal, f": {log.fault}. Retention and erasures wait for it.", "error"
        )
    elif Unsealed.objects.filter(created_at__lt=now - _SEAL_IS_LATE).exists():
        yield Notice("Sealing is behind", seal, ". The operator can check that a clock is running.")
    for model in Model.objects.select_related("provider").order_by("name"):
        if notice := model.shutdown_notice:
            url = reverse("admin:llm_model_change", args=[model.id])
            yield Notice(f"The model {model}", url, f" may no longer answer: {notice}")
    for model, row in deployments.resting():
        url = reverse("admin:llm_model_change", args=[model.id])
        yield Notice(f"The model {model}", url, f" is resting its deployment {row}. {row.reason}.")
    if Delivery.objects.filter(delivered_at=None, status=Delivery.State.DEAD).exists():
        url = f"{reverse('admin:outbox_delivery_changelist')}?status__exact=dead"
        yield Notice("Some events", url, " could not be delivered, and are no longer tried.")
    yield from failing_streams()
    for erasure in Erasure.objects.filter(finished_at=None, waiting_runs__gt=0).order_by("id")[:_SHOWN]:
        url = reverse("admin:observe_erasure_change", args=[erasure.id])
        yield Notice(
            f"The erasure of {erasure}", url, " waits for runs that have not ended, or for calls in doubt."
        )
    in_use = ApiKey.objects.filter(revoked_at=None, last_used_at__gt=now - _KEY_NOTICE)
    for key in in_use.filter(expires_at__range=(now, now + _KEY_NOTICE)).order_by("expires_at")[:_SHOWN]:
        url = reverse("admin:tenancy_apikey_change", args=[key.id])
        yield Notice(
            f"The key {key}", url, f" is in use, and expires on {localtime(key.expires_at):%-d %b %Y}."
        )


def failing_streams() -> Iterator[Notice]:
    streams = SiemStream.objects.select_related("cursor").order_by("name")
    for stream in (one for one in streams if failures_of(one.cursor) >= _FAILURES_OF_A_STREAM):
        url = reverse("admin:oversight_siemstream_change", args=[stream.id])
        yield Notice(f"The SIEM stream {stream}", url, " is failing. Its events wait until it works again.")
