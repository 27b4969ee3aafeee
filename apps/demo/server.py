"""Serves the scripted model and the helpdesk on a loopback port of their own."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from apps.demo import scripted
from apps.demo.helpdesk import Helpdesk

HOST = "127.0.0.1"
#: The delay between streamed words, so that a person can watch them arrive.
WORD_SECONDS = 0.015


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    helpdesk: Helpdesk
    pause: Callable[[float], None]


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if self.path == "/v1/models":
            return self._send(200, {"object": "list", "data": [{"id": "scripted-demo", "object": "model"}]})
        return self._answer(None)

    def do_POST(self) -> None:
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            chunks = list(scripted.chunks_for(body)) if self.path == "/v1/chat/completions" else None
        except scripted.Refusal as refusal:
            return self._send(400, {"error": {"message": str(refusal)}})
        except (ValueError, TypeError, LookupError):
            return self._send(400, {"error": "The request is malformed."})
        return self._answer(body) if chunks is None else self._stream(chunks)

    def _answer(self, body: Any) -> None:
        if not self.path.startswith("/helpdesk/"):
            return self._send(404, {"error": "There is nothing here."})
        path = self.path.partition("?")[0].removeprefix("/helpdesk")
        return self._send(
            *self.server.helpdesk.answer(self.command, path, self.headers.get("Authorization", ""), body)
        )

    def _send(self, status: int, body: Any) -> None:
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _stream(self, chunks: list[dict[str, Any]]) -> None:
        self._begin(200, "text/event-stream")
        with suppress(ConnectionError):
            for data in [*map(json.dumps, chunks), "[DONE]"]:
                self.wfile.write(f"data: {data}\n\n".encode())
                self.server.pause(WORD_SECONDS)

    def _begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *args: Any) -> None:
        """Logs nothing, since the ledger already records every call."""


def start(token: str, port: int, pause: Callable[[float], None]) -> str:
    """Starts the server on `port`, or on any free port if that is taken. Returns its host:port."""
    try:
        server = _Server((HOST, port), _Handler)
    except OSError:
        server = _Server((HOST, 0), _Handler)
    server.helpdesk, server.pause = Helpdesk(token), pause
    threading.Thread(target=server.serve_forever, name="demo", daemon=True).start()
    return f"{HOST}:{server.server_port}"
