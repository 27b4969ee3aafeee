"""Logs as one JSON object a line, each with the ids of the request and the run that it came from."""

import json
import logging
from datetime import UTC, datetime

from apps.core.data.text import as_utc
from apps.core.http import request_context
from apps.core.scope import workspace_id_if_any

#: One line for each request and each ended run. It is on only with JSON logs.
activity = logging.getLogger("soit.activity")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": as_utc(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_context.request_id.get(),
            "run_id": request_context.run_id.get(),
            "trace_id": request_context.trace_id.get(),
            "workspace_id": workspace_id_if_any(),
            "exception": self.formatException(record.exc_info) if record.exc_info else "",
            **getattr(record, "facts", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value not in (None, "")})
