import json

import pytest

from apps.core.data import yaml_files
from apps.manifests.fields import changed_fields
from tests.support.knowledge import Base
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


def fields(report):
    return {change["name"]: change["fields"] for change in report["changes"] if "fields" in change}


def test_a_dry_run_shows_each_changed_field(owner):
    changed = MANIFEST.replace("/ping", "/pong").replace("[api.example.com]", "[]")
    changed = changed.replace("    model: fast\n", "    model: fast\n    description: Helps.\n")

    assert fields(owner.post("/apply?dry_run=true", changed)) == {
        "egress": [{"field": "allow", "from": ["api.example.com"], "to": []}],
        "ping": [
            {
                "field": "http.url",
                "from": "https://api.example.com/ping",
                "to": "https://api.example.com/pong",
            }
        ],
        "support": [{"field": "description", "from": "", "to": "Helps."}],
    }


def test_a_dry_run_shows_why_an_agent_with_the_same_definition_gets_a_version(owner):
    spare = "  - {name: spare, provider: main, model: s}\ntools:\n"
    changed = MANIFEST.replace("model: m,", "model: m, fallbacks: [spare],").replace("tools:\n", spare)

    found = fields(owner.post("/apply?dry_run=true", changed))["support"]

    assert "model:spare" in json.dumps([one["to"] for one in found])


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ({"a": 1}, {"a": None}, [{"field": "x.a", "from": 1, "to": None}]),
        ({"a": None}, {"b.c": 1}, [{"field": "x.a", "from": None}, {"field": "x['b.c']", "to": 1}]),
        (
            [{"id": "a", "n": 1}],
            [{"id": "b"}, {"id": "a", "n": 2}],
            [{"field": "x[a].n", "from": 1, "to": 2}, {"field": "x[b]", "to": {"id": "b"}}],
        ),
        ([{"id": "a"}, {"id": "b"}], [{"id": "b"}, {"id": "a"}], None),
        ([1, 2], [1], None),
    ],
)
def test_a_change_is_shown_at_its_own_place_or_else_whole(before, after, found):
    whole = [{"field": "x", "from": before, "to": after}]

    assert changed_fields({"x": before}, {"x": after}) == (found or whole)


@pytest.mark.parametrize("value", [True, 1.0])
def test_a_value_that_only_python_takes_for_the_same_is_a_change(api, shop, value):
    def apply(live):
        return api.apply(
            tools=[{"name": "pay", "http": {"url": shop.url, "body": {"live": live}}}],
            workflows=[{"name": "flow", "nodes": [{"id": "a", "type": "transform", "value": live}]}],
        )

    apply(1)
    report = apply(value)
    api.invoke("pay")

    assert [found[0]["field"] for found in fields(report).values()] == ["http.body.live", "nodes[a].value"]
    assert [repr(one) for one in (shop.received[0].json["live"], api.flow()["output"])] == [repr(value)] * 2


def test_prune_keeps_a_base_that_has_documents_until_it_is_named(owner):
    for name in ("handbook", "notes"):
        Base.create(owner, name).add()
    Base.create(owner, "unused")
    none = {"soit": 1, "knowledge_bases": []}

    report = owner.post("/apply?prune=true&delete_knowledge=notes&delete_knowledge=typo", none)

    assert [(one["name"], one.get("affects")) for one in report["changes"]] == [
        ("notes", {"documents": 1}),
        ("unused", None),
    ]
    assert "typo was named" in report["warnings"][0]
    assert "handbook is kept, because it has documents (1)" in report["warnings"][1]
    assert Base(owner).found("returns") == ["An order may be returned within 30 days."]
    assert owner.refused("POST", "/apply?delete_knowledge=handbook", none)["status"] == 400


def test_prune_counts_what_it_affects_and_deletes_no_more_than_was_agreed(owner):
    none = {"soit": 1, "agents": [], "workflows": []}
    owner.define({"ask": {"type": "input", "message": "Which?"}})
    owner.flow()
    plan = owner.post("/apply?prune=true&dry_run=true", none)
    agreed = f"/apply?prune=true&deletions_digest={plan['deletions_digest']}"
    assert [one["affects"] for one in plan["changes"]] == [{"versions": 1, "open_runs": 1}, {"versions": 1}]

    owner.post("/agents", {"name": "colleagues", "model": "fast"})
    assert owner.refused("POST", agreed, none)["code"] == "CONFLICT"
    assert len(owner.all("/agents")) == 2

    owner.ok("DELETE", "/agents/colleagues")
    assert set(actions(owner.post(agreed, none)).values()) == {"deleted"}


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
