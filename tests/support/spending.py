"""Spending under budgets, and a long history of spend that is written without making the calls."""

import secrets

SUMS = "calls, tokens, amount, reserved_tokens, reserved"
_HISTORY = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
INSERT INTO ledger_spend
    (id, key, created_at, workspace_id, day, principal_id, key_line, lineage, target, {sums})
SELECT 'old' || n || '{workspace_id}', 'old' || n || '{workspace_id}', CURRENT_TIMESTAMP, '{workspace_id}',
    '{day}', 'usr_' || (n - n / {callers} * {callers}), '', '', 'model:fast', 1, 10, 0.000001, 0, 0
FROM numbers
"""


def history(workspace_id, day, rows, callers=1000):
    """SQL for either database. Each row is one call that cost a millionth of a dollar."""
    return _HISTORY.format(workspace_id=workspace_id, day=day, rows=rows, callers=callers, sums=SUMS)


def sent_of(api, times, **labels):
    """Asks for a refund so many times, and returns how many of them were sent."""
    body = {"arguments": {"order": "7"}, **labels}
    return sum(api.send("POST", "/tools/refund/invoke", body).is_success for _ in range(times))


def alerts_of(api):
    """The details of the budgets' alerts, the lowest first."""
    found = [event["details"] for event in api.all("/audit-events?action=budget.alert")]
    return sorted(found, key=lambda details: details["percent"])


def charged_to(api, cost_center):
    """The key of a new service account in this cost centre."""
    name = f"robot-{secrets.token_hex(4)}"
    api.post("/service-accounts", {"name": name, "role": "dev", "cost_center": cost_center})
    robot = api.with_key("run", service_account=name)
    robot.account = name
    return robot
