"""The contestants, and the mock that they share. Each answers from one process."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import psycopg

from tests.bench.speed import mock, processes
from tests.support import columns, programs, schema
from tests.support.api import http_client
from tests.support.graphs import graph
from tests.support.instances import Instance
from tests.support.network import eventually, free_port

PEERS = Path(__file__).parents[3] / ".cache" / "peers"
VERSIONS = {
    "litellm": ["litellm[proxy]==1.108.22"],
    "contextforge": ["mcp-contextforge-gateway==1.0.7.post20260921"],
    "dbos": ["dbos==3.9.0", "aiohttp", "uvloop"],
}
PORTKEY = "@portkey-ai/gateway@1.15.2"
_PEER_KEY = "sk-peer-0f8e7d6c5b4a39281706f5e4d3c2b1a0"
_OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}
_NOT_INDEXED = """
SELECT 1 FROM observe_log AS log LEFT JOIN observe_runindex ON log_id = log.id
WHERE log.workspace_id <> 'instance' AND coalesce(position, 0) < log.size
"""
_LOG_STATEMENTS = (
    "logging_collector = on\nlog_directory = '.'\nlog_filename = statements\nlog_statement = 'all'\n"
)


def installed(name):
    """The folder of its environment's programs."""
    home, wanted = PEERS / name, " ".join(VERSIONS[name])
    if not ((mark := home / "installed").exists() and mark.read_text() == wanted):
        print(f"Installing {wanted} ...", flush=True)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", *VERSIONS[name]], check=True)
        mark.write_text(wanted)
    return home / "bin"


class Side(ExitStack):
    name = ""
    #: Where it is called, and with what.
    url, key, mcp_path, tool, runs_path = "", _PEER_KEY, "/mcp", "echo", ""
    ready_path = ""
    headers = {}

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        #: Its own processes, and those of the servers that it uses, by what they are.
        self.own, self.servers = {}, {}

    def __exit__(self, kind, *more):
        if kind is not None:
            codes = {name: process.poll() for name, process in self.own.items()}
            log = (self.folder / "log").read_text()[-3000:]
            print(f"{self.name}'s exit codes: {codes}. Its log ends:\n{log}")
        return super().__exit__(kind, *more)

    def start(self, command, **variables):
        port, log = free_port(), self.enter_context((self.folder / "log").open("a"))
        self.url = f"http://127.0.0.1:{port}"
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **variables}
        options = {"env": environment, "cwd": self.folder, "stdout": log, "stderr": log}
        self.await_ready(lambda: self.enter_context(programs.running(command(port), **options)))

    def await_ready(self, start):
        with http_client(self.url) as client:

            def is_ready():
                assert process.poll() is None, (self.folder / "log").read_text()
                with suppress(httpx.TransportError):
                    return client.get(self.ready_path).is_success

            began = time.perf_counter()
            self.own["web"] = process = start()
            eventually(is_ready, 180)
            self.seconds_to_ready = time.perf_counter() - began

    def cpu_seconds(self):
        return {name: processes.cpu_seconds(one.pid) for name, one in (self.own | self.servers).items()}

    def recorded_calls(self):
        """None if it keeps no record."""

    def catch_up(self):
        """Waits for the work that its calls have left behind."""

    @contextmanager
    def frozen(self):
        """So that its polling costs the other side nothing."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number):
        for process in self.own.values():
            process.send_signal(number)

    def ask(self, query):
        return self.database.execute(query).fetchall()


class Mock(Side):
    """Called directly, it is the baseline for added latency."""

    name, key, ready_path = "direct", mock.SECRET, "/control"

    def __init__(self):
        super().__init__()
        self.start(lambda port: [sys.executable, mock.__file__, port])
        self.host, self.client = self.url.removeprefix("http://"), self.enter_context(http_client(self.url))

    def count(self, what="calls"):
        return self.client.get("/control").json()[what]

    def hold(self, is_held):
        self.client.post("/control" if is_held else "/control?release")


class Soit(Side):
    """Every gate is on, and the clock runs. Without `is_embedded`, it has PostgreSQL and Redis."""

    name, ready_path, tool, runs_path = "SOIT", "/health/ready", "mock__echo", "/api/v1/workflows/flow/runs"

    def __init__(self, far, *, is_embedded=False, concurrency=0, logs_statements=False):
        super().__init__()
        variables, self.database = {}, None
        if is_embedded:
            self.name = "SOIT, embedded"
            schema.copy_into(self.folder / "data")
        else:
            postgres, port = self.enter_context(schema.postgres()), free_port()
            if logs_statements:
                self.database_log = Path(postgres.folder, "statements")
                with Path(postgres.folder, "postgresql.conf").open("a") as settings:
                    settings.write(_LOG_STATEMENTS)
                postgres.stop()
                postgres.start()
            redis = [programs.find("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
            self.servers = {
                "PostgreSQL": postgres.process,
                "Redis": self.enter_context(programs.running(redis)),
            }
            variables = {"SOIT_DATABASE_URL": postgres.url, "SOIT_REDIS_URL": f"redis://127.0.0.1:{port}/0"}
            self.database = self.enter_context(psycopg.connect(postgres.url, autocommit=True))
            assert self.ask("SHOW fsync") == self.ask("SHOW synchronous_commit") == [("on",)]
        self.instance = self.enter_context(
            Instance(
                self.folder,
                SOIT_ACCESS_TOKEN_MINUTES="600",
                SOIT_ENCRYPTION_KEYS=columns.ENCRYPTION_KEY,
                **variables,
            )
        )
        self.url = self.instance.url
        self.serve()
        self.api = self.instance.admin()
        self.key = furnish(self.api, far)
        if not is_embedded:
            self.own["clock"] = self.instance.start("clock")
        if concurrency and not is_embedded:
            self.own["worker"] = self.instance.start("worker", "--concurrency", concurrency)

    def serve(self):
        if (running := self.own.get("web")) is not None:
            running.terminate()
            running.wait()
        self.await_ready(lambda: self.instance.start("serve", "--port", self.instance.port))

    def ask(self, query):
        if self.database is not None:
            return super().ask(query)
        with closing(sqlite3.connect(self.folder / "data" / "soit.sqlite3")) as database:
            return database.execute(query).fetchall()

    def recorded_calls(self):
        return self.ask("SELECT count(*) FROM ledger_costentry")[0][0]

    def catch_up(self):
        eventually(lambda: not self.ask("SELECT 1 FROM observe_unsealed LIMIT 1"), 600)
        eventually(lambda: not self.ask(_NOT_INDEXED), 600)

    def has_runs_left(self):
        return self.ask(
            "SELECT 1 FROM ledger_run WHERE due_at IS NOT NULL OR lease_expires_at IS NOT NULL LIMIT 1"
        )

    def outputs(self):
        ended = self.ask(
            "SELECT id, output_summary FROM ledger_run WHERE mode = 'workflow' AND status = 'succeeded'"
        )
        return {
            run_id: json.loads(columns.value_in(token, "ledger_run.output_summary"))["number"]
            for run_id, token in ended
        }


def furnish(api, far):
    """Returns the callers' key."""
    api.post("/secrets", {"name": "token", "value": mock.SECRET, "hosts": [far.host]})
    auth, everything = (
        {"type": "bearer", "secret_id": "token"},
        {"models": ["*"], "tools": ["*", "tool:client:*"]},
    )
    numbered = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
    reads = ["input", *(f"nodes.n{number}.output" for number in range(4))]
    nodes = {
        f"n{number}": {
            "type": "tool",
            "tool": "tool:http:step",
            "arguments": {"number": f"{{{{ {read}.number }}}}"},
        }
        for number, read in enumerate(reads)
    }
    conditions = ["principal.role == 'viewer'", "run.untrusted && effect == 'write'", "has(args.forbidden)"]
    provider = {
        "kind": "openai_compatible",
        "base_url": f"{far.url}/v1",
        "credential": {"secret_id": "token"},
    }
    price = {"input": 1, "output": 10}
    api.apply(
        egress={"allow_private": [far.host]},
        providers=[
            {"name": "mock", **provider},
            {"name": "responding", **provider, "responses_api": True},
            {"name": "anthropic", **provider, "kind": "anthropic"},
        ],
        models=[
            {"name": "fast", "provider": "mock", "model": "fast-1", "price": price, "timeout_seconds": 600},
            {"name": "pool", "price": price}
            | {"deployments": [{"provider": "mock", "model": f"fast-{number}"} for number in (1, 2, 3)]},
            {"name": "compatible", "provider": "mock", "model": "fast-1", "price": price},
            {"name": "gpt", "provider": "responding", "model": "gpt-1", "price": price},
            {"name": "claude", "provider": "anthropic", "model": "claude-1", "price": price},
        ],
        tools=[
            {"name": "step", "effect": "idempotent", "input_schema": numbered, "auth": auth}
            | {"http": {"url": f"{far.url}/step"}, "price": {"call": "0.001"}}
        ],
        client_tools=[{"name": "tool_*", "effect": "read"}],
        mcp_servers=[
            {"name": "mock", "url": f"{far.url}/mcp", "auth": auth, "tools": {"echo": {"effect": "read"}}}
        ],
        rules=[
            {"name": f"rule-{number}", **everything, "when": when, "action": "deny"}
            for number, when in enumerate(conditions)
        ],
        limits=[
            {
                "name": "rate",
                **everything,
                "per": "principal",
                "per_minute": 1_000_000,
                "per_day": 100_000_000,
            }
        ],
        budgets=[{"name": "monthly", "amount": "1000000", "period": "month"}],
        agents=[{"name": "agent", "model": "fast", "tools": ["tool:http:step"], "max_iterations": 100}],
        workflows=[{"name": "flow", **graph(nodes, "n0>n1 n1>n2 n2>n3 n3>n4")}],
    )
    allowed = {
        "allowed_models": ["fast", "pool", "compatible", "gpt", "claude"],
        "allowed_tools": ["tool:http:step", "mcp_tool:mock:*", "tool:client:*", "workflow:*", "agent:*"],
    }
    return api.with_key("run", **allowed).token


class LiteLlm(Side):
    name, ready_path, mcp_path, tool = "LiteLLM", "/health/readiness", "/mcp/", "mock-echo"

    def __init__(self, far):
        super().__init__()
        program = installed("litellm") / "litellm"
        models = {
            "fast": {"model": "openai/fast-1", "api_base": f"{far.url}/v1"},
            "gpt": {"model": "openai/gpt-1", "api_base": f"{far.url}/v1"},
            "claude": {"model": "anthropic/claude-1", "api_base": far.url},
            # Under `openai/`, it would translate Anthropic's messages for the Responses API.
            "compatible": {"model": "hosted_vllm/fast-1", "api_base": f"{far.url}/v1"},
        }
        server = {
            "url": f"{far.url}/mcp",
            "transport": "http",
            "auth_type": "bearer_token",
            "auth_value": mock.SECRET,
        }
        settings = {
            "model_list": [
                {"model_name": name, "litellm_params": {**model, "api_key": mock.SECRET}}
                for name, model in models.items()
            ],
            "mcp_servers": {"mock": server},
            "general_settings": {"master_key": self.key},
            "litellm_settings": {"telemetry": False},
        }
        (self.folder / "config.yaml").write_text(json.dumps(settings))
        options = ["--config", "config.yaml", "--host", "127.0.0.1", "--num_workers", 1]
        self.start(lambda port: [program, *options, "--port", port], **_OFFLINE)


class Portkey(Side):
    """It checks no key, and passes the caller's on."""

    name, key, ready_path = "Portkey", mock.SECRET, "/"

    def __init__(self, far):
        super().__init__()
        home = PEERS / PORTKEY.replace("/", "-")
        script = home / "node_modules" / "@portkey-ai" / "gateway" / "build" / "start-server.js"
        if not script.exists():
            print(f"Installing {PORTKEY} ...", flush=True)
            install = [
                programs.find("npm"),
                "install",
                "--silent",
                "--ignore-scripts",
                "--prefix",
                home,
                PORTKEY,
            ]
            subprocess.run(install, check=True)
        self.headers = {"X-Portkey-Provider": "openai", "X-Portkey-Custom-Host": f"{far.url}/v1"}
        node = [programs.find("node"), "--require", Path(programs.__file__).with_name("loopback.cjs")]
        self.start(lambda port: [*node, script, "--headless", f"--port={port}"])


class ContextForge(Side):
    name, ready_path, mcp_path, tool = "ContextForge", "/health", "/mcp/", "mock-echo"

    def __init__(self, far):
        super().__init__()
        python, secret = installed("contextforge") / "python", os.urandom(32).hex()
        off = (
            "RATE_LIMITING",
            "MCPGATEWAY_CATALOG",
            "LLMCHAT",
            "MCPGATEWAY_A2A",
            "PASSWORD_CHANGE_ENFORCEMENT",
        )
        variables = {
            **{f"{name}_ENABLED": "false" for name in off},
            **dict.fromkeys(["USE_STATEFUL_SESSIONS", "SSRF_ALLOW_LOCALHOST", "DISABLE_ACCESS_LOG"], "true"),
            **dict.fromkeys(["JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET"], secret),
            **dict.fromkeys(
                ["PLATFORM_ADMIN_PASSWORD", "BASIC_AUTH_PASSWORD", "DEFAULT_USER_PASSWORD"], f"A!{secret}"
            ),
            "LOG_LEVEL": "ERROR",
        }
        options = ["mcpgateway.main:app", "--host", "127.0.0.1", "--no-access-log"]
        self.start(lambda port: [python, "-m", "uvicorn", *options, "--port", port], **variables)
        with http_client(self.url) as client:
            account = {"email": "admin@example.com", "password": f"A!{secret}"}
            self.key = (
                client.post("/auth/email/login", json=account).raise_for_status().json()["access_token"]
            )
            server = {"name": "mock", "url": f"{far.url}/mcp", "transport": "STREAMABLEHTTP"}
            server |= {"auth_type": "bearer", "auth_token": mock.SECRET}
            added = client.post("/gateways", json=server, headers={"Authorization": f"Bearer {self.key}"})
            assert added.is_success, added.text


class Dbos(Side):
    name, ready_path, runs_path = "DBOS", "/ready", "/runs"

    def __init__(self, far):
        super().__init__()
        python, postgres = installed("dbos") / "python", self.enter_context(programs.Postgres())
        self.servers = {"PostgreSQL": postgres.process}
        script = Path(__file__).with_name("dbos_app.py")
        self.start(lambda port: [python, script, port, postgres.url, f"{far.url}/step", mock.SECRET])
        self.database = self.enter_context(psycopg.connect(postgres.url, autocommit=True))

    def recorded_calls(self):
        return self.ask("SELECT count(*) FROM dbos.operation_outputs")[0][0]

    def has_runs_left(self):
        return self.ask("SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') LIMIT 1")

    def outputs(self):
        with http_client(self.url) as client:
            return client.get("/outputs").json()
