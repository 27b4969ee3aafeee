"""The real Claude Code and Codex, with no key."""

import pytest

from tests.support.coding_clients import CodingClients
from tests.support.dialects import use
from tests.support.providers import Turn

pytestmark = pytest.mark.node


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_it_signs_in_for_tools_and_gets_tokens_for_models(workspace, api, model, shop, tmp_path, client):
    clients = CodingClients(workspace.member("dev"), None, tmp_path)
    use(api, model, "anthropic", model="claude-sonnet-5-5", price=None)
    model.default = Turn("Done.")
    model.will(Turn("", ("mcp__soit__lookup", {"order": "7"})))

    clients.sign_in_to_mcp(client)
    if client == "codex":
        done = clients.codex("Look up order 7.")
    else:
        done = clients.claude("Look up order 7.", "--allowedTools", "mcp__soit__lookup")

    assert (done.returncode, len(shop.received)) == (0, 1), done.stdout + done.stderr
    assert {run["status"] for run in api.all("/runs")} == {"succeeded"}
    assert [one["scope"] for one in api.all("/sessions") if one["app"]] == ["run", "mcp"]
    assert api.all("/api-keys") == []
