"""The Connect page's snippets, run as a user would paste them."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import openai, programs
from tests.support.coding_clients import snippets_for


@pytest.fixture
def snippets(api):
    return snippets_for(api)


def printed_by(command, key, **options):
    environment = {"PATH": os.environ["PATH"], "SOIT_API_KEY": key.token}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.packaging
def test_the_python_snippets_work(api, key, model, shop, snippets):
    model.will(*map(openai.says, "ABC"), openai.calls(("refund", {"order": "7"})), *map(openai.says, "DE"))
    confined = "from tests.support.network import confine_to_loopback; confine_to_loopback()"
    program = [
        confined,
        *(snippets[f"{name}.py"] for name in ("openai", "anthropic", "langchain", "agents", "soit_client")),
    ]

    assert printed_by([sys.executable, "-c", "\n".join(program)], key) == list("ABCDE")

    calls = [(one["model_calls"], one["tool_calls"]) for one in api.all("/conversations")]
    assert (calls, len(shop.received)) == ([(1, 1), (2, 2), (1, 0), (1, 0), (1, 0)], 1)


@pytest.mark.node
def test_the_front_ends_snippet_works(key, snippets):
    command = [programs.find("node"), "--input-type=module", "--eval", snippets["ag-ui.mjs"]]

    assert printed_by(command, key, cwd=programs.node_packages().parent) == ["Done."]


def test_the_settings_for_other_programs_name_what_exists(api, doors, snippets):
    address = json.loads(snippets["mcp.json"])["mcpServers"]["soit"]["url"]
    exported = dict(re.findall(r"export (\w+)=(.*)", snippets["claude-code.sh"]))

    assert (doors.rpc("ping", path=address).json()["result"], address in snippets["claude-code.sh"]) == (
        {},
        True,
    )
    counted = doors.http.post(
        f"{exported['ANTHROPIC_BASE_URL']}/v1/messages/count_tokens?beta=true",
        json={"model": exported["ANTHROPIC_MODEL"], "messages": [{"role": "user", "content": "Hi"}]},
    )
    assert counted.json()["input_tokens"] > 0
