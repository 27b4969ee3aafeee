"""Audit events as they may leave the workspace: with nothing that a user, a model or a tool said.

A rule is policy, so it leaves as its author wrote it, even if its condition names an end user.
"""

from typing import Any

from apps.core.data.redaction import REDACTED
from apps.observe.retention.labels import IN_OLD_EVENTS
from apps.observe.seal.shapes import AUDIT_EVENT, Values

#: The kinds of definition whose new values are shown. Others hold prompts, inputs and test cases, so only
#: the names of the changed fields are.
_CONTROLS = frozenset(
    [
        "rule",
        "limit",
        "budget",
        "group",
        "service_account",
        "client_tool",
        "provider",
        "model",
        "webhook",
        "siem_stream",
    ]
)
#: Starts the actions whose object is a document. Its name and its address may tell what it says.
OF_DOCUMENTS = "document."
_CONTENT = frozenset({"end_user", "filters", "note"})


def without_content(event: Values) -> Values:
    """Takes the columns of `shapes.AUDIT_EVENT`."""
    action, name = event["action"], AUDIT_EVENT.field("object_name").without_content(event["object_name"])
    details = {key: value for key, value in event["details"].items() if key != IN_OLD_EVENTS.get(action)}
    if action.startswith(OF_DOCUMENTS):
        name, details = REDACTED, {key: value for key, value in details.items() if key != "url"}
    if isinstance(details.get("changes"), dict) and action.partition(".")[0] not in _CONTROLS:
        details["changed"] = sorted(details.pop("changes"))
    return {**event, "object_name": name, "details": masked(details)}


def masked(value: Any) -> Any:
    """Hides the fields that are content wherever they are, such as an end user's name."""
    if isinstance(value, dict):
        return {key: REDACTED if item and key in _CONTENT else masked(item) for key, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value
