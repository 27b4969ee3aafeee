"""What `llm` and `tools` hand to `ports`. A target only sends: it never retries, records or decides."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

import httpx

from apps.core.data.documents import is_small
from apps.core.data.parts import Parts
from apps.core.errors import Code, SoitError
from apps.egress.client import Client
from apps.egress.policy import EgressPolicy
from apps.ledger.actions.questions import Answered
from apps.ledger.charges import Charge
from apps.ledger.models import Effect, Handover, Run, StepType
from apps.ledger.outcomes import AttemptResult
from apps.ledger.storage.run_files import File
from apps.ledger.turns import Previous, Turn
from apps.policy.deployments import Deployment
from apps.ports.receipts import Receipt
from apps.ports.streaming.writer import Listener, StreamWriter
from apps.secrets.models import Secret
from apps.secrets.scrubber import Scrubber
from apps.tenancy.models import Membership, Workspace


@dataclass(frozen=True)
class TokenContext:
    """What a target needs to fetch a token from a host other than its own."""

    #: None for the clock.
    member: Membership | None
    egress: EgressPolicy
    #: Still encrypted, by id.
    secrets: Mapping[str, Secret]


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    #: All that must be scrubbed from a reply.
    hidden: Sequence[str] = field(repr=False)
    #: For the ledger: whose token it is, and the secrets that were used to get it.
    facts: dict[str, Any]
    secret_records: list[dict[str, str]]
    #: Takes a 401 or a 403, and returns the error if another token would not help.
    turned_down: Callable[[httpx.Response], Awaitable[SoitError | None]]
    #: Why there is no value, if that is the upstream's failure and not a refusal. The attempt fails with it.
    error: SoitError | None = None


@dataclass
class Activity:
    """The progress that a target reports during an attempt. The times are from `time.monotonic`."""

    started_at: float = field(default_factory=time.monotonic)
    #: When the upstream last sent something, for a target whose timeout bounds only silence.
    heard_at: float = 0
    #: Returns the charge if the attempt were to stop now. With None, the ledger works it out.
    meter: Callable[[], Charge | None] = lambda: None

    def note_data(self) -> None:
        self.heard_at = time.monotonic()


@dataclass(frozen=True)
class Attempt:
    #: Reaches the target's destination, and nothing else.
    client: Client
    secrets: Mapping[str, str] = field(repr=False)
    idempotency_key: str
    #: Passes a piece of a streamed answer to whoever watches the run.
    show: Callable[[str], None]
    #: By the monotonic clock. Work that has not begun by then must not begin.
    deadline: float
    step_id: str
    #: The attempt's number, counted from 1.
    number: int
    #: Tells callers apart, for an upstream that keeps state for each.
    caller: str
    #: Another client like `client`, for a reply that may outlast the attempt.
    open_client: Callable[[], AbstractAsyncContextManager[Client]]
    #: For text that the target puts together. What it reads from `client` has been scrubbed.
    scrubber: Scrubber
    #: Screens an answer that came after the attempt had ended, and keeps it for whoever resolves the call.
    keep_late: "Callable[[Reply | Failure], Awaitable[None]]"
    token: Token | None
    answered: Answered | None
    activity: Activity
    #: Takes the fields of the request that this attempt leaves out.
    report_ignored: Callable[[Iterable[str]], None]
    #: None unless a caller takes the answer as it arrives.
    stream_writer: StreamWriter | None = None
    #: Content safety may change or withhold the answer, so it must not also come in a form that hides it.
    is_screened: bool = False

    def header_value(self, secret_id: str) -> str:
        return fit_for_a_header(self.secrets[secret_id], secret_id)


def fit_for_a_header(value: str, secret_id: str) -> str:
    if not (value.isascii() and value.isprintable()):
        message = "The secret has a line break or a character that a header cannot carry. Enter it again."
        raise Failure(
            AttemptResult.REJECTED, SoitError(Code.VALIDATION_ERROR, message, {"secret_id": secret_id})
        )
    return value


@dataclass(frozen=True)
class Reply:
    result: Any
    charge: Charge
    #: The result's keys are the adapter's own words, so that scrubbing must leave them alone.
    has_own_keys: bool = False
    findings: Sequence[dict[str, Any]] = ()
    #: Kept with the run. The result has the `reference` of each, at any depth.
    files: Sequence[File] = ()


class Failure(Exception):
    """An attempt that did not succeed. Without a `charge`, the ledger derives one from how it ended."""

    def __init__(
        self,
        ending: AttemptResult,
        error: SoitError,
        *,
        charge: Charge | None = None,
        retry_after: float | None = None,
    ) -> None:
        self.ending = ending
        self.error = error
        self.charge = charge
        self.retry_after = retry_after
        self.findings: Sequence[dict[str, Any]] = ()
        #: Kept with the run, as a `Reply`'s are. The error's details have their references.
        self.files: Sequence[File] = ()
        #: If the upstream refused something that the target can change, the target's name for that change.
        self.adjustment = ""
        #: Another attempt or provider may do better, but this one would still answer other requests.
        self.is_about_this_request = False

    @classmethod
    def of_answer(cls, response: httpx.Response, error: SoitError) -> "Failure":
        return cls(
            result_of_status(response.status_code), error, retry_after=retry_after_in(response.headers)
        )


class Asking(Failure):
    """The upstream wants input. `asks` has a `message` and a `schema` under each of its keys."""

    def __init__(self, asks: dict[str, Any], state: Any, *, is_held_open: bool) -> None:
        error = SoitError(Code.INPUT_REQUIRED, "The remote system asked for input.")
        super().__init__(AttemptResult.HELD_OPEN if is_held_open else AttemptResult.ASKED, error)
        self.asks, self.state = asks, state


def result_of_status(status: int) -> AttemptResult:
    if status in (429, 503):
        return AttemptResult.DECLINED
    # A gateway that gave up says nothing about the server behind it.
    if status in (502, 504):
        return AttemptResult.UNKNOWN
    return AttemptResult.ERRORED if status >= 500 else AttemptResult.REJECTED


def retry_after_in(headers: httpx.Headers) -> float | None:
    value = headers.get("Retry-After", "").strip()
    try:
        if (milliseconds := headers.get("Retry-After-Ms", "")).isdecimal():
            return int(milliseconds) / 1000
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError, OverflowError):
        return None


class Target(Protocol):
    @property
    def effect(self) -> str: ...
    @property
    def timeout_seconds(self) -> float: ...
    @property
    def max_attempts(self) -> int: ...
    @property
    def secret_ids(self) -> Sequence[str]: ...
    @property
    def error_code(self) -> Code: ...

    @property
    def definition(self) -> dict[str, Any]:
        """All that an approval is bound to."""

    @property
    def longest_seconds(self) -> float:
        """How long an attempt may last while its answer keeps coming."""
        return self.timeout_seconds

    @property
    def first_pause_seconds(self) -> float:
        """The pause before the second attempt. Each later pause is twice as long."""
        return 0.25

    @property
    def is_untrusted(self) -> bool:
        """Whether the target's answers may contain text from an untrusted source."""
        return False

    @property
    def may_answer_late(self) -> bool:
        """Whether the work goes on after a timeout, so that a late answer is worth listening for."""
        return False

    @property
    def keeps_callers_apart(self) -> bool:
        """Whether each caller needs connections of its own."""
        return False

    @property
    def traits(self) -> dict[str, str]:
        """Attributes for the attempt's tracing span."""
        return {}

    @property
    def deployment(self) -> Deployment | None:
        """Where it sends the call, if its ref alone does not say."""
        return None

    @property
    def shows_health(self) -> bool:
        """Whether its attempts tell if the deployment can give answers."""
        return True

    def deployments_for(self, call: "Call") -> Sequence[Deployment]:
        return ()

    def at(self, deployment: Deployment) -> "Target":
        """Returns the target that sends to one of `deployments_for`."""
        return self

    def for_protocol(self, call: "Call") -> "Target":
        """Returns the target adapted to the call's protocol and to its adjustments."""
        return self

    def for_run(self, run: Run) -> "Target":
        """Returns the target as this run calls it, if its request says whom the run acts for."""
        return self

    def left_out(self, arguments: Any) -> list[str]:
        """The names of the fields that its request cannot carry. They are recorded unencrypted."""
        return []

    def require_usable(self, run: Run) -> None:
        """Raises if the target may not be called in its present state."""
        return

    async def token_from(self, around: TokenContext) -> Token | None:
        return None

    def check(self, arguments: Any) -> None:
        """Raises `Invalid` unless the arguments can be sent."""

    def url_for(self, arguments: Any) -> str | None:
        """Where the request goes, or None if the call makes none."""

    def preview(self, arguments: Any) -> dict[str, Any]:
        """The request, with no secret, for an approver."""
        return {"url": self.url_for(arguments)}

    def bounded(self) -> "Target":
        """For a call under a budget: the same target, with a worst case that it cannot exceed."""
        return self

    @property
    def takes_allowance(self) -> bool:
        """Whether the bounded target sizes its worst case by what the budgets have left (see `within`)."""
        return False

    def within(self, dollars: Decimal | None) -> "Target":
        """Returns the target sized to `dollars`, which is what the budgets have left.

        With None, it takes the largest bound that it can use.
        """
        return self

    def urls_among(self, arguments: Any) -> Iterable[tuple[str, str]]:
        """Returns the URLs among the arguments that egress must also check, as (place, URL) pairs."""
        return ()

    async def prepare(self) -> None:
        """Slow set-up, which is done before admission so that it does not use up the attempt's time."""
        return

    def worst_case(self, arguments: Any) -> Charge:
        """The most that one attempt can cost."""

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        """Sends once. Raises `Failure`, or lets httpx's errors through."""


@dataclass(frozen=True)
class Builtin(Target):
    """A target that is part of SOIT: free, with no secret, and by default a read that makes no request."""

    ref: str

    effect = Effect.READ
    timeout_seconds = 30
    max_attempts = 3
    secret_ids = ()
    error_code = Code.TOOL_ERROR

    @property
    def definition(self) -> dict[str, Any]:
        return {"ref": self.ref}

    def check(self, arguments: Any) -> None:
        return

    def url_for(self, arguments: Any) -> str | None:
        return None

    def worst_case(self, arguments: Any) -> Charge:
        return Charge("builtin", "call", Decimal(0), {"calls": 1}, {"call": "0"})

    def reply(self, result: Any) -> Reply:
        return Reply(result, self.worst_case(None), has_own_keys=True)


@dataclass(frozen=True)
class ResultToStore:
    #: Becomes the step's output.
    summary: Any
    #: Called in the commit that settles the call. It must not refuse.
    store: Callable[[], object]


@dataclass(frozen=True)
class Call:
    #: Unique in the run, and the same each time the executor gets here.
    key: str
    type: StepType
    ref: str
    arguments: Any
    #: Finds the target as it is at the workspace's present revision.
    resolve: Callable[[Workspace, str], Target]
    #: What to store as the step's input, if earlier steps already hold most of the arguments.
    record_as: Any = None
    #: Refs to try in turn, each as a step of its own, if the upstream fails.
    fallbacks: Sequence[str] = ()
    #: Its text is for the executor, and is not shown to watchers as an answer.
    is_quiet: bool = False
    #: The idempotency key to send upstream. By default, the step's id.
    idempotency_key: str = field(default="", kw_only=True)
    #: For a result that belongs in a table, and not in the ledger.
    store_result: Callable[[Any], ResultToStore] | None = field(default=None, kw_only=True)
    #: These are set by `ports.call`. Each adjustment comes from an earlier attempt's `Failure`.
    is_fallback: bool = field(default=False, kw_only=True)
    later_fallbacks: Sequence[str] = field(default=(), kw_only=True)
    adjustments: frozenset[str] = field(default=frozenset(), kw_only=True)
    #: Called with the request's fields that were left out, before any of the answer is sent.
    on_ignored: Callable[[Iterable[str]], None] = field(default=lambda names: None, kw_only=True)
    receipt: Receipt | None = field(default=None, kw_only=True)
    listener: Listener | None = None
    #: For a direct call that may be a write. Set if its client hangs up, so that a repeat is recognised.
    hung_up: asyncio.Event | None = None
    #: A chat request's arguments, split up. `ports.call` does that unless the entry point has.
    parts: Parts | None = field(default=None, kw_only=True)
    #: For a direct call on /v1: finds its place in a conversation. `call_directly` then sets `previous`.
    find_turn: Callable[[], Coroutine[Any, Any, Turn]] | None = field(default=None, kw_only=True)
    previous: Previous | None = field(default=None, kw_only=True)
    #: For a direct call with no idempotency key: finds an open call that it repeats, before the usual search.
    find_open: Callable[[], Awaitable[Run | None]] | None = field(default=None, kw_only=True)
    #: For a direct call that its client runs. To "send" it is to record that the client may have it.
    handover: Handover | None = field(default=None, kw_only=True)

    @property
    def is_quick(self) -> bool:
        """Whether its arguments are small enough to be checked on the event loop."""
        return is_small(self.arguments) if self.parts is None else self.parts.is_quick

    @property
    def client_connected(self) -> bool:
        return self.hung_up is None or not self.hung_up.is_set()

    @property
    def response_started(self) -> bool:
        """Whether the caller has part of an answer or has gone, so that no retry or fallback can help."""
        return self.listener is not None and (self.listener.has_begun or self.listener.is_gone.is_set())
