"""A relay in front of PostgreSQL. It sees one process commit a write's admission or its settlement.

That puts a fault on an exact boundary of a call, with no hook in the product.
"""

import re
import select
import socket
import threading
from collections import deque
from contextlib import suppress

from tests.support.columns import idempotency_key_in

# Only whole parameters, which follow their length. A long one may be cut where a read ends.
_TOKEN = re.compile(rb"(?<=\0\0\0.)enc1:(?:[\w+/=]{4})+", re.DOTALL)


def _bound(text):
    """As a prepared statement's parameter. Such a statement's name begins as its text does."""
    return len(text).to_bytes(4) + text.encode()


class Tripwire:
    def __init__(self, database_port, at_boundary):
        """`at_boundary(name)` may take its time. If it returns False, the connection is cut there."""
        self._database_port, self._at_boundary = database_port, at_boundary
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"postgresql://soit@127.0.0.1:{self._listener.getsockname()[1]}/postgres"
        self.has_traffic = False
        #: While it is clear, nothing passes, as if the server were frozen.
        self.is_open = threading.Event()
        self.is_open.set()
        self._admissions = deque(maxlen=200)
        threading.Thread(target=self._accept, daemon=True).start()

    def admitted(self, idempotency_key):
        tokens = (token for statement in list(self._admissions) for token in _TOKEN.findall(statement))
        return any(idempotency_key_in(token.decode()) == idempotency_key for token in tokens)

    def close(self):
        self.is_open.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._database_port)) as server,
        ):
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            commit, is_committing = None, False
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                self.is_open.wait()
                if source is client:
                    self.has_traffic = True
                    commit = None if b"ROLLBACK" in data else self._kind_of(data) or commit
                    is_committing = commit is not None and b"COMMIT" in data
                    if is_committing and not self._at_boundary(f"before {commit}"):
                        return
                    server.sendall(data)
                    continue
                if is_committing and not self._at_boundary(f"after {commit}"):
                    return
                if is_committing:
                    commit, is_committing = None, False
                client.sendall(data)

    def _kind_of(self, data):
        if not (b'INTO "ledger_toolcall"' in data or b'UPDATE "ledger_toolcall"' in data):
            return None
        if _bound("sent") in data and _bound("write") in data:
            self._admissions.append(data)
            return "admit"
        return "settle" if b'UPDATE "ledger_toolcall"' in data and _bound("succeeded") in data else None
