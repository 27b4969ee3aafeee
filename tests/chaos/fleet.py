"""The product's processes and services, and the faults that can be done to them."""

import signal
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import httpx
import psycopg
import redis

from tests.chaos.tripwire import Tripwire
from tests.support import programs, schema
from tests.support.api import http_client
from tests.support.columns import ENCRYPTION_KEY
from tests.support.instances import Instance
from tests.support.network import eventually, free_port

BOUNDARIES = ("before admit", "after admit", "in flight", "before settle", "after settle")


class Member:
    def __init__(self, fleet, kind):
        self.kind, self.port = kind, free_port()
        self.tripwire = fleet.postgres and Tripwire(fleet.postgres.port, partial(fleet.trip, self))
        self.process = None
        self.is_stalled = False
        #: The last process that was told to end.
        self.ending = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_sound(self):
        if self.process.poll() is not None or self.is_stalled or self.ending is self.process:
            return False
        return self.liveness() == 200 if self.kind == "serve" else self.tripwire.has_traffic

    def liveness(self, timeout=1):
        """The status of its health check. A web process's port is open some seconds before it has loaded."""
        with suppress(httpx.TransportError), http_client(self.url) as client:
            return client.get("/health/live", timeout=timeout).status_code
        return None


class Fleet(ExitStack):
    """With no `workers`, the embedded shape. A process that ends is started again, as a supervisor would."""

    def __init__(self, folder, lease, webs=1, workers=0, clocks=0, **variables):
        super().__init__()
        self.folder, self.lease, self._variables = folder, lease, variables
        self._kinds = ["serve"] * webs + ["worker"] * workers + ["clock"] * clocks
        self.postgres = None
        #: Each fault's time and name.
        self.timeline = []
        #: The spans of time in which nothing could have recovered a run.
        self.outages = []
        #: The processes that failed when they were asked to stop.
        self.failed_stops = []
        self._trap = None
        self._lock = threading.Lock()
        self._closing = threading.Event()

    @property
    def faults(self):
        return Counter(name for _, name in self.timeline)

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._start()
            on_failure.pop_all()
        return self

    def _start(self):
        variables = {
            "SOIT_LEASE_SECONDS": str(self.lease),
            **self._variables,
            "SOIT_ENCRYPTION_KEYS": ENCRYPTION_KEY,
        }
        if "worker" in self._kinds:
            self.postgres = self.enter_context(schema.postgres())
            self.redis_url = self.enter_context(programs.redis())
            variables |= {"SOIT_DATABASE_URL": self.postgres.url, "SOIT_REDIS_URL": self.redis_url}
        else:
            schema.copy_into(self.folder / "data")
        self.members = [Member(self, kind) for kind in self._kinds]
        for tripwire in filter(None, (member.tripwire for member in self.members)):
            self.callback(tripwire.close)
        self.instance = self.enter_context(Instance(self.folder, **variables))
        self.instance.command("migrate")
        for member in self.members:
            self._launch(member)
        (supervisor := threading.Thread(target=self._supervise)).start()
        self.callback(supervisor.join)
        self.callback(self._closing.set)
        eventually(lambda: all(member.is_sound for member in self.of("serve")), seconds=90)
        self.instance.url = self.of("serve")[0].url

    def of(self, kind):
        return [member for member in self.members if member.kind == kind]

    def arm(self, boundary, fault, delay=0):
        """The next process to reach this boundary of a write suffers the fault, after `delay` there."""
        self._trap = boundary, fault, delay

    def disarm(self):
        self._trap = None

    def trip(self, member, boundary):
        with self._lock:
            if self._trap is None or self._trap[0] != boundary or not self.can_spare(member):
                return True
            (_, fault, delay), self._trap = self._trap, None
        time.sleep(delay)
        return self.inflict(member, fault, boundary)

    def trip_in_flight(self, idempotency_key):
        senders = (one for one in self.members if not one.tripwire or one.tripwire.admitted(idempotency_key))
        if self._trap and (member := next(senders, None)):
            self.trip(member, "in flight")

    def can_spare(self, member):
        """Where there are several of a kind, one stays sound: recovery needs somebody to do it."""
        others = [other for other in self.of(member.kind) if other is not member]
        return not member.is_stalled and (not others or any(other.is_sound for other in others))

    def inflict(self, member, fault, when="at random"):
        """`kill`, `stall`, `terminate`, or `cut` its connection. Returns whether that connection goes on."""
        self.timeline.append((time.time(), f"{fault} {member.kind} {when}"))
        process = member.process
        with self._outage() if self.postgres is None else ExitStack():
            if fault == "stall":
                member.is_stalled = True
                process.send_signal(signal.SIGSTOP)
                self._closing.wait(2.5 * self.lease)
                process.send_signal(signal.SIGCONT)
                member.is_stalled = False
            elif fault != "cut":
                member.ending = process
                process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(60)
                # The signal itself ends one that is still loading, or that another fault kills.
                if process.returncode is None or process.returncode > 0:
                    self.failed_stops.append(f"{member.kind} ended with {process.returncode}")
            if self.postgres is None:
                eventually(lambda: member.is_sound, seconds=60)
        return fault == "stall"

    def restart(self, member):
        """As a rolling upgrade does. Returns the exit status."""
        old = member.process
        self.inflict(member, "terminate", "in turn")
        eventually(lambda: member.process is not old and member.is_sound, seconds=120)
        return old.returncode

    def restart_postgres(self, seconds, *, crash):
        self.timeline.append((time.time(), "crash PostgreSQL" if crash else "restart PostgreSQL"))
        with self._outage():
            self.postgres.stop(crash=crash)
            time.sleep(seconds)
            self.postgres.start()

    def flush_redis(self):
        self.timeline.append((time.time(), "flush Redis"))
        with redis.Redis.from_url(self.redis_url) as client:
            client.flushall()

    def query(self, sql):
        file = self.folder / "data" / "soit.sqlite3"
        with closing(
            psycopg.connect(self.postgres.url) if self.postgres else sqlite3.connect(file)
        ) as database:
            return database.execute(sql).fetchall()

    @contextmanager
    def _outage(self):
        began = time.time()
        yield
        self.outages.append((began, time.time()))

    def _launch(self, member):
        variables = {}
        if member.tripwire:
            member.tripwire.has_traffic, variables = False, {"SOIT_DATABASE_URL": member.tripwire.url}
        option = "--port" if member.kind == "serve" else "--metrics-port"
        member.process = self.instance.start(member.kind, option, member.port, **variables)

    def _supervise(self):
        while not self._closing.wait(0.1):
            for member in self.members:
                if member.process.poll() is not None:
                    self._launch(member)
        for member in self.members:
            member.process.send_signal(signal.SIGCONT)
            member.process.terminate()
