"""Scripted receivers of SIEM streams. Each refuses what its maker's documentation says that it refuses."""

import json
import time

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from tests.support.network import eventually
from tests.support.upstream import Answer, Upstream

TOKEN = "siem-3c9e-token"
PROTOBUF = {"Content-Type": "application/x-protobuf"}


class Siem(Upstream):
    """A generic collector of JSON arrays. `events` has what it has taken, and `batches` their sizes."""

    format, path, header, prefix = "json", "/events", "Authorization", "Bearer "
    most_bytes = 1_000_000

    def __init__(self):
        super().__init__()
        self.events, self.batches, self.default = [], [], self.take

    def connect(self, api, name="siem", **fields):
        """Adds a stream to this receiver, in the caller's workspace."""
        own = api.get("/me")["workspace"]["name"]
        path = f"/tenants/{own.removeprefix('tenant:')}/egress" if own.startswith("tenant:") else "/egress"
        api.ok("PUT", path, {"allow_private": [*api.get(path)["allow_private"], self.host]})
        api.post("/secrets", {"name": name, "value": TOKEN, "hosts": [self.host]})
        headers = {
            self.header: {"secret_id": name, "prefix": self.prefix} if self.prefix else {"secret_id": name}
        }
        stream = {"name": name, "url": self.url + self.path, "format": self.format, "headers": headers}
        return api.post("/siem-streams", {**stream, **fields})

    def take(self, request):
        if (request.method, request.path) != ("POST", self.path):
            return Answer(status=404)
        if request.headers.get(self.header) != self.prefix + TOKEN:
            return self.unauthorized(request)
        return Answer(status=413) if len(request.body) > self.most_bytes else self.read(request)

    def unauthorized(self, request):
        return Answer(status=401)

    def read(self, request):
        self.keep(request.json)
        return Answer(status=204)

    def keep(self, events):
        self.batches.append(len(events))
        self.events += events

    def named(self, action):
        return [event for event in [*self.events] if event["action"] == action]

    def awaited(self, action, count=1):
        """Those events, once it has so many different ones."""
        eventually(lambda: len({event["id"] for event in self.named(action)}) >= count)
        return self.named(action)


class Splunk(Siem):
    format, path, prefix = "splunk", "/services/collector/event", "Splunk "

    def unauthorized(self, request):
        given = request.headers.get(self.header, "")
        if not given.startswith(self.prefix):
            return Answer({"text": "Invalid authorization", "code": 3}, 401)
        return Answer({"text": "Invalid token", "code": 4}, 403)

    def read(self, request):
        text, events = request.body.decode(), []
        if not text.strip():
            return Answer({"text": "No data", "code": 5}, 400)
        while text := text.lstrip():
            envelope, end = json.JSONDecoder().raw_decode(text)
            known = {"time", "host", "source", "sourcetype", "index", "fields", "event"}
            if not (set(envelope) <= known and isinstance(envelope.get("time", 0), int | float)):
                return Answer({"text": "Invalid data format", "code": 6}, 400)
            if not envelope.get("event"):
                return Answer({"text": "Event field is required", "code": 12}, 400)
            events.append(envelope["event"])
            text = text[end:]
        self.keep(events)
        return Answer({"text": "Success", "code": 0})


class Datadog(Siem):
    format, path, header, prefix = "datadog", "/api/v2/logs", "DD-API-KEY", ""
    most_bytes = 5_000_000

    def unauthorized(self, request):
        return Answer({"errors": [{"status": "403", "title": "Forbidden"}]}, 403)

    def read(self, request):
        logs, oldest = request.json, (time.time() - 18 * 3600) * 1000
        if len(logs) > 1000 or not all(isinstance(log.get("message"), str) for log in logs):
            return Answer({"errors": [{"status": "400", "title": "Bad Request"}]}, 400)
        # It accepts older logs, and drops them.
        self.keep([log["soit"] for log in logs if log.get("timestamp", oldest) >= oldest])
        return Answer({}, 202)


class Otlp(Siem):
    format, path, most_bytes = "otlp", "/v1/logs", 20 << 20

    def read(self, request):
        if request.headers["Content-Type"] != PROTOBUF["Content-Type"]:
            return Answer(status=415)
        try:
            self.last = ExportLogsServiceRequest.FromString(request.body)
        except DecodeError:
            return self.refusal(400, "It cannot be decoded.")
        scopes = [scope for logs in self.last.resource_logs for scope in logs.scope_logs]
        self.keep([json.loads(one.body.string_value) for scope in scopes for one in scope.log_records])
        return self.receipt()

    @staticmethod
    def receipt(**partial):
        answer = ExportLogsServiceResponse(partial_success=partial or None)
        return Answer(answer.SerializeToString(), headers=PROTOBUF)

    @staticmethod
    def refusal(status, message):
        return Answer(Status(message=message).SerializeToString(), status, PROTOBUF)
