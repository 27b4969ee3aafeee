"""Commands that run on the server. Each loads Django only once it is chosen."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from soit_site.cli.output import Problem, say

MetricsPort = Annotated[
    int,
    typer.Option(
        envvar="SOIT_METRICS_PORT",
        min=0,
        max=65535,
        help="Serve /metrics and /health/live there. 0 does not.",
    ),
]
MetricsHost = Annotated[str, typer.Option(envvar="SOIT_METRICS_HOST", help="The address for that port.")]


@contextmanager
def django_loaded() -> Iterator[None]:
    """Sets up Django, and turns errors that an operator can fix into plain messages."""
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.db import OperationalError

    from apps.core.errors import SoitError

    os.environ["DJANGO_SETTINGS_MODULE"] = "soit_site.settings"
    try:
        django.setup()
        yield
    except (ImproperlyConfigured, SoitError) as error:
        raise Problem(str(error)) from None
    except OperationalError as error:
        from apps.core import full_disk

        if full_disk.caused(error):
            raise Problem(
                f"The database's disk is full: {error}. Free or add space, and try again."
            ) from None
        raise Problem(
            f"The database cannot be used: {error}. Check SOIT_DATABASE_URL and SOIT_DATA_DIR."
        ) from None


def require_fit_settings() -> None:
    from django.conf import settings

    from soit_site import production

    if faults := production.faults(settings):
        raise Problem(production.refusal(faults))


def require_migrated() -> None:
    from apps.ops.schema import unapplied_migrations

    if unapplied_migrations():
        raise Problem("This database is empty or not up to date. Check SOIT_DATA_DIR, or run `soit migrate`.")


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 9200,
    demo: Annotated[bool, typer.Option("--demo", help="Add a sample agent, with a scripted model.")] = False,
    sample_history: Annotated[
        bool,
        typer.Option("--sample-history", help="With --demo: give a new instance five weeks of sample runs."),
    ] = False,
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many web processes share the port.")] = 1,
    metrics_port: Annotated[
        int,
        typer.Option(
            min=0, max=65000, help="Serve each process's /metrics on a port of its own, from this one."
        ),
    ] = 0,
    metrics_host: MetricsHost = "127.0.0.1",
    inherited: Annotated[int | None, typer.Option("--socket", hidden=True)] = None,
) -> None:
    """Serve the admin, the console and the API. Without SOIT_REDIS_URL, also run the worker and the clock."""
    if inherited is not None:
        return _serve_beside_others(socket.socket(fileno=inherited), metrics_host, metrics_port)
    if sample_history and not demo:
        raise Problem("The sample history belongs to the demo. Add --demo.")
    if demo and workers > 1:
        raise Problem("The demo runs in one process. Leave out --workers.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise Problem(
            f"Cannot listen on {host}, port {port}: {reason}. Pick another: --port, or `make run PORT=…`."
        ) from None
    if not any(os.environ.get(f"SOIT_PUBLIC_URL{form}", "").strip() for form in ("", "_FILE")):
        os.environ["SOIT_PUBLIC_URL"] = (
            f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        )

    if demo:
        from soit_site import production

        production.flags.add("--demo")

    with django_loaded():
        require_fit_settings()

        from django.conf import settings
        from django.db import connection

        from apps.core import loop
        from apps.demo.seed import start_demo
        from apps.ops import schema
        from soit_site import server, supervisor
        from soit_site.sample_history import add_if_new

        if workers > 1 and not settings.SOIT_REDIS_URL:
            raise Problem("Several web processes need SOIT_REDIS_URL, and a worker and a clock of their own.")
        lines = [f"SOIT is at {settings.SOIT_PUBLIC_URL}"]
        passwords: list[str] = []
        try:
            if sample_history:
                add_if_new(passwords.append)
            if not settings.SOIT_PRODUCTION:
                passwords += filter(None, [schema.migrate()])
            if demo:
                with loop.before_serving():
                    start_demo()
        except BaseException:
            # A generated password is never shown again.
            if passwords:
                say("\n".join(_how_to_sign_in(passwords[0])))
            raise
        if not settings.SOIT_PRODUCTION:
            lines += _how_to_sign_in(next(iter(passwords), None))
        if demo:
            lines.append(
                "Then choose Chat, and ask the agent support about ticket 101. Its model is scripted."
            )
        connection.close()
        if workers == 1:
            _begin("web", metrics_host, metrics_port)
            return server.serve(listener, lambda: say("\n".join(lines)))

        def options_of(number: int) -> list[str]:
            return [
                "--metrics-host",
                metrics_host,
                "--metrics-port",
                str(metrics_port and metrics_port + number),
            ]

        say("\n".join(lines))
        raise typer.Exit(supervisor.supervise(listener, workers, options_of))


def _serve_beside_others(listener: socket.socket, metrics_host: str, metrics_port: int) -> None:
    with django_loaded():
        from apps.ops import prometheus
        from soit_site import server, supervisor

        supervisor.stop_with_the_supervisor()
        prometheus.shares_its_port = True
        _begin("web", metrics_host, metrics_port)
        server.serve(listener, lambda: None)


def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="How many runs it advances at once.")] = 32,
    metrics_port: MetricsPort = 0,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Advance runs. Start as many as you like."""
    with django_loaded():
        from apps.core.loop import is_responsive
        from apps.observe import heartbeats
        from soit_site import shutdown
        from soit_site.worker import run

        require_fit_settings()
        _require_redis("worker")
        _begin("worker", metrics_host, metrics_port)
        say(f"The worker is taking up to {concurrency} runs at once.")
        shutdown.exit_when_overdue()
        with heartbeats.reported("worker", is_responsive):
            run(concurrency)


def clock(metrics_port: MetricsPort = 0, metrics_host: MetricsHost = "127.0.0.1") -> None:
    """Wake stalled runs, fire schedules, deliver events, seal, and apply retention. Several may run."""
    with django_loaded():
        from apps.core.loop import stopping
        from apps.observe import heartbeats
        from apps.ops.clock import is_ticking, run
        from soit_site import shutdown

        require_fit_settings()
        _require_redis("clock")
        # A signal handler could interrupt the clock's own wait, or another handler, and deadlock.
        signal.pthread_sigmask(signal.SIG_BLOCK, stops := {signal.SIGINT, signal.SIGTERM})

        def wait_for_signal() -> None:
            signal.sigwait(stops)
            stopping.set()

        threading.Thread(target=wait_for_signal, name="signals", daemon=True).start()
        _begin("clock", metrics_host, metrics_port)
        say("The clock is running.")
        shutdown.exit_when_overdue()
        with heartbeats.reported("clock", is_ticking):
            run(stopping)


def migrate() -> None:
    """Bring the database up to date, and create the first admin, tenant and workspace if there are none."""
    with django_loaded():
        from apps.ops import schema

        require_fit_settings()
        say("\n".join(["The database is up to date.", *_how_to_sign_in(schema.migrate())]))


def manage(context: typer.Context) -> None:
    """Run any Django command."""
    with django_loaded():
        from django.core.management import execute_from_command_line

        execute_from_command_line(["soit manage", *context.args])


def _begin(process: str, metrics_host: str = "", metrics_port: int = 0) -> None:
    from apps.ops import prometheus
    from apps.secrets import vault

    _allow_many_sockets()
    prometheus.announce(process)
    vault.keep_signed_in()
    try:
        if metrics_port:
            prometheus.listen(metrics_host, metrics_port)
    except OSError as error:
        raise Problem(
            f"Cannot serve metrics on {metrics_host}, port {metrics_port}: {error}. Check --metrics-port."
        ) from None


def _allow_many_sockets() -> None:
    """Raises the open-file limit. Each stream takes two sockets, and the usual soft limit is 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _require_redis(process: str) -> None:
    from django.conf import settings

    if not settings.SOIT_REDIS_URL:
        raise Problem(
            f"A separate {process} needs SOIT_REDIS_URL. Without it, `soit serve` is the {process} too."
        )


def _how_to_sign_in(generated_password: str | None) -> list[str]:
    from apps.accounts.models import User

    if (admin := User.objects.filter(is_instance_admin=True).order_by("id").first()) is None:
        return []
    if generated_password:
        return [
            f"Sign in as {admin.email} with the password {generated_password}",
            "It is shown only this once.",
        ]
    command = "python -m soit_site" if sys.argv[0].endswith(".py") else sys.argv[0]
    return [f"Sign in as {admin.email}. To set a new password: {command} manage changepassword {admin.email}"]
