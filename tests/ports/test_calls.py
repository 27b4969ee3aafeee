import pytest
from django.db import connection

from apps.ledger.models import Step
from tests.support.network import free_port
from tests.support.openai import calls, says
from tests.support.queries import statements_of
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7"}


def test_no_request_leaves_before_its_step_is_committed(workspace, api, model, shop):
    seen = []

    def after_looking(answer):
        def look(request):
            # This is another thread's connection, so it sees only what is committed.
            with workspace.scope():
                step = Step.objects.latest("id")
                sent_at = (
                    step.tool_call.outbound_started_at
                    if step.type == "tool"
                    else step.attempts[0]["started_at"]
                )
            connection.close()
            seen.append((step.key, step.status, bool(sent_at)))
            return answer

        return look

    model.will(after_looking(calls(("refund", ORDER))), after_looking(says("Done.")))
    shop.default = after_looking(Answer({}))

    api.run()
    api.invoke("refund", ORDER)

    assert seen == [
        (key, "running", True) for key in ("turn-1/model", "turn-1/tool-1", "turn-2/model", "call")
    ]


def test_a_call_whose_step_cannot_be_committed_is_not_sent(workspace, api, shop):
    check = f"workspace_id <> '{workspace.id}'"
    block, unblock = {
        "sqlite": (
            f"CREATE TRIGGER no_steps BEFORE INSERT ON ledger_step WHEN NOT NEW.{check} BEGIN SELECT "
            "RAISE(ABORT, 'no'); END",
            "DROP TRIGGER no_steps",
        ),
        "postgresql": (
            f"ALTER TABLE ledger_step ADD CONSTRAINT no_steps CHECK ({check})",
            "ALTER TABLE ledger_step DROP CONSTRAINT no_steps",
        ),
    }[connection.vendor]
    with connection.cursor() as cursor:
        cursor.execute(block)
        try:
            response = api.invoke("refund", ORDER)
        finally:
            cursor.execute(unblock)

    assert response.json()["code"] == "INTERNAL_ERROR"
    assert shop.received == []
    assert api.all("/runs") == []


def test_a_governed_call_makes_only_these_queries(api):
    caller = api.with_key("run")
    caller.invoke("refund", ORDER)
    with statements_of("counted") as statements:
        caller.post("/tools/refund/invoke", {"arguments": ORDER}, headers={"X-Request-Id": "counted"})

    # The second looks for an earlier call that this one repeats.
    read = ["SELECT tenancy_apikey", "SELECT ledger_opencall"]
    admit = [
        f"INSERT ledger_{table}" for table in ("run", "step", "toolcall", "runevent", "runevent", "spend")
    ]
    admit += ["SELECT tenancy_workspace"]
    settle = [
        *("UPDATE ledger_run", "SELECT ledger_run", "INSERT ledger_costentry"),
        *("INSERT audit_auditevent", "INSERT ledger_runevent", "INSERT ledger_runevent"),
        *("UPDATE ledger_step", "UPDATE ledger_toolcall", "UPDATE ledger_spend"),
    ]
    # A write with no idempotency key is also listed for other processes, at the same time as the reads.
    listing = [one for one in statements if one.endswith(" ledger_requestinflight")]
    assert listing[0] == "INSERT ledger_requestinflight"
    assert [one for one in statements if one not in listing] == read + admit + settle


@pytest.mark.parametrize(
    ("effect", "max_attempts", "answer", "sent", "ending"),
    [
        ("read", None, Answer(status=503), 3, "failed"),
        ("read", None, Answer(status=500), 3, "failed"),
        ("read", None, Answer(status=404), 1, "failed"),
        ("read", None, DROP, 3, "failed"),
        ("idempotent", None, DROP, 3, "in_doubt"),
        ("write", None, Answer(status=503), 1, "failed"),
        ("write", 2, Answer(status=429), 2, "failed"),
        ("write", 2, Answer(status=500), 1, "failed"),
        ("write", 2, Answer(status=502), 1, "in_doubt"),
        ("write", 2, DROP, 1, "in_doubt"),
        *[("write", 2, Answer(status=status), 1, "in_doubt") for status in (301, 302, 303)],
        *[("write", 2, Answer(status=status), 1, "failed") for status in (307, 308)],
        ("read", None, Answer(status=302), 1, "failed"),
        ("read", None, Answer(status=429, headers={"Retry-After": "3600"}), 1, "failed"),
    ],
)
def test_what_is_tried_again_depends_on_the_effect(api, shop, effect, max_attempts, answer, sent, ending):
    api.patch("/tools/refund", {"effect": effect, "max_attempts": max_attempts})
    shop.default = answer

    api.invoke("refund", ORDER)

    record = api.record(api.all("/runs")[0])
    tool_call = record["steps"][0]["tool_call"]
    assert len(shop.received) == tool_call["attempt_count"] == len(record["costs"]) == sent
    assert tool_call["status"] == ending
    assert {request.headers["Idempotency-Key"] for request in shop.received} == {tool_call["idempotency_key"]}


def test_a_write_that_times_out_is_sent_once_and_pauses_its_run(api, model, shop):
    api.patch("/tools/refund", {"timeout_seconds": 0.5})
    shop.will(shop.hang)
    model.will(calls(("refund", ORDER), ("refund", {"order": "8"})))

    run = api.run()

    assert (run["status"], run["waiting_on"]["reason"], run["cost_is_estimated"]) == (
        "paused",
        "in_doubt",
        True,
    )
    assert sorted(step["status"] for step in api.record(run)["steps"][1:]) == ["paused", "succeeded"]
    assert (len(shop.received), len(model.received)) == (2, 1)


def test_repeating_a_write_in_doubt_does_not_send_it(api, shop):
    shop.will(DROP)

    assert [api.invoke("refund", ORDER, key="k").json()["code"] for _ in range(2)] == [
        "TOOL_CALL_IN_DOUBT"
    ] * 2
    assert len(shop.received) == 1


def test_a_write_that_found_no_server_failed_and_cost_nothing(api):
    closed = f"127.0.0.1:{free_port()}"
    api.ok("PUT", "/egress", {"allow_private": [closed]})
    api.patch("/tools/refund", {"http": {"url": f"http://{closed}/"}, "auth": None})

    reply = api.invoke("refund", ORDER).json()

    assert "No connection could be made" in reply["error"]["message"]
    assert api.record(reply)["run"]["cost"] == "0"


def test_a_gate_that_cannot_decide_refuses(api, shop, settings):
    settings.SOIT_PRIVATE_NETWORKS = None

    response = api.invoke("refund", ORDER)

    assert (response.status_code, response.json()["details"]["gate"]) == (503, "egress")
    assert shop.received == []
