"""The gates' names, and the shape of `Step.decisions`. The gates themselves are in `ports/gates.py`."""

from enum import StrEnum
from typing import NotRequired, TypedDict


class Gate(StrEnum):
    """The gates, in the order that pages list them. The values are stored, so never change one."""

    IDENTITY = "identity"
    HOLD = "hold"
    ALLOWLIST = "allowlist"
    SCHEMA = "schema"
    SAFETY = "safety"
    RULES = "rules"
    EGRESS = "egress"
    SECRETS = "secrets"
    APPROVAL = "approval"
    LIMIT = "limit"
    BUDGET = "budget"
    #: Checks nothing. A call is refused under this name if its target's set-up fails.
    ADMIT = "admit"


#: The gates that pages give a verdict for.
LISTED_GATES = tuple(gate for gate in Gate if gate is not Gate.ADMIT)
#: The gates that are decided only when the call is about to be sent.
ADMISSION_GATES = (Gate.APPROVAL, Gate.LIMIT, Gate.BUDGET)


class PermissionDecision(TypedDict):
    role: str
    groups: list[str]
    #: The key's name, or "" for a call with no key.
    api_key: str
    api_key_id: str | None
    grant_ids: NotRequired[list[str]]


class PolicyDecision(TypedDict):
    revision: int
    run_untrusted: bool
    #: The names of the rules that ask for an approval.
    wants_approval: list[str]
    #: In dollars. None if the target has no price.
    worst_case: str | None
    #: The names of those that cover the call.
    limits: list[str]
    budgets: list[str]
    #: By the name of each rule that only observes and would have stopped the call, the rule's outcome.
    observed: NotRequired[dict[str, str]]


class EgressDecision(TypedDict):
    #: A step has this, or `destinations`, or both.
    scheme: NotRequired[str]
    host: str
    addresses: list[str]
    via_proxy: bool
    verdict: str
    revision: int
    argument_hosts: list[str]
    #: Each is `[scheme, host, port]`: first the request's own, and then those among the arguments.
    #: It is left out if they name none, so that an ordinary call has no labels to encrypt and to seal.
    destinations: NotRequired[list[list[str | int]]]


class ApprovalDecision(TypedDict):
    id: str


class RefusalDecision(TypedDict):
    #: A `Gate`'s value.
    gate: str
    code: str
    reason: str
    revision: int | None
    # The rest say what caused the refusal, and come from the error's details.
    host: NotRequired[str]
    port: NotRequired[int]
    rule: NotRequired[str]
    limit: NotRequired[str | int]
    budget: NotRequired[str]
    #: What is named is the tenant's, and not the workspace's own of that name.
    inherited: NotRequired[bool]
    hold_id: NotRequired[str]
    approval_id: NotRequired[str]
    secret_id: NotRequired[str]
    verdict: NotRequired[str]


# No type in here may contain `Any`, or mypy takes the whole of `Step.decisions` for `Any`.
class Decisions(TypedDict, total=False):
    """What was decided about a step. A call that passed the gates has at least `permission` and `policy`."""

    permission: PermissionDecision
    policy: PolicyDecision
    egress: EgressDecision
    #: Takes the place of `egress` for a call that makes no request.
    in_process: bool
    #: For a pool, or a model that passes names through: where its last attempt went, as `provider/model`.
    deployment: str
    #: The call has a `Handover`: its client runs it.
    handed_over: bool
    #: The fields that the request could not carry, since they are empty lists.
    left_out: list[str]
    #: For each secret that was sent: `secret_id`, `name`, `host` and `bound_to`.
    secrets: list[dict[str, str]]
    #: Whose token was sent.
    oauth: dict[str, object]
    approval: ApprovalDecision
    refusal: RefusalDecision
    #: The step's result may contain text from an untrusted source.
    untrusted: bool
    #: The result came from a test case's recording.
    recorded: bool
    #: On a search's `cite` step, the number of passages that were found.
    passages: int
