"""Reads Bedrock's binary event stream as the JSON events that other providers send. botocore unframes it."""

import base64
import json
from typing import Any

import httpx

from apps.core.http.event_stream import EventReader
from apps.llm.auth.aws import botocore

CONTENT_TYPE = "application/vnd.amazon.eventstream"


class AwsEventReader(EventReader):
    def __init__(self) -> None:
        super().__init__()
        self._frames = botocore().eventstream.EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[str]:
        self._frames.add_data(chunk)
        try:
            return [_event_in(frame.headers, frame.payload) for frame in self._frames]
        except (botocore().eventstream.ParserError, ValueError, LookupError, TypeError):
            raise httpx.DecodingError("The event stream is damaged.") from None

    def finish(self) -> list[str]:
        return []


def _event_in(headers: dict[str, Any], payload: bytes) -> str:
    if headers.get(":message-type") != "event":
        said = json.loads(payload or "{}")
        kind = headers.get(":exception-type") or headers.get(":error-code")
        return json.dumps(
            {"type": "error", "error": {"message": headers.get(":error-message"), **said, "type": kind}}
        )
    if (name := headers[":event-type"]) == "chunk":
        # An event of the model's own API.
        return base64.b64decode(json.loads(payload)["bytes"]).decode()
    return json.dumps({name: json.loads(payload)})
