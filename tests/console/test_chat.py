"""Regenerating, the history of chats, a provider's reason, and the chat beside the agent editor."""

import pytest
from django.db import connection
from selectolax.lexbor import LexborHTMLParser

from apps.tools.models import Tool
from tests.support.api import counts_in, fields_of, text_of
from tests.support.furniture import MODEL_KEY
from tests.support.network import eventually
from tests.support.openai import calls, says, streams
from tests.support.upstream import DROP, Answer

EDITOR = "/console/agents/support/"
REFUND = calls(("refund", {"order": "7"}))


def chat_of(run):
    return f"/console/chat/support/?thread={run['thread_id']}"


def said_to(model):
    return [message["content"] for message in model.received[-1].json["messages"]]


def texts(response, selector):
    return [node.text() for node in LexborHTMLParser(response.text).css(selector)]


def listed(api, query=""):
    return [chat["title"] or chat["opening"] for chat in api.all(f"/chats{query}")]


def editor_fields(api, url=EDITOR):
    return fields_of(LexborHTMLParser(api.pages.get(url).text).css_first("#agent-form"))


def newest(api):
    return api.settled(api.all("/runs")[0])


def test_a_regenerated_answer_leaves_the_history_and_stays_in_the_ledger(workspace, api, model):
    model.will(says("Hello."), says("Old."), says("New."))
    thread = api.run("Hi")["thread_id"]
    old = api.run("Why?", thread_id=thread)
    workspace.publish(instructions="Be kind.")

    new = api.steer(old, "regenerate")
    assert (new["output"], said_to(model)) == ("New.", ["Be kind.", "Hi", "Hello.", "Why?"])
    api.run("And?", thread_id=thread)

    assert said_to(model) == ["Be kind.", "Hi", "Hello.", "Why?", "New.", "And?"]
    page = api.pages.get(chat_of(old))
    assert texts(page, ".by-person") == ["Hi", "Why?", "And?"]
    assert "Old." not in page.text
    assert texts(page, ".receipt button").count("Regenerate") == 1
    assert api.get(f"/runs/{old['id']}")["output"] == "Old."
    assert "moved on" in api.refused("POST", f"/runs/{new['id']}/regenerate")["message"]
    assert api.steer(new, "replay", mode="recorded")["output"] == "New."


def test_a_write_is_repeated_only_by_someone_who_was_told_of_it(api, model, shop):
    model.will(REFUND, says("Refunded."), says("No need."), REFUND)
    first = api.run("Refund 7")
    assert api.refused("POST", f"/runs/{first['id']}/regenerate")["details"]["field"] == "repeat_writes"
    second = api.steer(first, "regenerate", repeat_writes=True)
    address = f"/console/runs/{second['id']}/regenerate/"

    # This answer made no write, but the one that it replaced did.
    assert counts_in(api.pages.post(address)) == {"tool:http:refund": "1"}
    assert (len(api.all("/runs")), len(shop.received)) == (2, 1)

    api.pages.confirm(address)
    assert (newest(api)["status"], len(shop.received)) == ("succeeded", 2)


def test_regenerating_a_retry_drops_the_failed_run_too_and_knows_its_write(api, model):
    model.will(REFUND, Answer({"error": {"message": "No."}}, status=400), says("Refunded."), says("New."))
    retried = api.steer(failed := api.run("Refund 7"), "retry")
    assert api.refused("POST", f"/runs/{retried['id']}/regenerate")["details"]["writes"] == 1

    api.steer(retried, "regenerate", repeat_writes=True)
    api.run("And?", thread_id=failed["thread_id"])

    assert said_to(model) == ["Be brief.", "Refund 7", "New.", "And?"]


def test_a_rule_counts_the_calls_of_a_replaced_answer_once(api, model, shop):
    when = "history.filter(call, call.tool == 'tool:http:lookup').size() >= 3"
    api.apply(rules=[{"name": "thrice", "tools": ["lookup"], "when": when, "action": "deny"}])
    model.will(*[calls(("lookup", {"order": "7"})), says("Late.")] * 4)
    run = api.run("And 7?", thread_id=api.run("Where is 7?")["thread_id"])

    run = api.steer(run, "regenerate")
    assert len(shop.received) == 3
    api.steer(run, "regenerate")
    assert len(shop.received) == 3


def test_an_answer_with_a_write_in_doubt_is_not_regenerated(api, model, shop):
    model.will(REFUND)
    shop.will(DROP)
    run = api.steer(api.run("Refund 7"), "cancel")

    refusal = api.refused("POST", f"/runs/{run['id']}/regenerate", {"repeat_writes": True})

    assert refusal["code"] == "TOOL_CALL_IN_DOUBT"


def test_a_double_click_and_a_second_tab_regenerate_once(api):
    run = api.run()
    click, in_another_tab = (
        api.pages.form(chat_of(run), f"/console/runs/{run['id']}/regenerate/") for _ in range(2)
    )

    assert [one().headers["Location"] for one in (click, click, in_another_tab)] == [chat_of(run)] * 3

    assert len(api.all("/runs")) == 2
    assert "The chat has moved on" in api.pages.get(chat_of(run)).text


def test_erasing_an_answer_erases_its_regenerated_copy_and_the_title(api):
    kept = api.run("Hi")
    old = api.run("I am Ann", thread_id=kept["thread_id"])
    new = api.steer(old, "regenerate")
    api.patch(f"/chats/{old['thread_id']}", {"title": "About Ann"})

    erasure = api.post("/erasures", {"run_id": old["id"]})
    eventually(lambda: api.get(f"/erasures/{erasure['id']}")["status"] == "done")

    assert api.get(f"/runs/{new['id']}")["input"] is None
    assert listed(api) == ["Hi"]


def test_a_chat_is_renamed_and_found_by_its_title_or_its_words(api, model):
    model.will(says("It left Rotterdam."), says("Paid."))
    parcel, invoice = api.run("Where is my parcel?"), api.run("And the invoice?")

    api.pages.post(f"/console/chats/{invoice['thread_id']}/rename/", title=f" <b>Große  Rechnung {MODEL_KEY}")

    [title] = listed(api, "?q=rechnung+GROSSE")
    assert title.startswith("<b>Große Rechnung ")
    assert MODEL_KEY not in title
    assert eventually(lambda: listed(api, "?q=rotterdam+parcel")) == ["Where is my parcel?"]
    assert listed(api, "?q=rotterdam+invoice") == listed(api, "?agent=other") == []
    assert texts(api.pages.get(f"{chat_of(parcel)}&q=rechnung"), ".chat-history a span") == [title]
    with connection.cursor() as cursor:
        cursor.execute("SELECT title FROM ledger_thread WHERE id = %s", [invoice["thread_id"]])
        assert cursor.fetchone()[0].startswith("enc1:")
    assert "Rechnung" not in str(api.all("/audit-events"))
    assert api.refused("PATCH", f"/chats/{parcel['thread_id']}", {"title": "x" * 121})["status"] == 400


def test_chats_are_their_owners_alone(workspace, api):
    dev = workspace.member("dev")
    run = dev.run("Mine")
    chat = f"/chats/{run['thread_id']}"

    for outsider in (api, dev.with_key("run")):
        assert listed(outsider) == []
        assert {outsider.refused(method, chat)["status"] for method in ("GET", "PATCH", "DELETE")} == {404}
    assert api.refused("POST", f"/runs/{run['id']}/regenerate")["status"] == 403
    reader = dev.with_key("read")
    assert listed(reader) == ["Mine"]
    assert {reader.refused(method, chat, {"title": "x"})["status"] for method in ("PATCH", "DELETE")} == {403}


def test_deleting_a_chat_cancels_what_waits_and_keeps_the_record(api, model, shop):
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    model.will(says("Hello."), REFUND)
    first = api.run("Hi", thread_id="case-7")
    waiting = api.run("Refund 7", thread_id="case-7")
    [chat] = api.all("/chats")
    address = f"/console/chats/{chat['id']}/delete/"
    assert "approval that it waits for is withdrawn" in text_of(api.pages.get(address))
    assert len(api.pending()) == 1

    api.pages.confirm(address)

    assert (listed(api), api.pending(), api.ended(waiting)["status"], shop.received) == (
        [],
        [],
        "canceled",
        [],
    )
    assert api.get(f"/runs/{first['id']}")["output"] == "Hello."
    assert api.pages.get(f"/console/chat/support/?thread={chat['id']}").status_code == 404
    assert (
        api.refused("POST", "/agents/support/runs", {"input": "x", "thread_id": chat["id"]})["status"] == 404
    )
    api.run("Anew", thread_id="case-7")
    assert said_to(model) == ["Be brief.", "Anew"]


@pytest.mark.parametrize(("status", "is_for_users"), [(400, True), (401, False)])
def test_chat_shows_a_providers_reason_to_those_it_is_for(workspace, api, model, status, is_for_users):
    user = workspace.member("user")
    api.post("/grants", {"agent": "support", "member": user.email, "permission": "run"})
    model.default = Answer({"error": {"message": f"<i>Bad</i> key {MODEL_KEY}"}}, status=status)

    owners, users = (one.pages.get(chat_of(one.run())) for one in (api, user))

    assert text_of(owners, ".reason").startswith("The provider said: <i>Bad</i> key ")
    assert MODEL_KEY not in owners.text
    assert texts(users, ".notice.error code") == [] != texts(users, ".notice.error")
    assert ("Bad&lt;/i&gt;" in users.text) == is_for_users


def test_chat_keeps_a_tenants_account_from_its_workspaces(workspace, api, model):
    workspace.tenant_admin().apply(
        providers=[{"name": "shared", "kind": "openai_compatible", "base_url": f"{model.url}/v1"}],
        models=[{"name": "lent", "provider": "shared", "model": "m", "offered_to": ["*"]}],
    )
    workspace.publish(model="lent")
    model.will(
        Answer({"error": {"message": "Account 12 owes $40."}}, status=402),
        Answer({"error": {"message": "Temperature is too high."}}, status=400),
    )

    unpaid, refused = (api.pages.get(chat_of(api.run())).text for _ in range(2))

    assert ("answered 402" in unpaid, "owes" in unpaid, "too high" in refused) == (True, False, True)
    first = api.all("/runs")[-1]
    assert "answered 402" in str(api.record(first))
    assert "owes" not in str(api.record(first)) + api.pages.get(f"/console/runs/{first['id']}/").text


@pytest.mark.parametrize(
    ("error", "status", "kept"),
    [
        ({"message": "Request too large in org-12: Limit 30, Requested 99."}, 429, "Limit 30, Requested 99"),
        ({"message": "Request too large in org-12."}, 413, "Request too large"),
        ({"code": "rate_limit_exceeded", "message": "Rate limit reached in org-12."}, None, "tenant"),
        ({"type": "billing_error", "message": "org-12 owes $40."}, None, "tenant"),
        ({"type": "invalid_request_error", "message": "org-12: credit balance is too low."}, None, "tenant"),
    ],
)
def test_a_tenants_account_is_in_no_error_of_a_stream_or_of_size(
    workspace, api, doors, model, error, status, kept
):
    lent = {"name": "lent", "provider": "shared", "model": "m", "offered_to": ["*"], "max_attempts": 1}
    workspace.tenant_admin().apply(
        providers=[{"name": "shared", "kind": "openai_compatible", "base_url": f"{model.url}/v1"}],
        models=[lent],
    )
    model.default = Answer({"error": error}, status) if status else streams({"error": error})

    answer = doors.post("chat/completions", model="lent", stream=True).text
    record = str(api.record(api.all("/runs")[0]))

    assert (kept in answer, kept in record, "org-12" in answer + record) == (True, True, False)


def test_the_editors_chat_runs_what_the_form_shows_and_sends_no_write(api, model, shop):
    model.will(REFUND, says("Refunded."))
    fields = {**editor_fields(api), "instructions": "Be bold.", "message": "Refund 7", "send": ""}

    address = api.pages.http.post(EDITOR, data=fields).headers["Location"]

    run = newest(api)
    assert (run["output"], said_to(model)[0], shop.received) == ("Refunded.", "Be bold.", [])
    assert [api.get("/agents/support")[name] for name in ("instructions", "version")] == ["Be bold.", 1]
    assert listed(api) == []
    assert api.pages.http.get(chat_of(run)).headers["Location"] == address

    api.pages.http.post(
        address, data={**editor_fields(api), "instructions": "Be shy.", "regenerate": run["id"]}
    )
    assert (newest(api)["sandbox"], said_to(model)) == (True, ["Be shy.", "Refund 7"])
    assert "an earlier draft" not in api.pages.get(address).text
    api.patch("/agents/support", {"instructions": "Be late."})
    assert "an earlier draft" in api.pages.get(address).text


def test_a_draft_that_cannot_be_saved_is_not_run_and_nothing_typed_is_lost(api, model):
    opened = {**editor_fields(api), "message": "Hello there", "send": ""}
    api.patch("/agents/support", {"description": "Someone else's."})

    for fields in (opened, {**editor_fields(api), "message": "Hello there", "send": "", "temperature": "9"}):
        page = api.pages.http.post(EDITOR, data={**fields, "instructions": "Be bold."})
        assert texts(page, "[name=instructions], [name=message]") == ["Be bold.", "Hello there"]

    assert (api.all("/runs"), model.received) == ([], [])


def test_only_an_editor_tries_a_draft_by_the_api(workspace, api, model):
    api.patch("/agents/support", {"instructions": "Be bold."})
    viewer = workspace.member("viewer")
    api.post("/grants", {"agent": "support", "member": viewer.email, "permission": "run"})

    run = api.post("/agents/support/test?wait=50", {"input": "Hi"})

    assert (run["sandbox"], said_to(model)) == (True, ["Be bold.", "Hi"])
    assert viewer.refused("POST", "/agents/support/test", {"input": "Hi"})["status"] == 403
    assert "Try the draft" not in viewer.pages.get(EDITOR).text


def test_the_picker_lists_two_thousand_tools_with_the_chosen_first(workspace, api):
    with workspace.scope():
        Tool.objects.bulk_create(
            Tool(workspace_id=workspace.id, name=f"a{number:04}", description="<b>Pays.", input_schema={})
            for number in range(2000)
        )

    rows = texts(api.pages.get(EDITOR), ".picker-rows label")

    assert len(rows) == 2002
    assert rows[:3] == ["lookup Only reads ", "refund Changes things ", "a0000 Changes things <b>Pays."]


def test_a_chat_is_with_the_draft_or_with_the_published_agent_and_never_both(api):
    real = api.run("Hi")["thread_id"]
    tried = api.post("/agents/support/test?wait=50", {"input": "Try"})["thread_id"]

    for route, thread in (("test", real), ("runs", tried)):
        refusal = api.refused("POST", f"/agents/support/{route}", {"input": "More", "thread_id": thread})
        assert (refusal["status"], refusal["details"]["field"]) == (409, "thread_id")

    assert listed(api) == ["Hi"]
    assert api.post("/agents/support/test?wait=50", {"input": "More", "thread_id": tried})["sandbox"]


def test_a_stale_etag_neither_renames_nor_deletes_a_chat(api):
    chat = f"/chats/{api.run()['thread_id']}"
    read = {"If-Match": api.send("GET", chat).headers["ETag"]}

    renames = [api.send("PATCH", chat, {"title": title}, headers=read) for title in ("First", "Second")]

    assert [one.status_code for one in (*renames, api.send("DELETE", chat, headers=read))] == [200, 412, 412]
    assert listed(api) == ["First"]
    assert api.send("DELETE", chat, headers={"If-Match": renames[0].headers["ETag"]}).status_code == 204


def test_regenerating_takes_the_right_to_run_the_agent_now(workspace, api):
    dev = workspace.member("dev")
    run = dev.run()
    route = f"/runs/{run['id']}/regenerate"

    refusals = [one.refused("POST", route) for one in (dev.with_key("read"), workspace.member("auditor"))]
    [member] = [one for one in api.all("/members") if one["email"] == dev.email]
    api.patch(f"/members/{member['id']}", {"role": "auditor"})

    assert [one["status"] for one in (*refusals, dev.refused("POST", route))] == [403] * 3
    assert dev.pages.post(f"/console{route}/").status_code == 403
    assert len(api.all("/runs")) == 1


def test_an_answer_is_regenerated_without_an_earlier_turn_that_was_erased(api, model):
    first = api.run("I am Ann")
    last = api.run("Why?", thread_id=first["thread_id"])
    erasure = api.post("/erasures", {"run_id": first["id"]})
    eventually(lambda: api.get(f"/erasures/{erasure['id']}")["status"] == "done")

    new = api.steer(last, "regenerate")

    assert (new["status"], said_to(model)) == ("succeeded", ["Be brief.", "Why?"]), new["error"]
