"""`soit hook`, given scripted events. `gateway/test_governed_coding_clients.py` runs the real clients."""

import json
import subprocess
import sys

import pytest

from tests.support.network import free_port
from tests.support.outside_agents import calls_in

COMMANDS = {"soit": ["-m", "soit_site", "hook", "--wait", "0"], "alone": ["-m", "soit_client.hook"]}
BEFORE = {
    "hook_event_name": "PreToolUse",
    "session_id": "one",
    "tool_name": "Bash",
    "tool_input": {"command": "ls"},
    "tool_use_id": "toolu_1",
}


@pytest.fixture
def hook(key, tmp_path):
    def run(event=BEFORE, command="soit", **variables):
        environment = {"HOME": str(tmp_path), "SOIT_URL": key.url, "SOIT_API_KEY": key.token, **variables}
        given = event if isinstance(event, str) else json.dumps(event)
        done = subprocess.run(
            [sys.executable, *COMMANDS[command]], input=given, env=environment, capture_output=True, text=True
        )
        # Anything on standard output could be taken for a decision that skips the user's own prompt.
        assert done.stdout == ""
        return done.returncode, done.stderr

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_calls_are_recorded_with_what_came_of_them(api, hook, command):
    assert hook(command=command) == hook({**BEFORE, "tool_use_id": "toolu_2"}, command) == (0, "")

    hook({**BEFORE, "hook_event_name": "PostToolUseFailure", "error": "Exit code 1"}, command)

    assert calls_in(api) == [("Bash", "failed"), ("Bash", "unreported")]


def test_a_call_that_is_approved_late_passes_once(api, hook):
    api.apply(
        rules=[{"name": "all", "tools": ["Bash"], "action": "require_approval", "allow_self_approval": True}]
    )
    status, said = hook()
    assert (status, f"/console/approvals/{api.pending()[0]['id']}/" in said) == (2, True)
    api.decide()

    assert [hook({**BEFORE, "tool_use_id": "toolu_2"})[0] for _ in range(2)] == [0, 2]


@pytest.mark.parametrize(
    ("event", "variables"),
    [
        ("Not JSON", {}),
        ({"hook_event_name": "PreToolUse"}, {}),
        (BEFORE, {"SOIT_API_KEY": ""}),
        (BEFORE, {"SOIT_URL": "nowhere"}),
        pytest.param(BEFORE, {"SOIT_URL": "away"}, marks=pytest.mark.lengthy),
    ],
)
def test_it_fails_closed(hook, event, variables):
    away = {"SOIT_URL": f"http://127.0.0.1:{free_port()}"} if "away" in variables.values() else {}

    status, said = hook(event, **{**variables, **away})

    assert (status, "SOIT" in said, "Traceback" in said) == (2, True, False)


def test_an_event_that_is_too_deep_to_read_stops_the_call(hook):
    assert hook("[" * 100_000 + "]" * 100_000, "alone")[0] == 2
