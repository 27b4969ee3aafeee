"""OpenTelemetry spans, if SOIT_OTLP_URL is set. They hold names, ids and counts, and never content."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from django.conf import settings

from apps.core.errors import SoitError
from apps.core.http.request_context import setting, span_id, trace_id


class Span:
    """Wraps an OpenTelemetry span, and does nothing while tracing is off."""

    def __init__(self, real: Any = None) -> None:
        self._real = real

    @property
    def is_recording(self) -> bool:
        return self._real is not None

    def set(self, attributes: Mapping[str, Any]) -> None:
        if self._real is not None:
            self._real.set_attributes({key: one for key, one in attributes.items() if one not in (None, "")})

    def fail(self, code: str) -> None:
        if self._real is not None:
            from opentelemetry.trace import StatusCode

            self._real.set_attribute("error.type", str(code))
            self._real.set_status(StatusCode.ERROR)


_OFF = Span()
_process = "web"
_is_sampled = ContextVar("is_sampled", default=True)


def start(process: str) -> None:
    """Loads the SDK now, so that the first request does not wait for that."""
    global _process
    _process = process
    if settings.SOIT_OTLP_URL:
        _tracer(settings.SOIT_OTLP_URL)


@contextmanager
def span(name: str, kind: str, *, trace: str | None = None, parent: str = "") -> Iterator[Span]:
    """Opens a span under the current span, or in `trace` if given. An empty `trace` starts a new trace."""
    if trace is None:
        trace, parent = trace_id.get(), span_id.get()
    if not settings.SOIT_OTLP_URL:
        with setting(trace_id, trace), setting(span_id, parent):
            yield _OFF
        return
    from opentelemetry import trace as api

    trace = trace or os.urandom(16).hex()
    parent_context = api.SpanContext(int(trace, 16), int(parent or "0", 16), False, api.TraceFlags(1))
    with setting(trace_id, trace):
        context = api.set_span_in_context(api.NonRecordingSpan(parent_context))
        real = _tracer(settings.SOIT_OTLP_URL).start_span(name, context, api.SpanKind[kind])
        try:
            own = real.get_span_context()
            with setting(span_id, f"{own.span_id:016x}"), setting(_is_sampled, own.trace_flags.sampled):
                yield Span(real)
        except SoitError as error:
            Span(real).fail(error.code)
            raise
        finally:
            real.end()


def headers() -> dict[str, str]:
    """The headers that let an upstream join the trace."""
    if not (settings.SOIT_OTLP_URL and span_id.get()):
        return {}
    return {"traceparent": f"00-{trace_id.get()}-{span_id.get()}-{_is_sampled.get():02x}"}


def is_collected(seconds: float) -> bool:
    """Whether the collector takes a batch with no spans."""
    return bool(_exporter(settings.SOIT_OTLP_URL, seconds).export([]).name == "SUCCESS")


def _exporter(url: str, seconds: float | None = None) -> Any:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter(url if url.endswith("/v1/traces") else f"{url}/v1/traces", timeout=seconds)


@cache
def _tracer(url: str) -> Any:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    class ContextTraceIds(RandomIdGenerator):
        """Uses the trace id in the context: a run gets one at its creation, even with no parent span."""

        def generate_trace_id(self) -> int:
            return int(trace_id.get(), 16)

        def is_trace_id_random(self) -> bool:
            return False

    service = {
        "service.name": os.environ.get("OTEL_SERVICE_NAME") or "soit",
        "service.version": settings.SOIT_VERSION,
        "soit.process": _process,
    }
    provider = TracerProvider(resource=Resource.create(service), id_generator=ContextTraceIds())
    provider.add_span_processor(BatchSpanProcessor(_exporter(url)))
    return provider.get_tracer("soit", settings.SOIT_VERSION)
