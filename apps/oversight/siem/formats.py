"""How each kind of receiver wants a batch, and how it says that it has taken one. No I/O."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings

from apps.core.data.text import storable
from apps.oversight.models import SiemStream
from apps.oversight.siem.events import Event

#: Datadog drops, without saying so, a log whose timestamp is over 18 hours old.
_DATADOG_MOST_AGE_SECONDS = 17 * 3600
_PROTOBUF = "application/x-protobuf"


@dataclass(frozen=True)
class Receipt:
    """An OTLP receiver may accept a request and still drop some of its events."""

    rejected: int = 0
    message: str = ""


class NotAReceipt(Exception):
    """A successful answer is not that of this kind of receiver. It may be a sign-in page."""


@dataclass(frozen=True)
class Format:
    content_type: str
    encode: Callable[[Sequence[Event]], bytes]
    #: Takes the body of a successful answer, and its content type.
    receipt: Callable[[bytes, str], Receipt]
    about_the_url: str


def _as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _seconds(event: Event) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


def _summary(event: Event) -> str:
    return " ".join(filter(None, (event[name] for name in ("action", "outcome", "object_name", "actor"))))


def _is_a_warning(event: Event) -> bool:
    return bool(event["type"] == "finding" or event["outcome"] != "succeeded")


def _for_splunk(events: Sequence[Event]) -> bytes:
    source = {"source": "soit", "sourcetype": "_json"}
    return b"\n".join(_as_json({"time": round(_seconds(one), 3), **source, "event": one}) for one in events)


def _from_splunk(body: bytes, content_type: str) -> Receipt:
    try:
        if json.loads(body)["code"] == 0:
            return Receipt()
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise NotAReceipt


def _for_datadog(events: Sequence[Event]) -> bytes:
    oldest = time.time() - _DATADOG_MOST_AGE_SECONDS
    return _as_json(
        [
            {
                "ddsource": "soit",
                "service": "soit",
                "message": _summary(event),
                "status": "warn" if _is_a_warning(event) else "info",
                **({"timestamp": int(_seconds(event) * 1000)} if _seconds(event) > oldest else {}),
                "soit": event,
            }
            for event in events
        ]
    )


def _for_otlp(events: Sequence[Event]) -> bytes:
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN

    def describe(target: Any, attributes: dict[str, str]) -> None:
        for key, value in attributes.items():
            target.attributes.add(key=key).value.string_value = storable(value)

    request, now = ExportLogsServiceRequest(), time.time_ns()
    logs = request.resource_logs.add()
    describe(logs.resource, {"service.name": "soit", "service.version": settings.SOIT_VERSION})
    scope = logs.scope_logs.add()
    scope.scope.name = "soit"
    for event in events:
        record = scope.log_records.add(
            time_unix_nano=round(_seconds(event) * 1_000_000) * 1000,
            observed_time_unix_nano=now,
            severity_number=SEVERITY_NUMBER_WARN if _is_a_warning(event) else SEVERITY_NUMBER_INFO,
            severity_text="WARN" if _is_a_warning(event) else "INFO",
            event_name=f"soit.{event['type']}",
        )
        record.body.string_value = _as_json(event).decode()
        texts = {f"soit.{name}": value for name, value in event.items() if value and isinstance(value, str)}
        describe(record, {"log.record.uid": event["id"], **texts})
    data: bytes = request.SerializeToString()
    return data


def _from_otlp(body: bytes, content_type: str) -> Receipt:
    from google.protobuf import json_format, message  # type: ignore[import-untyped]
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    answer = ExportLogsServiceResponse()
    try:
        # The answer should be in the request's encoding, but some receivers always write JSON.
        if body and "json" in content_type:
            json_format.Parse(body, answer, ignore_unknown_fields=True)
        elif "html" in content_type:
            raise NotAReceipt
        elif "protobuf" in content_type:
            answer.ParseFromString(body)
    except (message.DecodeError, json_format.ParseError, ValueError):
        raise NotAReceipt from None
    return Receipt(answer.partial_success.rejected_log_records, answer.partial_success.error_message)


def _from_datadog(body: bytes, content_type: str) -> Receipt:
    if "html" in content_type:
        raise NotAReceipt
    return Receipt()


FORMATS: dict[str, Format] = {
    SiemStream.Format.JSON: Format(
        "application/json", _as_json, lambda *_: Receipt(), "Check that the URL takes a JSON array by POST."
    ),
    SiemStream.Format.OTLP: Format(_PROTOBUF, _for_otlp, _from_otlp, "The URL usually ends in /v1/logs."),
    SiemStream.Format.SPLUNK: Format(
        "application/json", _for_splunk, _from_splunk, "The URL should end in /services/collector/event."
    ),
    SiemStream.Format.DATADOG: Format(
        "application/json", _for_datadog, _from_datadog, "The URL should end in /api/v2/logs."
    ),
}
