"""The real Claude Code and Codex are refused one shell command, and held for approval on another."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.test_coding_clients import serve
from tests.support.coding_clients import CodingClients
from tests.support.furniture import furnish
from tests.support.network import eventually
from tests.support.outside_agents import calls_in
from tests.support.providers import Turn
from tests.support.workspaces import Workspace

pytestmark = pytest.mark.node

CLIENTS = {
    "claude": (("anthropic", "claude-sonnet-5-5"), "Bash", "command", ["--allowedTools", "Bash"]),
    "codex": (("openai", "gpt-6.2-sol"), "exec_command", "cmd", ["--sandbox", "danger-full-access"]),
}
COMMAND = "(has(args.cmd) ? args.cmd : args.command)"
SHELLS = ["tool:client:Bash", "tool:client:exec_command"]
RULES = [
    {"name": "never", "tools": SHELLS, "when": f"{COMMAND}.contains('refused')", "action": "deny"},
    {
        "name": "ask",
        "tools": SHELLS,
        "when": f"{COMMAND}.contains('approved')",
        "action": "require_approval",
        "allow_self_approval": True,
    },
]


@pytest.mark.parametrize("governed_by", ["the gateway", "hooks", "both"])
@pytest.mark.parametrize("name", CLIENTS)
def test_the_files_in_its_folder_show_what_was_let_through(
    server, api, key, model, shop, tmp_path, name, governed_by
):
    provider, shell, field, options = CLIENTS[name]
    api.apply(rules=RULES)
    # With hooks alone, its model calls go through another workspace, which has no rules.
    models = api
    if governed_by == "hooks":
        furnish(models := Workspace(server).owner, shop, model)
    serve(models, model, *provider)
    clients = CodingClients(models, key if models is api else models.with_key("run"), tmp_path)
    if governed_by != "the gateway":
        clients.add_hooks(key)
    refused, free, held = ((shell, {field: f"touch {file}"}) for file in ("refused", "free", "approved"))
    model.will(Turn("Let me see.", refused, free), Turn("", held), Turn("That is all."))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(getattr(clients, name), "Make three files.", *options)
        eventually(lambda: running.done() or api.pending(), seconds=100)
        assert not running.done(), running.result().stdout + running.result().stderr
        assert [file.name for file in clients.folder.iterdir()] == ["free"]
        api.decide()

    done = running.result()
    assert (done.returncode, done.stdout.splitlines()[-1], model.refusals) == (0, "That is all.", []), (
        done.stderr
    )
    assert sorted(file.name for file in clients.folder.iterdir()) == ["approved", "free"]
    assert b"The rule 'never' denies" in model.received[-1].body
    assert sorted(status for _, status in calls_in(api)) == ["refused", "succeeded", "succeeded"]
    assert (len(api.all("/approvals")), len(api.all("/conversations"))) == (1, 1)
