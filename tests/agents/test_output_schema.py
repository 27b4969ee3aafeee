"""An agent with an `output_schema`."""

import json
from decimal import Decimal

import pytest
from django.urls import reverse
from selectolax.lexbor import LexborHTMLParser

from apps.core.data.canonical import digest
from apps.core.errors import Invalid
from apps.ledger.models import SubjectVersion
from apps.tools.schemas.answers import object_in
from tests.support import suites
from tests.support.api import fields_of
from tests.support.dialects import use_current
from tests.support.openai import calls, delta, ending, says, streams
from tests.support.providers import Turn
from tests.support.upstream import Answer

FIELDS = {"team": {"type": "string"}, "stars": {"type": "integer", "minimum": 1}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["team", "stars"]}
FITS = {"team": "billing", "stars": 4}
GOOD, BAD = json.dumps(FITS), '{"team": "billing", "stars": 0}'


@pytest.fixture
def triage(workspace, api):
    workspace.publish(output_schema=SCHEMA)


def told(model, turn=-1):
    return model.received[turn].json["messages"][-1]["content"]


@pytest.mark.parametrize("text", [GOOD, f"Here it is:\n```json\n{GOOD}\n```\nAnything else?"])
def test_the_output_is_an_object(triage, api, model, text):
    model.will(calls(("lookup", {"order": "7"})), says(text))

    run = api.run()

    assert run["output"] == list(api.events(run))[-1]["output"] == FITS
    assert '"minimum":1' in model.received[0].json["messages"][0]["content"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (BAD, "answer.stars"),
        ("Billing.", "Not valid JSON"),
        ("[1]", "Expected a JSON object"),
        ('{"team": "a", "stars": NaN}', "number"),
        ('{"team": "a", "team": "b", "stars": 1}', "team"),
    ],
)
def test_a_miss_is_explained_and_each_try_is_a_step(triage, api, model, text, why):
    model.will(says(text), says(GOOD))

    run = api.run()

    assert (run["output"], why in told(model)) == (FITS, True)
    assert [key for key, _, _ in api.steps(run)] == ["turn-1/model", "turn-2/model"]


def test_a_replay_and_the_prompt_page_make_the_same_requests_and_a_thread_forgets_misses(triage, api, model):
    model.will(says(BAD), says(GOOD), says(GOOD))
    run = api.run(thread_id="t")

    replay = api.steer(run, "replay", mode="recorded")
    prompt = api.pages.get(f"/console/runs/{run['id']}/steps/{api.record(run)['steps'][1]['id']}/prompt/")
    api.run("And this?", thread_id="t")

    assert (replay["output"], "does not fit the schema" in prompt.text) == (FITS, True)
    assert [one["content"] for one in model.received[2].json["messages"][1:]] == ["Hello", GOOD, "And this?"]


@pytest.mark.parametrize(("turns", "tries"), [(10, 3), (2, 2)])
def test_misses_are_bounded_and_a_retry_asks_again(workspace, api, model, turns, tries):
    workspace.publish(output_schema=SCHEMA, max_iterations=turns)
    model.default = says(BAD)

    run = api.run()

    assert (run["error"]["code"], len(model.received)) == ("PROVIDER_ERROR", tries)
    assert f"output_schema in {tries} tries. The last one got stars wrong." in run["error"]["message"]
    model.default = says(GOOD)
    assert api.steer(run, "retry")["output"] == FITS


def test_asking_again_is_paid_for_and_passes_the_gates(triage, api, model):
    model.will(says(GOOD), says(BAD), says(GOOD), says(BAD))
    once, twice = api.run(), api.run()
    assert Decimal(twice["cost"]) == 2 * Decimal(once["cost"]) > 0

    api.apply(
        rules=[{"name": "once", "models": ["fast"], "when": "size(args.messages) > 2", "action": "deny"}]
    )

    assert (api.steps(api.run())[-1][::2], len(model.received)) == (("turn-2/model", "failed"), 4)


def test_a_run_that_waits_after_a_miss_goes_on_from_there(workspace, triage, api, model):
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    model.will(says(BAD), calls(("refund", {"order": "7"})), says(GOOD))
    run = api.run()

    workspace.member("admin").decide()

    assert (api.ended(run)["output"], len(model.received)) == (FITS, 3)


@pytest.mark.parametrize(
    ("chunks", "code", "words"),
    [
        ([delta(content=GOOD), *ending("length")], "OUTPUT_TRUNCATED", "cut off"),
        ([delta(refusal="I cannot help."), *ending()], "PROVIDER_ERROR", "declined"),
    ],
)
def test_a_cut_off_answer_and_a_refusal_are_not_asked_again(triage, api, model, chunks, code, words):
    model.will(streams(*chunks))

    error = api.run()["error"]

    assert (error["code"], words in error["message"], len(model.received)) == (code, True, 1)


def test_only_an_answer_that_fits_is_verified(workspace, api, model):
    workspace.publish(output_schema=SCHEMA, verify=True)
    model.will(says(BAD), says(GOOD), says("PASS"))

    run = api.run()

    assert (run["output"], api.steps(run)[-1][0]) == (FITS, "turn-2/verify")


def sent_format(body):
    shape = (
        body.get("response_format")
        or (body.get("text") or {}).get("format")
        or body.get("output_config", {}).get("format")
        or {}
    )
    if "responseMimeType" in (config := body.get("generationConfig", {})):
        return "json_schema" if "responseJsonSchema" in config else "json_object"
    return "strict" if shape.get("json_schema", shape).get("strict") else shape.get("type")


@pytest.mark.parametrize(
    ("kind", "name", "alone", "with_tools"),
    [
        ("openai", None, "strict", "strict"),
        ("azure", None, "strict", "strict"),
        ("anthropic", None, "json_schema", "json_schema"),
        ("gemini", None, "json_schema", "json_schema"),
        ("gemini", "gemini-2.5-flash", "json_schema", None),
        ("deepseek", None, "json_object", None),
        ("ollama", None, "json_schema", None),
    ],
)
def test_each_provider_enforces_what_its_rules_allow(
    workspace, triage, api, model, kind, name, alone, with_tools
):
    use_current(api, model, kind, **({"model": name} if name else {}))
    model.will(Turn("", ("lookup", {"order": "7"})), Turn(BAD), Turn(GOOD), Turn(GOOD))

    first = api.run()
    workspace.publish(tools=[])
    second = api.run()

    assert (first["output"], second["output"], model.refusals) == (FITS, FITS, [])
    assert [sent_format(model.received[turn].json) for turn in (0, 3)] == [with_tools, alone]


@pytest.mark.parametrize(
    ("kind", "schema", "sent"),
    [
        ("openai", {"properties": FIELDS}, "json_schema"),
        ("openai", {**SCHEMA, "properties": {**FIELDS, "team": {"enum": ["billing"]}}}, "json_schema"),
        ("openai", {}, "json_object"),
        ("openai", {"oneOf": [SCHEMA, {"properties": {"team": {"const": "none"}}}]}, "json_object"),
        ("anthropic", {"properties": {f"f{number}": {"type": "string"} for number in range(25)}}, None),
        ("anthropic", {**SCHEMA, "properties": {"team": FIELDS["team"]}}, None),
    ],
)
def test_a_schema_beyond_a_providers_rules_is_asked_for_more_loosely(
    workspace, api, model, kind, schema, sent
):
    use_current(api, model, kind)
    workspace.publish(output_schema=schema)
    model.will(Turn(GOOD))

    assert (api.run()["output"], model.refusals, sent_format(model.received[0].json)) == (FITS, [], sent)


def test_a_schema_that_the_provider_refuses_is_left_out_of_the_next_attempt(workspace, api, model):
    use_current(api, model, "openai", max_attempts=1)
    team = {"type": "string", "enum": ["billing", *map(str, range(1000))]}
    workspace.publish(output_schema={**SCHEMA, "properties": {**FIELDS, "team": team}})
    model.will(Turn(GOOD))

    assert (api.run()["output"], len(model.refusals)) == (FITS, 1)
    assert [sent_format(one.json) for one in model.received] == ["strict", None]


def test_a_provider_that_refuses_for_another_reason_is_not_asked_again(workspace, api, model):
    workspace.publish(output_schema=SCHEMA, tools=[])
    model.default = Answer({"error": {"message": "No."}}, 400)

    assert (api.run()["status"], len(model.received)) == ("failed", 1)


@pytest.mark.parametrize("wrap", ["{}", "```json\n{}\n```"])
def test_escapes_do_not_carry_a_value_past_redaction(triage, api, model, wrap):
    api.ok("PUT", "/safety", {"inbound": {"email": "redact"}, "outbound": {"email": "redact"}})
    model.will(says(BAD), says(wrap.format('{"team": "sample\\u0040example.com", "stars": 4}')))

    run = api.run("From sample@example.com")

    assert run["output"] == {"team": "[redacted email]", "stars": 4}
    assert not any(b"sample@" in one.body for one in model.received)


def test_a_program_gets_the_object_whole_and_pages_hide_what_looks_like_a_credential(workspace, api, model):
    workspace.publish(output_schema={"properties": {"token": {"type": "integer"}}})
    whole = {"token": 90817263, "link": "https://shop.example.com/?token=next-page"}
    model.default = says(json.dumps(whole))

    run, other = api.run(thread_id="t"), api.run()

    assert run["output"] == api.get(f"/runs/{run['id']}")["output"] == whole
    pages = ["runs/", f"runs/{run['id']}/", f"runs/{run['id']}/compare/?with={other['id']}"]
    for page in [*(f"/console/{one}" for one in pages), reverse("console:exchange", args=[run["id"]])]:
        shown = api.pages.get(page)
        assert (shown.status_code, "90817263" in shown.text) == (200, False), page


def test_text_that_no_database_stores_stays_in_the_object(triage, api, model):
    model.will(says('{"team": "a\\u0000\\ud800", "stars": 4}'))

    run = api.run()

    assert (run["status"], api.pages.get(f"/console/runs/{run['id']}/").status_code) == ("succeeded", 200)


def test_an_agent_a_workflow_and_a_suite_read_the_object(workspace, triage, api, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Sort it"})), says(GOOD), says("Sorted."))
    api.run(agent="boss")
    assert json.loads(told(model)) == FITS

    model.default = says(GOOD)
    api.define(
        {"sort": {"type": "agent", "agent": "support", "input": "Go"}},
        output="{{ nodes.sort.output.stars + 1 }}",
    )
    suites.define(api, {"name": "sorts", "input": "Go", "expect": ["output.team == 'billing'"]})

    assert api.flow()["output"] == 5
    assert suites.verdicts(suites.evaluate(api)) == {"sorts": "passed"}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        "text",
        {"properties": {"a": {"type": "txt"}}},
        {"properties": {"a": {"$ref": "#/no"}}},
    ],
)
def test_a_bad_schema_is_refused_when_saved(api, schema):
    error = api.refused("PATCH", "/agents/support", {"output_schema": schema})

    assert error["details"]["field"].startswith("output_schema")


def test_a_version_without_a_schema_keeps_its_digest_and_a_difference_names_one(workspace, api):
    with workspace.scope():
        before = SubjectVersion.objects.get()
    assert ("output_schema" in before.spec, digest(before.spec)) == (False, before.digest)

    workspace.publish(output_schema=SCHEMA)
    assert api.get("/agents/support/diff")["settings"] == [
        {"field": "output_schema", "from": None, "to": SCHEMA}
    ]
    assert "stars (type: integer" in api.pages.get("/console/agents/support/versions/").text

    workspace.publish(output_schema=None)
    with workspace.scope():
        assert SubjectVersion.objects.latest("id").digest == before.digest


def test_the_form_keeps_a_schema_that_no_table_holds_and_refuses_a_bad_one(triage, api):
    page = "/console/agents/support/"
    fields = fields_of(LexborHTMLParser(api.pages.get(page).text).css_first("#agent-form"))

    assert "saving it drops them" in api.pages.get(page).text
    assert api.pages.http.post(page, data={**fields, "instructions": "New"}).status_code == 302
    fields = fields_of(LexborHTMLParser(api.pages.get(page).text).css_first("#agent-form"))
    for text, problem in [("{", "Not valid JSON"), ('{"type": "array"}', "of type object")]:
        fields["csrfmiddlewaretoken"] = api.pages.http.cookies["soit_csrf"]
        assert problem in api.pages.http.post(page, data={**fields, "output_schema": text}).text
    assert api.get("/agents/support")["output_schema"] == SCHEMA


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2028-02-29", "2027-02-29"),
        ("date-time", "2027-01-04t10:00:00.5+01:00", "2027-01-04 10:00"),
        ("time", "10:00:00Z", "25:00:00Z"),
        ("time", "10:00:00+05:45", "10:00:00+05:99"),
        ("duration", "PT1H30M", "P1DT"),
        ("email", "sales@example.com", "sales at @example"),
        ("hostname", "a-b.example.com", "-a.example.com"),
        ("uri", "https://example.com/a%20b?c=1", "example.com/a b"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
        ("ipv4", "192.0.2.1", "192.0.2"),
        ("ipv6", "2001:db8::1", "2001:db8"),
    ],
)
def test_an_answer_is_held_to_its_formats(name, good, bad):
    schema = {"properties": {"a": {"format": name}, "b": {"format": name}, "c": {"format": "unknown"}}}

    assert object_in(json.dumps(given := {"a": good, "b": None, "c": bad}), schema) == given
    with pytest.raises(Invalid, match=f"answer.a.*{name}"):
        object_in(json.dumps({"a": bad}), schema)
