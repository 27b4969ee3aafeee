"""The shape of `Run.waiting_on`."""

from typing import Literal, Required, TypedDict

from apps.ledger.decisions import Gate

#: A wait of the kind `gate` gives that gate as its reason, or `storage` while the file store is down.
WaitReason = Literal["approval", "input", "in_doubt", "hold", "paused", "wait", "storage"] | Gate


class WaitingOn(TypedDict, total=False):
    """What a run waits for. Its `kind` says which other keys it has."""

    kind: Required[
        Literal["approval", "question", "tool_call", "hold", "run", "timer", "gate", "step", "person"]
    ]
    #: The approval, question, tool call, hold or child run, or a timer's step.
    id: str
    #: `step` has none. `run` has its child's, if the child needs a person.
    reason: WaitReason | None
    #: `hold`, `gate` and `timer`: a sentence for people.
    message: str
    #: `hold`: the ids of all the holds, if the run's branches wait for several.
    holds: list[str]
    #: `gate`: the policy's revision, and the name of the limit if one was reached.
    revision: int | None
    limit: str
    #: `timer`: when it ends.
    until: str
    #: `step`: the key of the step that waits to be retried.
    key: str
    #: `person`: if a restore paused the run, when its backup was made.
    backup_at: str
