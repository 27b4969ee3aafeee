"""The gates before admission, in order. Each passes or raises, and a gate that crashes refuses."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from apps.approvals.requests import ApprovalRequest
from apps.approvals.requirements import Requirement
from apps.core.data.documents import is_small
from apps.core.errors import Code, SoitError
from apps.core.loop import from_snapshots, in_database
from apps.egress import guard
from apps.egress.verdicts import EgressDenied
from apps.ledger.access import rights
from apps.ledger.actions.questions import Answered
from apps.ledger.journal.call_recorder import Admission
from apps.ledger.models import Origin, Run
from apps.policy import budgets, holds, rules, safety
from apps.policy.classifier import Classifier
from apps.policy.deferrals import Deferral
from apps.policy.models import Limit, Rule
from apps.policy.screening import Screen, Screened
from apps.policy.snapshot import Policy, present_policy
from apps.ports import allowance, destinations
from apps.ports.refusals import Refusal, gate
from apps.ports.targets import Call, Target, Token, TokenContext
from apps.secrets import vault
from apps.secrets.models import Secret
from apps.secrets.resolver import NOTHING, ResolvedSecrets, resolve_secrets, secrets_snapshot
from apps.tenancy.actors import Actor
from apps.tenancy.identity import read_present_actor, require_actor_behind
from apps.tenancy.models import Workspace

CLASSIFIER_PAUSE_SECONDS = 10


@dataclass(frozen=True)
class Clearance:
    """What the gates decided about a call that passed them, and all that is needed to send it."""

    target: Target
    #: As they are to be sent.
    arguments: Any
    findings: Sequence[dict[str, Any]]
    inspector: safety.Inspector
    #: None for a call that makes no request.
    route: guard.Route | None
    secrets: ResolvedSecrets
    #: None if no rule wants an approval.
    ask: ApprovalRequest | None
    limits: Sequence[Limit]
    budgets: Sequence[budgets.Coverage]
    admission: Admission
    #: The workspace as it was read for these gates.
    workspace: Workspace
    token_context: TokenContext
    #: The part of the worst case that the call could do without, sized by what the budgets had left.
    surplus: Decimal = Decimal(0)
    token: Token | None = None
    answered: Answered | None = None

    @property
    def revision(self) -> int:
        return self.workspace.policy_revision


@dataclass(frozen=True)
class _LocalResults:
    actor: Actor
    grant_ids: Sequence[str]
    target: Target
    policy: Policy
    inspector: safety.Inspector
    screened: Screened
    ask: ApprovalRequest | None
    secrets: Mapping[str, Secret]
    argument_hosts: destinations.ArgumentHosts


async def check_all(run: Run, call: Call, actor: Actor | None, *, untrusted: bool) -> Clearance:
    """Runs the gates, and raises `Refusal` at the first that refuses.

    Pass `actor` only if it was read for this very request.
    """
    with gate("identity", None):
        actor = actor or await _actor_behind(run)
    hop = from_snapshots if is_small(call.arguments) else in_database
    local = await hop(_local_gates, run, call, actor, untrusted)
    actor, target, policy, screened = local.actor, local.target, local.policy, local.screened
    revision, arguments = actor.workspace.policy_revision, screened.value
    with gate("egress", revision):
        route = await destinations.clear(target.url_for(arguments), local.argument_hosts, policy.egress)
    with gate("secrets", revision), _waiting_for_vault():
        to = route and route.destination
        secrets = await resolve_secrets(local.secrets, target.secret_ids, to.host, to.port) if to else NOTHING
    with gate("safety", revision):
        # Last, so that the classifier is shown nothing that could not have left anyway.
        if run.origin != Origin.RECORDED:
            screened = await local.inspector.by_classifier(safety.OUTBOUND, screened)
        _refuse_if_blocked(screened, call.ref, revision)
    limits = [limit for limit in policy.limits if limit.covers(call.ref)]
    with gate("budget", revision):
        covering = [coverage for coverage in policy.budgets if coverage.covers(run)]
        target, worst_case, surplus = await allowance.bound(target, arguments, run, covering)
        for coverage in covering:
            budgets.require_price(coverage, call.ref, worst_case)
    with gate("admit", revision):
        await target.prepare()
        await secrets.scrubber.prepare()
    decisions = {
        "permission": {
            "role": actor.role,
            "groups": policy.groups_of(actor.email),
            "api_key": actor.key_name,
            "api_key_id": actor.api_key_id or None,
            **({"grant_ids": local.grant_ids} if local.grant_ids else {}),
        },
        "policy": {
            "revision": revision,
            "run_untrusted": untrusted,
            "wants_approval": [need.rule for need in local.ask.requirements] if local.ask else [],
            "worst_case": worst_case.as_json()["amount"],
            "limits": [limit.name for limit in limits],
            "budgets": [coverage.budget.name for coverage in covering],
        },
        **(
            {"egress": destinations.decision(route, local.argument_hosts, revision)} if route else _IN_PROCESS
        ),
        "secrets": secrets.records,
        **({"untrusted": True} if target.is_untrusted else {}),
    }
    return Clearance(
        target,
        arguments,
        screened.findings,
        local.inspector,
        route,
        secrets,
        local.ask,
        limits,
        covering,
        Admission(target.effect, decisions, worst_case),
        actor.workspace,
        TokenContext(actor.membership, policy.egress, local.secrets),
        surplus=surplus,
    )


async def attach_credentials(clearance: Clearance, ref: str, answered: Answered | None) -> Clearance:
    """Screens a person's input and fetches the token, for a call that is really about to be sent."""
    revision, inspector, findings = clearance.revision, clearance.inspector, clearance.findings
    if answered is not None:
        with gate("safety", revision):
            screened = await asyncio.to_thread(inspector.by_patterns, safety.OUTBOUND, answered.answers)
            screened = await inspector.by_classifier(safety.OUTBOUND, screened)
            _refuse_if_blocked(screened, ref, revision)
        answered = replace(answered, answers=screened.value)
        clearance = replace(clearance, answered=answered, findings=[*findings, *screened.findings])
    with gate("secrets", revision), _waiting_for_vault():
        try:
            if (token := await clearance.target.token_from(clearance.token_context)) is None:
                return clearance
        except EgressDenied as error:
            raise Refusal("egress", error, revision) from None
        scrubber = clearance.secrets.scrubber.also(token.hidden)
        await scrubber.prepare()
    records = [*clearance.secrets.records, *token.secret_records]
    decisions = {**clearance.admission.decisions, "secrets": records, "oauth": token.facts}
    return replace(
        clearance,
        token=token,
        secrets=replace(clearance.secrets, records=records, scrubber=scrubber),
        admission=replace(clearance.admission, decisions=decisions),
    )


_IN_PROCESS: dict[str, Any] = {"in_process": True}


@contextmanager
def _waiting_for_vault() -> Iterator[None]:
    try:
        yield
    except vault.VaultDown as outage:
        raise Deferral(outage.code, outage.message, {}, vault.PAUSE_SECONDS) from None


async def _actor_behind(run: Run) -> Actor:
    whose = run.principal_id, run.api_key_id
    return await read_present_actor(*whose) or await in_database(require_actor_behind, *whose)


def _local_gates(run: Run, call: Call, actor: Actor, untrusted: bool) -> _LocalResults:
    """Runs the gates that need no I/O beyond the workspace's snapshots."""
    workspace, revision = actor.workspace, actor.workspace.policy_revision
    with gate("identity", revision):
        grant_ids = rights.permit(actor, run)
    with gate("hold", revision):
        policy = present_policy(workspace)
        holds.check(policy.holds, run, call.ref)
    with gate("allowlist", revision):
        _check_allowlists(run, actor, call.ref)
        target = call.resolve(workspace, call.ref).for_protocol(call)
        target.require_usable(run)
    with gate("schema", revision):
        try:
            target.check(call.arguments)
        except SoitError as error:
            # The error names the argument and goes into the audit. The name itself may be sensitive.
            screen = Screen(safety.OUTBOUND, policy.safety[safety.OUTBOUND])
            raise SoitError.from_json(screen.apply(error.as_json()).value) from None
    with gate("secrets", revision):
        secrets = secrets_snapshot(workspace)
    with gate("safety", revision):
        classifier = policy.safety["classifier"] and Classifier(
            policy.safety["classifier"], policy.egress, secrets
        )
        inspector = safety.Inspector(call.ref, policy.safety, classifier)
        screened = inspector.by_patterns(safety.OUTBOUND, call.arguments)
        _refuse_if_blocked(screened, call.ref, revision)
    try:
        with gate("schema", revision):
            if screened.value != call.arguments:
                target.check(screened.value)
        with gate("rules", revision):
            groups = policy.groups_of(actor.email)
            facts = rules.Facts(
                run, call.ref, target.effect, screened.value, actor.role, groups, actor.key_name, untrusted
            )
            ask = _ask(rules.judge(policy.rules, facts), target, screened.value, revision)
        with gate("egress", revision):
            hosts = destinations.hosts_among(target, screened.value)
    except Refusal as refusal:
        refusal.findings = screened.findings
        raise
    return _LocalResults(actor, grant_ids, target, policy, inspector, screened, ask, secrets, hosts)


def _check_allowlists(run: Run, actor: Actor, ref: str) -> None:
    if not run.allows(ref):
        raise SoitError(
            Code.NOT_IN_ALLOWLIST,
            f"{ref} is not on the allowlist of {run.name}, {run.version}. A builder can add it and publish.",
        )
    if not actor.key_allows(ref):
        raise SoitError(Code.NOT_IN_ALLOWLIST, f"{ref} is not among this API key's allowed models and tools.")


def _refuse_if_blocked(screened: Screened, ref: str, revision: int) -> None:
    if screened.blocked:
        error = safety.blocked(screened, f"The request to {ref} was not sent")
        if screened.blocked == [safety.UNAVAILABLE]:
            error = Deferral(Code.SERVICE_UNAVAILABLE, error.message, {}, CLASSIFIER_PAUSE_SECONDS)
        raise Refusal("safety", error, revision, screened.findings)


def _ask(asking: Sequence[Rule], target: Target, arguments: Any, revision: int) -> ApprovalRequest | None:
    requirements = [Requirement.of(rule) for rule in asking]
    return (
        ApprovalRequest(requirements, arguments, target.preview(arguments), target.definition, revision)
        if asking
        else None
    )
