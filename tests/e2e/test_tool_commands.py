import json
import random
from pathlib import Path

from tests.support.instances import Instance
from tests.support.mcp import Scripted, asks, call, install, tool

EXAMPLE = Path(__file__).parents[2] / "docs/examples/plugin"


def test_the_commands_for_plugins_servers_skills_and_imports(tmp_path):
    key, package, description = tmp_path / "maker.key", tmp_path / "warehouse.zip", tmp_path / "shop.json"
    with Instance(tmp_path) as instance, Scripted() as crm:
        soit = instance.command
        soit("plugin", "keygen", key)
        instance.environment["SOIT_PLUGIN_KEYS"] = f"{key}.pub"
        instance.serve()
        api = instance.admin()
        instance.environment |= {"SOIT_URL": instance.url, "SOIT_API_KEY": api.with_key("admin").token}
        api.post(
            "/secrets", {"name": "warehouse-token", "value": "w-3f9a1c55", "hosts": ["warehouse.example.com"]}
        )

        assert (
            "created skill availability" in soit("tools", "add-skill", EXAMPLE / "skills/availability").stdout
        )
        api.ok("DELETE", "/skills/availability")
        (published := tmp_path / "posters").mkdir()
        (published / "SKILL.md").write_text("---\ndescription: Posters.\n---\nRun draw.py.")
        (published / "draw.py").write_text("print()")
        (published / "film.mp4").write_bytes(random.randbytes(9_000_000))
        said = soit("tools", "add-skill", published).stderr
        assert [said.count(one) for one in ("Warning:", "named posters", "film.mp4", "draw.py")] == [
            3,
            1,
            1,
            1,
        ]
        soit("plugin", "pack", EXAMPLE, "-o", package)
        assert "is not signed" in soit("plugin", "install", package, "--yes", expect=1).stderr
        soit("plugin", "sign", package, "--key", key)
        assert (
            "warehouse-token, sent to warehouse.example.com"
            in soit("plugin", "install", package, expect=1).stdout
        )
        assert api.all("/plugins") == []
        soit("plugin", "install", package, "--yes")
        assert "and disabled" in soit("plugin", "disable", "warehouse").stdout

        install(api, crm)
        crm.tools[0] = tool("look", description="Another.")
        assert '+  "description": "Another."' in soit("tools", "sync", "crm", expect=1).stdout
        assert "0 to review" in soit("tools", "accept", "crm").stdout
        crm.results.append(asks())
        soit("runs", "resume", call(api, "look")["run_id"], "--input", '{"colour": "red"}')
        assert crm.calls[1].json["params"]["inputResponses"]["q"]["content"] == {"colour": "red"}

        item = {"get": {"operationId": "a", "parameters": [{"name": "Host", "in": "header"}]}, "head": {}}
        description.write_text(json.dumps({"openapi": "3.1.0", "paths": {"/a": item}}))
        listed = soit("tools", "import", description, "--base-url", crm.url)
        assert "Cannot be imported: A tool cannot send HEAD" in listed.stdout
        assert "Warning: a: The header Host" in listed.stderr
        soit("tools", "import", description, "a", "--base-url", crm.url, "--prefix", "shop_")
        assert api.get("/tools/shop_a")["http"]["url"] == f"{crm.url}/a"
