import json

import pytest

from apps.core.data import yaml_files
from tests.support.storage import everything_stored
from tests.support.workspaces import Workspace

MANIFEST = """\
soit: 1
egress:
  allow: [api.example.com]
providers:
  - {name: main, kind: openai_compatible, base_url: "https://api.example.com/v1"}
models:
  - {name: fast, provider: main, model: m, price: {input: "0.25", output: "2.00"}}
tools:
  - name: ping
    http: {method: GET, url: "https://api.example.com/ping"}
agents:
  - name: support
    model: fast
    instructions: |
      Be brief.
      Say no, politely — café.
    tools: ["tool:http:ping"]
"""


def actions(report):
    return {f"{change['kind']} {change['name']}": change["action"] for change in report["changes"]}


@pytest.fixture
def owner(empty):
    empty.owner.post("/apply", MANIFEST)
    return empty.owner


def test_applying_creates_and_publishes_and_applying_again_changes_nothing(empty):
    report = empty.owner.post("/apply", MANIFEST)
    before = everything_stored(empty)

    assert list(actions(report).values()) == ["updated", *["created"] * 4]
    assert (report["changes"][-1]["publish_status"], report["warnings"]) == ("published", [])
    assert set(actions(empty.owner.post("/apply", MANIFEST)).values()) == {"unchanged"}
    assert everything_stored(empty) == before


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r\n").encode(),
        MANIFEST.replace("\n", "\r\n").encode("utf-16"),
        MANIFEST.replace('"0.25"', "0.25").replace('"2.00"', "2").encode(),
        f"---\n# A comment\n{MANIFEST}...\n".encode(),
        json.dumps(yaml_files.read(MANIFEST.encode()), indent="\t").encode("utf-8-sig"),
    ],
    ids=["BOM", "CRLF", "UTF-16", "numbers", "markers", "JSON"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(owner, saved):
    assert set(actions(owner.post("/apply", saved)).values()) == {"unchanged"}


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_an_export_rebuilds_the_workspace_elsewhere(server, owner, form):
    other = Workspace(server).owner

    other.post("/apply", owner.send("GET", f"/export?format={form}").content)

    assert other.get("/export") == owner.get("/export")
    assert other.get("/agents/support")["instructions"] == "Be brief.\nSay no, politely — café."


def test_a_changed_agent_is_a_new_version_and_an_unchanged_one_keeps_its_draft(owner):
    owner.patch("/agents/support", {"instructions": "A draft."})

    owner.post("/apply", MANIFEST)
    assert owner.get("/agents/support")["instructions"] == "A draft."

    assert owner.post("/apply", MANIFEST.replace("brief", "kind"))["changes"][-1]["version"] == 2


def test_a_dry_run_reports_and_stores_nothing(empty):
    before = everything_stored(empty)

    assert actions(empty.owner.post("/apply?dry_run=true", MANIFEST))["agent support"] == "created"
    assert everything_stored(empty) == before


def test_prune_deletes_only_inside_the_sections_that_are_given(owner):
    assert owner.refused("POST", "/apply?prune=true", "soit: 1\ntools: []")["code"] == "CONFLICT"

    report = owner.post("/apply?prune=true", "soit: 1\ntools: []\nagents: []\nmodels:")

    assert actions(report) == {"agent support": "deleted", "tool ping": "deleted"}
    assert len(owner.all("/models")) == 1


def test_a_host_that_is_not_allowed_yet_is_a_warning(empty):
    report = empty.owner.post("/apply", MANIFEST.replace("allow: [api.example.com]", "allow: []"))

    assert [warning.partition(":")[0] for warning in report["warnings"]] == ["providers[0]", "tools[0]"]


def test_a_builder_may_apply_a_file_in_which_only_agents_change(empty, owner):
    dev = empty.member("dev")

    assert actions(dev.post("/apply", MANIFEST.replace("brief", "kind")))["agent support"] == "updated"
    assert dev.refused("POST", "/apply", MANIFEST.replace("/ping", "/pong"))["status"] == 403


@pytest.mark.parametrize(
    ("old", "new", "field", "hint"),
    [
        ("instructions", "instrucions", "agents[0].instrucions", "Did you mean 'instructions'?"),
        ("agents:", "agent:", "agent", "Did you mean 'agents'?"),
        ("kind: openai_compatible", "kind: OpenAI", "providers[0].kind", "one of: openai, "),
        ("model: m,", "model: 4.10,", "models[0].model", "in quotes"),
        ("soit: 1", "soit: 2", "soit", "soit: 1"),
        ("model: fast", "model: fsat", "agents[0].model", "Did you mean 'fast'?"),
        ("http:ping", "http:pnig", "agents[0].tools[0]", "Did you mean 'tool:http:ping'?"),
        ('"0.25"', '"0,25"', "models[0].price.input", "decimal point"),
        ("kind: openai_compatible", "kind: openai, api_key: sk-1", "providers[0].api_key", "secret_id"),
        ("kind: openai_compatible", "kind: openai, credential: sk-1", "providers[0].credential", "secret_id"),
        ("agents:\n", "agents:\n  - {name: support, model: fast}\n", "agents[1].name", "twice"),
        ("    model: fast", "\tmodel: fast", "body", "Line 13"),
        ("    model: fast", "    model: fast\n    model: slow", "body", "twice"),
        ("model: fast", "model: !!python/object/apply:os.getpid []", "body", "tags"),
    ],
)
def test_a_mistake_is_named_once_and_nothing_is_stored(empty, old, new, field, hint):
    before = everything_stored(empty)

    error = empty.owner.refused("POST", "/apply", MANIFEST.replace(old, new))

    assert [problem["field"] for problem in error["details"]["errors"]] == [field]
    assert hint in error["message"]
    assert "sk-1" not in str(error)
    assert everything_stored(empty) == before


def test_applying_an_export_publishes_no_draft(owner):
    owner.post("/agents", {"name": "unfinished", "model": "fast"})

    assert set(actions(owner.post("/apply?prune=true", owner.get("/export"))).values()) == {"unchanged"}
    assert owner.get("/agents/unfinished")["version"] is None
