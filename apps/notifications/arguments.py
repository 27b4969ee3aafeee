"""The arguments that an approval's rules let its notifications show.

They are read from the run's content as a notification is sent, so no delivery stores a copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from apps.approvals.models import Approval
from apps.approvals.requests import requirements_of, schema_in
from apps.core.data.labelled import label_for, on_one_line
from apps.core.data.redaction import redact
from apps.core.data.text import clip
from apps.core.errors import SoitError
from apps.ledger.storage.content import Contents
from apps.ledger.storage.files import StorageDown
from apps.policy.definitions import content_free_checks
from apps.policy.models import Rule
from apps.secrets.resolver import scrub_all

#: Together these keep a message within Slack's limits.
MOST_SHOWN, MOST_LABEL_BYTES, MOST_VALUE_BYTES = 20, 100, 300
NOT_ALL_SHOWN = "This message does not show all that is asked. Open the request to see the rest."


@dataclass(frozen=True)
class ShownArgument:
    name: str
    label: str
    value: str


@dataclass(frozen=True)
class ShownArguments:
    values: Sequence[ShownArgument] = ()
    #: No argument is left out, shortened or redacted.
    is_complete: bool = False


def arguments_to_show(approval: Approval) -> ShownArguments:
    """Those that any of its rules names, in the call's own order, and only while it is pending."""
    names = {name for need in requirements_of(approval) for name in need.notify_arguments}
    is_open = approval.status == Approval.State.PENDING and not approval.run.erased_at
    # A notification would outlast the content that such a workspace has chosen not to keep.
    if not (names and is_open) or any(is_content_free() for is_content_free in content_free_checks):
        return ShownArguments()
    try:
        call = Contents([approval.run], [approval.digest]).value(approval.run_id, approval.digest)
    except StorageDown:
        raise
    except SoitError:
        return ShownArguments()
    if not isinstance(arguments := call["arguments"], dict):
        return ShownArguments()
    chosen = [pair for pair in arguments.items() if pair[0] in names or Rule.EVERY_ARGUMENT in names]
    safe, schema = scrub_all(redact(dict(chosen[:MOST_SHOWN]))), schema_in(call["definition"])
    whole = [ShownArgument(name, label_for(name, schema), on_one_line(value)) for name, value in safe.items()]
    shown = list(map(_shortened, whole))
    return ShownArguments(shown, is_complete=safe == arguments and shown == whole)


def _shortened(one: ShownArgument) -> ShownArgument:
    value = clip(one.value, MOST_VALUE_BYTES)
    return ShownArgument(
        clip(one.name, MOST_LABEL_BYTES),
        clip(one.label, MOST_LABEL_BYTES),
        value if value == one.value else f"{value} (shortened)",
    )
