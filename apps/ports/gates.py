"""Every gate, in order. Each passes or raises, and a gate that crashes refuses.

For each attempt, `calls.py` runs stages 1 to 3, and `admission.py` runs stages 4 to 6.

1. `decided_approval`: approval, if the call has already asked for one.
2. `check_all`: identity, hold, allowlist, schema, safety (patterns) and rules, which need no I/O and are in
   `_local_gates`. Then egress, secrets, safety (classifier), budget (the call has a price), and the
   target's set-up, which is named admit.
3. `attach_credentials`: safety (a person's input) and secrets (an OAuth token). A call that must first be
   approved skips this. A call that is not to be sent, as in a sandbox, has ended before it.
4. `require_approval`: approval.
5. `within_minute_limits`: limit (calls and tokens a minute, and calls at once).
6. `checks_in_commit`: budget, and then limit (calls and tokens a day), inside the admission's transaction.

The gates' names are `ledger.decisions.Gate`. See docs/guides/extend/gate.md to add one.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from apps.approvals import requests
from apps.approvals.models import Approval
from apps.approvals.requests import ApprovalRequest
from apps.approvals.requirements import Requirement
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.core.loop import compute, in_database, in_turn
from apps.egress.verdicts import EgressDenied
from apps.ledger import digest_keys
from apps.ledger.access import rights
from apps.ledger.actions.questions import Answered
from apps.ledger.commit.checks import Check
from apps.ledger.decisions import Decisions, Gate, PermissionDecision
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.verdicts import Admission
from apps.ledger.models import CLIENT_TOOL_PREFIX, Origin, Run, Step, metered_as_handed_over
from apps.policy import budgets, holds, limits, rules, safety
from apps.policy.callers import Caller
from apps.policy.classifier import Classifier
from apps.policy.deferrals import Deferral
from apps.policy.meters import CounterGone
from apps.policy.models import Rule
from apps.policy.past import Past, past_of
from apps.policy.screening import Screened
from apps.policy.snapshot import Policy, present_policy
from apps.ports import allowance, destinations
from apps.ports.clearance import Clearance, HistoryCheck, Outdated
from apps.ports.refusals import Refusal, gate
from apps.ports.targets import Call, Target, TokenContext
from apps.secrets import vault
from apps.secrets.models import Secret
from apps.secrets.resolver import NOTHING, resolve_secrets, secrets_snapshot
from apps.tenancy.actors import Actor
from apps.tenancy.identity import read_present_actor, require_actor_behind
from apps.tenancy.models import Workspace

CLASSIFIER_PAUSE_SECONDS = 10

_REVISION = CompiledQuery(lambda one: Workspace.objects.filter(id=one).values_list("revision"), 1)


@dataclass(frozen=True)
class _LocalResults:
    actor: Actor
    grant_ids: Sequence[str]
    target: Target
    policy: Policy
    inspector: safety.Inspector
    screened: Screened
    ask: ApprovalRequest | None
    facts: rules.Facts
    verdict: rules.Verdict
    secrets: Mapping[str, Secret]
    argument_hosts: destinations.ArgumentHosts
    left_out: list[str]


async def decided_approval(recorder: CallRecorder) -> Approval | None:
    """Returns the call's approval, if it ever asked for one. Raises if it must still wait, or was refused."""
    return await in_database(_decided_approval, recorder) if "approval" in recorder.step.decisions else None


def _decided_approval(recorder: CallRecorder) -> Approval:
    approval, run = requests.latest_for(recorder.step), recorder.run
    if (error := requests.refusal_by(approval)) is not None:
        raise Refusal(Gate.APPROVAL, error, approval.revision)
    lacks_its_caller = run.is_direct and not (run.origin or recorder.journal.has_caller or approval.used_at)
    if approval.state == Approval.State.PENDING or lacks_its_caller:
        raise requests.wait_for(approval)
    return approval


async def check_all(run: Run, call: Call, actor: Actor | None, *, untrusted: bool, past: Past) -> Clearance:
    """Runs the gates, and raises `Refusal` at the first that refuses.

    Pass `actor` only if it was read for this very request.
    """
    with gate(Gate.IDENTITY, None):
        actor = actor or await _actor_behind(run)
    local = await (compute if call.is_quick else in_turn)(_local_gates, run, call, actor, untrusted, past)
    actor, target, policy, screened = local.actor, local.target, local.policy, local.screened
    revision, arguments = actor.workspace.policy_revision, screened.value
    with gate(Gate.EGRESS, revision):
        can_go_elsewhere = bool(call.later_fallbacks or target.deployment)
        route = await destinations.clear(
            target.url_for(arguments), local.argument_hosts, policy.egress, may_be_down=can_go_elsewhere
        )
    with gate(Gate.SECRETS, revision), _waiting_for_vault():
        to = route and route.destination
        secrets = await resolve_secrets(local.secrets, target.secret_ids, to.host, to.port) if to else NOTHING
    with gate(Gate.SAFETY, revision):
        # Last, so that the classifier is shown nothing that could not have left anyway.
        if run.origin != Origin.RECORDED:
            screened = await local.inspector.by_classifier(safety.OUTBOUND, screened)
        _refuse_if_blocked(screened, call.ref, revision)
    metered_as = metered_as_handed_over(call.ref) if call.handover else call.ref
    covering_limits = [
        limit for limit in policy.limits if limit.covers(metered_as) and limit.covers_key(run.key_line)
    ]
    with gate(Gate.BUDGET, revision):
        if run.end_user:
            await digest_keys.load()
        # A call that its client runs costs nothing, so even a budget that is spent lets it pass.
        every = [] if call.handover else [*policy.budgets, *budgets.Coverage.set_by_the_caller_of(run)]
        covering = [claim for coverage in every if (claim := coverage.claim_on(run, call.ref))]
        target, worst_case, surplus = await allowance.bound(
            target, arguments, covering, is_quick=call.is_quick
        )
        for claim in covering:
            budgets.require_price(claim.budget, call.ref, worst_case)
    with gate(Gate.ADMIT, revision):
        await target.prepare()
        await secrets.scrubber.prepare()
    permission: PermissionDecision = {
        "role": actor.role,
        "groups": policy.groups_of(actor.email),
        "api_key": actor.key_name,
        "api_key_id": actor.api_key_id or None,
    }
    if local.grant_ids:
        permission["grant_ids"] = list(local.grant_ids)
    decisions: Decisions = {
        "permission": permission,
        "policy": {
            "revision": revision,
            "run_untrusted": untrusted,
            "wants_approval": [need.rule for need in local.ask.requirements] if local.ask else [],
            "worst_case": worst_case.as_json()["amount"],
            "limits": [limit.name for limit in covering_limits],
            "budgets": [claim.budget.name for claim in covering],
        },
    }
    if observed := local.verdict.observed:
        decisions["policy"]["observed"] = {one.rule.full_name: str(one.action) for one in observed}
    if route:
        decisions["egress"] = destinations.decision(route, local.argument_hosts, revision)
    else:
        decisions["in_process"] = True
    decisions["secrets"] = secrets.records
    if target.deployment:
        decisions["deployment"] = target.deployment.name
    if call.handover:
        decisions["handed_over"] = True
    if local.left_out:
        decisions["left_out"] = local.left_out
        call.on_ignored(local.left_out)
    if target.is_untrusted:
        decisions["untrusted"] = True
    return Clearance(
        target,
        arguments,
        screened.findings,
        local.inspector,
        route,
        secrets,
        local.ask,
        covering_limits,
        covering,
        Admission(target.effect, decisions, worst_case),
        actor.workspace,
        TokenContext(actor.membership, policy.egress, local.secrets),
        surplus=surplus,
        has_fallback=any(
            run.allows(ref) and actor.key_allows(ref) and ref not in policy.holds
            for ref in call.later_fallbacks
        ),
        history=HistoryCheck(policy, local.facts, local.verdict)
        if policy.reads_history_for(call.ref)
        else None,
    )


async def would_ask(run: Run, call: Call, actor: Actor) -> bool:
    """Whether the call would wait for approval, as far as the gates that need no I/O can tell."""

    def asks() -> bool:
        covering = (rule for rule in present_policy(actor.workspace).rules if rule.covers(call.ref))
        if any(rule.action == Rule.Action.REQUIRE_APPROVAL and not rule.only_observes for rule in covering):
            with suppress(Refusal):
                return _local_gates(run, call, actor, run.untrusted, past_of(run)).ask is not None
        return False

    return await (compute if call.is_quick else in_turn)(asks)


async def rules_that_ask(judged: Step, call: Call, actor: Actor) -> set[str]:
    """Judges an admitted call again, by the gates that need no I/O. It records nothing. Raises `Refusal`."""
    untrusted, past = judged.decisions["policy"]["run_untrusted"], past_of(judged.run, judged)
    local = await in_turn(_local_gates, judged.run, call, actor, untrusted, past)
    return {need.rule for need in local.ask.requirements} if local.ask else set()


def _local_gates(run: Run, call: Call, actor: Actor, untrusted: bool, past: Past) -> _LocalResults:
    """Runs the gates that need no I/O beyond the workspace's snapshots, and the past if a rule reads that."""
    workspace, revision = actor.workspace, actor.workspace.policy_revision
    with gate(Gate.IDENTITY, revision):
        grant_ids = rights.permit(actor, run)
    with gate(Gate.HOLD, revision):
        policy = present_policy(workspace)
        holds.check(policy.holds, run, call.ref)
    with gate(Gate.ALLOWLIST, revision):
        _check_allowlists(run, actor, call)
        target = call.resolve(workspace, call.ref).for_run(run)
        target.require_usable(run)
    with gate(Gate.SCHEMA, revision):
        try:
            target.check(call.arguments)
        except SoitError as error:
            # The error names the argument and goes into the audit. The name itself may be sensitive.
            raise _screened(error, policy) from None
    with gate(Gate.SECRETS, revision):
        secrets = secrets_snapshot(workspace)
    with gate(Gate.SAFETY, revision):
        caller = Caller(run, actor.role, policy.groups_of(actor.email), actor.key_name)
        classifiers = [
            Classifier(settings, egress, secrets, caller) for settings, egress in policy.classifiers
        ]
        inspector = safety.Inspector(call.ref, policy.screens, classifiers)
        inspector = inspector.without_outbound_redaction() if call.handover else inspector
        screened = inspector.by_patterns(safety.OUTBOUND, call.arguments, call.parts)
        _refuse_if_blocked(screened, call.ref, revision)
    try:
        with gate(Gate.SCHEMA, revision):
            if screened.value != call.arguments:
                target.check(screened.value)
            left_out = target.left_out(screened.value)
        with gate(Gate.RULES, revision):
            facts = rules.Facts(
                caller=caller,
                ref=call.ref,
                effect=target.effect,
                arguments=screened.value,
                untrusted=untrusted,
                past=past,
            )
            verdict = rules.judge(policy.rules, facts)
            ask = _ask(verdict.asking, target, screened.value, revision)
        with gate(Gate.EGRESS, revision):
            hosts = destinations.hosts_among(target, screened.value)
    except Refusal as refusal:
        refusal.findings = screened.findings
        raise
    return _LocalResults(
        actor, grant_ids, target, policy, inspector, screened, ask, facts, verdict, secrets, hosts, left_out
    )


async def attach_credentials(clearance: Clearance, ref: str, answered: Answered | None) -> Clearance:
    """Screens a person's input and fetches the token, for a call that is really about to be sent."""
    revision, inspector, findings = clearance.revision, clearance.inspector, clearance.findings
    if answered is not None:
        with gate(Gate.SAFETY, revision):
            screened = await in_turn(inspector.by_patterns, safety.OUTBOUND, answered.answers)
            screened = await inspector.by_classifier(safety.OUTBOUND, screened)
            _refuse_if_blocked(screened, ref, revision)
        answered = replace(answered, answers=screened.value)
        clearance = replace(clearance, answered=answered, findings=[*findings, *screened.findings])
    with gate(Gate.SECRETS, revision), _waiting_for_vault():
        try:
            if (token := await clearance.target.token_from(clearance.token_context)) is None:
                return clearance
        except EgressDenied as error:
            raise Refusal(Gate.EGRESS, error, revision) from None
        scrubber = clearance.secrets.scrubber.also(token.hidden)
        await scrubber.prepare()
    records = [*clearance.secrets.records, *token.secret_records]
    decisions: Decisions = {**clearance.admission.decisions, "secrets": records, "oauth": token.facts}
    return replace(
        clearance,
        token=token,
        secrets=replace(clearance.secrets, records=records, scrubber=scrubber),
        admission=replace(clearance.admission, decisions=decisions),
    )


async def require_approval(recorder: CallRecorder, clearance: Clearance, approval: Approval | None) -> None:
    """Asks for an approval and suspends the run, if a rule wants one that `approval` does not cover."""
    run, ask = recorder.run, clearance.ask
    if ask is not None and (approval is None or not await in_database(requests.covers, approval, run, ask)):
        asked = await in_database(requests.draft, run, recorder.step, ask)
        admission, store = clearance.admission.with_approval(asked.id), partial(requests.store, asked, ask)
        raise await in_database(recorder.await_approval, admission, requests.wait_for(asked), store)


@asynccontextmanager
async def within_minute_limits(run: Run, clearance: Clearance) -> AsyncIterator[limits.Places]:
    """Counts the call against the limits that are not daily, and takes the count back if the block raises."""
    places = limits.Places(clearance.limits, run, clearance.admission.worst_case.tokens)
    try:
        async with places.taken():
            yield places
    except Deferral as deferral:
        raise Refusal(Gate.LIMIT, deferral, clearance.revision) from None


def checks_in_commit(
    run: Run, clearance: Clearance, note_left: Callable[[Decimal], None], day: date
) -> Iterator[Check]:
    """Yields the checks that run in the admission's transaction, after it has reserved the worst case."""
    workspace, worst_case = clearance.workspace, clearance.admission.worst_case

    def require_fresh(rows: list[Any]) -> None:
        """Rechecks the revision: a hold or a budget may have been added during a slow gate."""
        if rows != [(workspace.revision,)]:
            raise Outdated

    def at(name: Gate, check: Check) -> Check:
        def judge(rows: list[Any]) -> None:
            with gate(name, clearance.revision), suppress(CounterGone):
                check.judge(rows)
                return
            raise Outdated

        return replace(check, judge=judge)

    yield Check(_REVISION, (workspace.id,), require_fresh)
    for claim in clearance.budgets:
        yield at(
            Gate.BUDGET,
            budgets.check(claim, day, budgets.exact(worst_case.amount), clearance.surplus, note_left),
        )
    for limit in clearance.limits:
        if limit.is_daily:
            yield at(Gate.LIMIT, limits.check_day(limit, run, day, worst_case.tokens))


@contextmanager
def _waiting_for_vault() -> Iterator[None]:
    try:
        yield
    except vault.VaultDown as outage:
        raise Deferral(outage.code, outage.message, {}, vault.PAUSE_SECONDS) from None


async def _actor_behind(run: Run) -> Actor:
    whose = run.principal_id, run.api_key_id
    return await read_present_actor(*whose) or await in_database(require_actor_behind, *whose)


def _check_allowlists(run: Run, actor: Actor, call: Call) -> None:
    ref = call.ref
    if not run.allows(ref):
        raise SoitError(
            Code.NOT_IN_ALLOWLIST,
            f"{ref} is not on the allowlist of {run.name}, {run.version}. A builder can add it and publish.",
        )
    if not key_allows(actor, call):
        raise SoitError(Code.NOT_IN_ALLOWLIST, f"{ref} is not among this API key's allowed models and tools.")


def key_allows(actor: Actor, call: Call) -> bool:
    """A key's list of tools covers those that its client runs only if it names any of them."""
    is_exempt = call.handover is not None and not actor.key_names_any(CLIENT_TOOL_PREFIX)
    return is_exempt or actor.key_allows(call.ref)


def _screened(error: SoitError, policy: Policy) -> SoitError:
    message, details = safety.apply(
        policy.screens[safety.OUTBOUND], [error.message, error.details]
    ).value or (
        "The arguments do not fit.",
        {},
    )
    return SoitError(error.code, message, details)


def _refuse_if_blocked(screened: Screened, ref: str, revision: int) -> None:
    if screened.blocked:
        error = safety.blocked(screened, f"The request to {ref} was not sent")
        if screened.blocked == [safety.UNAVAILABLE]:
            error = Deferral(Code.SERVICE_UNAVAILABLE, error.message, {}, CLASSIFIER_PAUSE_SECONDS)
        raise Refusal(Gate.SAFETY, error, revision, screened.findings)


def _ask(asking: Sequence[Rule], target: Target, arguments: Any, revision: int) -> ApprovalRequest | None:
    requirements = [Requirement.of(rule) for rule in asking]
    return (
        ApprovalRequest(requirements, arguments, target.preview(arguments), target.definition, revision)
        if asking
        else None
    )
