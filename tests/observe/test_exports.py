import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from apps.audit import services as audit
from apps.audit.models import AuditEvent
from apps.notifications.messages import TOPIC_OF
from apps.observe import exports
from apps.ops.formats.events import DATA
from apps.tenancy.models import Workspace
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.seal import validator
from tests.support.upstream import DROP

ROOT = Path(__file__).parents[2]


def lines(api, path):
    return [
        json.loads(line) for line in api.send("GET", f"/exports/{path}").raise_for_status().text.splitlines()
    ]


def test_each_export_has_every_row_in_both_formats_and_is_audited(api, model, monkeypatch):
    monkeypatch.setattr(exports, "BATCH", 2)
    model.will(calls(("refund", {"order": "7"})))
    runs = [api.run("=HYPERLINK(1)\n\u00e9\u2028", end_user="@ada"), api.run()]

    for name, count in {"runs": 2, "steps": 4, "costs": 4, "audit?action=tool.call*": 1}.items():
        rows, checker = lines(api, name), validator(api, f"export-{name.partition('?')[0]}")
        as_csv = api.send("GET", f"/exports/{name}{'&' if '?' in name else '?'}format=csv").text
        cells = list(csv.DictReader(io.StringIO(as_csv, newline="")))
        assert (
            [list(row) for row in rows]
            == [list(row) for row in cells]
            == [list(checker.schema["required"])] * count
        )
        assert [row["id"] for row in cells] == sorted(row["id"] for row in rows)
        assert all(map(checker.is_valid, rows))
        if name == "runs":
            assert (rows[0]["input"], cells[0]["input"]) == (runs[0]["input"], f"'{runs[0]['input']}")
            assert (rows[0]["end_user"], cells[0]["end_user"]) == ("@ada", "'@ada")
    assert len(api.all("/audit-events?action=export.*")) == 8
    assert len(lines(api, "runs?end_user=@ada")) == len(lines(api, f"costs?run_id={runs[1]['id']}")) == 1
    assert lines(api, "steps?to=2020-01-01T00:00:00Z") == []
    assert api.refused("GET", "/exports/runs?format=xls")["details"]["field"] == "format"
    assert api.refused("GET", "/exports/secrets")["status"] == 404


@given(st.lists(st.text('=+-@\uff1d;,"\t\r\n a', max_size=8), min_size=1, max_size=3))
def test_no_cell_is_a_formula_whatever_a_spreadsheet_splits_on(texts):
    data = exports.as_csv([["id", *texts]]).decode()

    for separator in ",;\t":
        for row in csv.reader(io.StringIO(data, newline=""), delimiter=separator):
            assert not any(re.match(" *[=+\\-@\uff1d]", cell) for cell in row), separator
    assert [cell.replace("'", "") for cell in next(csv.reader(io.StringIO(data, newline="")))] == [
        "id",
        *texts,
    ]


def test_an_export_breaks_off_when_its_key_is_revoked(workspace, api, monkeypatch):
    monkeypatch.setattr(exports, "BATCH", 1)
    with workspace.scope():
        row = Workspace.objects.get(id=workspace.id)
        AuditEvent.objects.bulk_create(audit.event(audit.SYSTEM, "test.filler", row) for _ in range(2000))
    key = api.with_key("read")

    with key.http.stream("GET", "/exports/audit") as response:
        next(rest := response.iter_lines())
        api.ok("DELETE", f"/api-keys/{key.key_id}")
        with pytest.raises(httpx.RemoteProtocolError):
            list(rest)


def test_the_audit_is_searched_by_actor_object_action_outcome_and_time(workspace, api):
    dev, soon = workspace.member("dev"), (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M")
    dev.invoke("refund", {})
    secret = api.get("/secrets/shop-token")["id"]

    for query, actions in {
        f"actor={dev.email.upper()}&outcome=denied": ["call.refused"],
        "object=shop-token": ["secret.created"],
        f"object={secret}": ["secret.created"],
        "action=secret.*&from=2020-01-01T00:00": ["secret.created"] * 2,
        "action=secret": [],
        f"action=secret.*&from={soon}": [],
    }.items():
        events, page = api.all(f"/audit-events?{query}"), api.pages.get(f"/admin/audit/auditevent/?{query}")
        assert [event["action"] for event in events] == actions
        assert re.findall(r"/(aud_\w+)/change/", page.text) == [event["id"] for event in events]
    assert "From: " in api.pages.get("/admin/audit/auditevent/?from=yesterday").text


def test_the_manifests_schema_takes_real_manifests_and_no_misspelt_one(api):
    checker, exported = validator(api, "manifest"), api.get("/export")
    texts = [path.read_text() for path in ROOT.glob("docs/examples/*.yaml")]
    texts += [
        one
        for path in ROOT.glob("docs/**/*.md")
        for one in re.findall(r"```yaml\n(.*?)```", path.read_text(), re.S)
    ]
    manifests = [
        one for one in map(yaml.safe_load, texts) if isinstance(one, dict) and one.keys() <= exported.keys()
    ]

    assert len(manifests) > 10
    for manifest in (exported, *manifests):
        checker.validate({"soit": 1, **manifest})
    for wrong in (
        {"agent": []},
        {"agents": [{"name": "a", "modle": "m"}]},
        {"retention": {"content_days": "two"}},
    ):
        assert not checker.is_valid({"soit": 1, **wrong})


def test_real_events_fit_their_schemas(api, model, shop):
    with type(shop)() as receiver:
        api.post("/secrets", {"name": "signing", "value": "a-signing-secret", "hosts": [receiver.host]})
        api.apply(
            egress={"allow_private": [shop.host, model.host, receiver.host]},
            webhooks=[{"name": "all", "url": receiver.url, "signing_secret_id": "signing"}],
            rules=[
                {
                    "name": "ask",
                    "tools": ["refund"],
                    "action": "require_approval",
                    "allow_self_approval": True,
                }
            ],
        )
        model.will(calls(("refund", {"order": "7"})))
        shop.will(DROP)
        run = api.run()
        api.decide()
        eventually(api.in_doubt)
        api.resolve("fail")
        api.ended(run)
        api.apply(budgets=[{"name": "none", "amount": "0.000001"}])
        failed = api.run()
        wanted = {
            "approval.requested",
            "approval.decided",
            "tool_call.in_doubt",
            "budget.alert",
            "run.failed",
        }
        eventually(lambda: wanted <= {one.json["type"] for one in receiver.received})

    of_webhooks, of_streams = validator(api, "event"), validator(api, "run-event")
    for one in receiver.received:
        of_webhooks.validate(one.json)
    for event in (*api.events(run), *api.events(failed)):
        of_streams.validate(event)
    assert not of_webhooks.is_valid({**receiver.received[0].json, "data": {}})
    assert not of_streams.is_valid({"type": "step.failed", "run_id": run["id"]})
    documented = re.findall(
        r"`([a-z_]+\.[a-z_]+)`",
        (ROOT / "docs/reference/events.md").read_text().partition("A run's facts are")[0],
    )
    assert {*TOPIC_OF, *documented} <= DATA.keys()
