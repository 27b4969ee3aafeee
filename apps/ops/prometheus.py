"""Serves /metrics: on the web process's usual port, and on a separate port for a worker or a clock.

That separate port also serves /health/live.
"""

import hmac
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client import disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from apps.core import loop
from apps.core.db import outages
from apps.core.scope import unscoped
from apps.core.telemetry import metrics, tracing
from apps.ledger.models import Run, ToolCall
from apps.ledger.statuses import ENDED, Status
from apps.observe.models import Log, Unsealed
from apps.ops import clock
from apps.outbox.models import Delivery
from apps.oversight.models import Cursor
from apps.oversight.siem import backlog
from apps.tenancy.models import Workspace

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

#: Whether other web processes answer on the same port, so that a scrape would reach any one of them.
shares_its_port = False


def announce(process: str) -> None:
    """Tells spans and metrics which kind of process this is."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    tracing.start(process)
    metrics.PROCESS.labels(process, settings.SOIT_VERSION).set(1)


def answer(authorization: str) -> tuple[HTTPStatus, bytes]:
    if not (token := settings.SOIT_METRICS_TOKEN) and settings.SOIT_PRODUCTION:
        return HTTPStatus.FORBIDDEN, b"In production, metrics need SOIT_METRICS_TOKEN to be set.\n"
    scheme, _, given = authorization.strip().partition(" ")
    is_right = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
    if token and not is_right:
        return HTTPStatus.UNAUTHORIZED, b"Send SOIT_METRICS_TOKEN as 'Authorization: Bearer <token>'.\n"
    return HTTPStatus.OK, generate_latest(metrics.REGISTRY) + generate_latest(_InstanceCollector())


@require_safe
def view(request: HttpRequest) -> HttpResponse:
    status, body = answer(request.headers.get("Authorization", ""))
    if shares_its_port and status == HTTPStatus.OK:
        status, body = (
            HTTPStatus.NOT_FOUND,
            b"With --workers, each process has its metrics on a --metrics-port.\n",
        )
    return HttpResponse(body, CONTENT_TYPE, status, headers={"Cache-Control": "no-store"})


def listen(host: str, port: int) -> None:
    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    threading.Thread(target=Server((host, port), _Handler).serve_forever, name="metrics", daemon=True).start()


def _liveness() -> tuple[HTTPStatus, bytes]:
    if loop.is_responsive():
        return HTTPStatus.OK, b'{"status": "ok"}'
    return HTTPStatus.SERVICE_UNAVAILABLE, b'{"status": "stuck", "reason": "The event loop has stopped."}'


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        content_type = CONTENT_TYPE
        try:
            match self.path.partition("?")[0]:
                case "/metrics":
                    status, body = answer(self.headers.get("Authorization", ""))
                case "/health/live":
                    content_type = "application/json"
                    status, body = _liveness()
                case _:
                    status, body = HTTPStatus.NOT_FOUND, b""
        finally:
            connection.close()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args: Any, **kwargs: Any) -> None:
        """Scrapes are not worth a line each."""


class _InstanceCollector(Collector):
    """Instance-wide metrics. Only a process that runs the clock reports them."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not clock.ticked_at:
            return
        yield GaugeMetricFamily(
            "soit_clock_tick_timestamp_seconds", "The clock's last whole tick.", clock.ticked_at
        )
        with suppress(*outages.ERRORS), unscoped():
            gauges = list(_backlogs())
            yield from gauges


def _backlogs() -> Iterator[GaugeMetricFamily]:
    runs = Run.objects.filter(workspace__in=Workspace.objects.all(), ended_at=None)
    counts = dict(runs.values_list("status").annotate(Count("id")).order_by())
    open_runs = GaugeMetricFamily("soit_runs_open", "Runs that have not ended.", labels=["status"])
    for status in (one for one in Status.values if one not in ENDED):
        open_runs.add_metric([status], counts.get(status, 0))
    yield open_runs
    counted: dict[str, tuple[str, Any]] = {
        "calls_in_doubt": ("Calls in doubt.", ToolCall.objects.filter(status=ToolCall.State.IN_DOUBT)),
        "deliveries_pending": (
            "Events still to deliver.",
            Delivery.objects.filter(status=Delivery.State.PENDING),
        ),
        "deliveries_dead": (
            "Dead letters.",
            Delivery.objects.filter(delivered_at=None, status=Delivery.State.DEAD),
        ),
        "records_unsealed": ("Records that wait to be sealed.", Unsealed.objects.all()),
        "seals_stopped": ("Logs that no longer match their checkpoint.", Log.objects.exclude(fault="")),
    }
    for name, (meaning, rows) in counted.items():
        yield GaugeMetricFamily(f"soit_{name}", meaning, rows.count())
    oldest = Unsealed.objects.order_by("created_at").values_list("created_at", flat=True).first()
    lag = (timezone.now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("soit_seal_lag_seconds", "The age of the oldest record that is not sealed.", lag)
    lags = [backlog.backlog_of(one)[1] for one in Cursor.objects.select_related("workspace")]
    yield GaugeMetricFamily("soit_siem_lag_seconds", "The lag of the slowest SIEM stream.", max([0, *lags]))
