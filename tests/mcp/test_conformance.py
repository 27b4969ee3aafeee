"""The official suite's client scenarios, each played through the API in a workspace of its own."""

import json
import re
import secrets
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.db import connections

from tests.support import programs
from tests.support.api import http_client
from tests.support.mcp import allow, call
from tests.support.upstream import Answer, Upstream
from tests.support.workspaces import Workspace

pytestmark = [pytest.mark.node, pytest.mark.timeout(400)]

#: docs/guides/build/mcp.md gives the reason for each.
LEFT_OUT = re.compile(r"auth/(dpop|dpop-nonce|wif-jwt-bearer|enterprise-managed-authorization)|sep-2640-.*")
ARGUMENTS = {
    "add_numbers": {"a": 2, "b": 3},
    "valid_tool": {"region": "eu"},
    "json_schema_2020_12_tool": {"email": "a@example.com"},
}


class Player:
    """Does what an owner would: allows each host that is refused, connects, and calls the tools."""

    def __init__(self, server, url, name, context):
        self.api, self.url, self.name, self.context = Workspace(server).owner, url, name, context
        self.hosts = [urlsplit(url).netloc]

    def play(self):
        allow(self.api, *self.hosts)
        auth = self.auth() if self.name.startswith("auth/") else None
        self.api.post("/mcp-servers", {"name": "crm", "url": self.url, "auth": auth})
        for _ in range(3 if auth else 1):
            if auth and auth["flow"] == "authorization_code" and not self.connect():
                return
            if "code" not in (server := self.insist("/mcp-servers/crm/sync")) and self.call_tools(server):
                return

    def auth(self):
        is_personal = "client-credentials" not in self.name
        auth = {"type": "oauth2", "flow": "authorization_code" if is_personal else "client_credentials"}
        if self.name == "auth/basic-cimd":
            return {**auth, "client_id": "https://conformance-test.local/client-metadata.json"}
        if secret := self.context.get("client_secret") or self.context.get("private_key_pem"):
            self.api.post("/secrets", {"name": "client", "value": secret, "hosts": ["localhost"]})
            auth |= {"client_id": self.context["client_id"], "secret_id": "client"}
        return {**auth, "client_auth": "private_key_jwt"} if "private_key_pem" in self.context else auth

    def insist(self, path):
        while (answer := self.api.send("POST", path).json()).get("code") == "EGRESS_DENIED":
            [host] = set(re.findall(r"localhost:\d+", answer["message"])) - set(self.hosts)
            self.hosts.append(host)
            allow(self.api, host)
        return answer

    def connect(self):
        if url := self.insist("/connections/crm/authorize").get("authorization_url"):
            allow(self.api, urlsplit(url).netloc)
            with http_client("") as browser:
                return self.api.pages.get(browser.get(url).headers["Location"]).is_success
        return False

    def call_tools(self, server):
        names = [one["ref"].split(":", 2)[2] for one in server["pinned"]]
        self.api.patch(
            "/mcp-servers/crm",
            {"tools": {name: {"effect": "read", "url_arguments": "ignore"} for name in names}},
        )
        if "json_schema_echo" in names:
            schema = self.api.get("/tools/mcp_tool:crm:json_schema_2020_12_tool")["input_schema"]
            return self.call("json_schema_echo", {"schema": schema})
        wanted = self.context.get("toolCalls") or [
            {"name": name, "arguments": ARGUMENTS.get(name, {})} for name in names
        ]
        return False not in [self.call(**one) for one in wanted]

    def call(self, name, arguments):
        # The schema gate lets no null through for a boolean, so it is left out here.
        key, arguments = (
            secrets.token_hex(),
            {name: one for name, one in arguments.items() if one is not None},
        )
        while (answer := call(self.api, name, key=key, **arguments)).get("status") == "waiting_input":
            [question] = self.api.get(f"/runs/{answer['run_id']}")["questions"]
            flags = {
                name: True
                for name, rule in question["schema"]["properties"].items()
                if rule["type"] == "boolean" and "default" not in rule
            }
            self.api.post(f"/runs/{answer['run_id']}/resume", {"input": flags})
        return answer.get("status") == "succeeded"


@pytest.mark.parametrize(
    ("selection", "count"),
    [
        ("--suite all --spec-version 2026-07-28", 33),
        ("--suite all --spec-version 2025-11-25", 19),
        ("--suite extensions", 2),
        ("--suite backcompat", 2),
    ],
)
@pytest.mark.lengthy
def test_the_client_scenarios_pass(server, tmp_path, selection, count):
    turn, played = threading.Lock(), []

    def play(request):
        if not LEFT_OUT.fullmatch(request.json["name"]):
            # Each thread would otherwise keep one of the pool's connections.
            with turn, closing(connections["default"]):
                played.append(request.json["name"])
                Player(server, **request.json).play()
        return Answer()

    with Upstream() as driver:
        driver.default = play
        client = f"{sys.executable} -IS {Path(__file__).with_name('relay.py')} {driver.host}"
        options = ["--command", client, "--timeout", "300000", "--output-dir", tmp_path, *selection.split()]
        subprocess.run(
            [*programs.mcp_program("conformance"), "client", *options], check=False, capture_output=True
        )

    checks = {
        re.sub(r"-\d{4}-\d\d-\d\dT.*", "", str(file.parent.relative_to(tmp_path))): json.loads(
            file.read_text()
        )
        for file in tmp_path.rglob("checks.json")
    }
    problems = {
        name: [
            (one["id"], one.get("errorMessage"))
            for one in checks[name]
            if one["status"] in ("FAILURE", "WARNING")
        ]
        or (not any(one["status"] == "SUCCESS" for one in checks[name]) and "Nothing was checked.")
        for name in played
    }
    assert len(played) == count
    assert {name: found for name, found in problems.items() if found} == {}
