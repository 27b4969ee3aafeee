"""Real HTTP servers on loopback that answer as a test scripts them, and remember what they were sent."""

import json
import socket
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    """`body` is JSON, text, bytes, or an iterator of bytes."""

    body: Any = None
    status: int = 200
    headers: dict = field(default_factory=dict)


#: Closes the connection without answering.
DROP = Answer(status=0)


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        length = int(self.headers.get("Content-Length", 0))
        # Like any server, it does not act on a request whose sender went away halfway.
        if len(body := self.rfile.read(length)) < length:
            return
        answer = self.server.upstream.answer_to(Received(self.command, self.path, self.headers, body))
        try:
            if answer is DROP:
                self.connection.shutdown(socket.SHUT_RDWR)
            else:
                self._send(answer)
        except OSError:
            self.server.upstream.was_hung_up_on.set()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def _send(self, answer):
        body, headers = answer.body, dict(answer.headers)
        if isinstance(body, dict | list):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        if body is None or isinstance(body, str | bytes):
            data = body.encode() if isinstance(body, str) else body or b""
            headers.setdefault("Content-Length", len(data))
            body = [data]
        self.send_response(answer.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in body:
            self.wfile.write(piece)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if isinstance(sys.exception(), ConnectionError):
            return
        self.upstream.broke = True
        super().handle_error(request, client_address)


class Upstream:
    def __init__(self, tls=None):
        self.received = []
        self.default = Answer({"ok": True})
        self.broke = False
        #: What `hang` waits for.
        self.release = threading.Event()
        self.was_hung_up_on = threading.Event()
        self._script = deque()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.upstream = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def will(self, *answers):
        """Each is an `Answer`, or a function from the request to one. After them comes `default`."""
        self._script.extend(answers)

    def hang(self, request):
        self.release.wait(60)
        return self.default

    def answer_to(self, request):
        self.received.append(request)
        try:
            answer = self._script.popleft()
        except IndexError:
            answer = self.default
        return answer(request) if callable(answer) else answer

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()
        assert not self.broke, "A scripted answer raised."
