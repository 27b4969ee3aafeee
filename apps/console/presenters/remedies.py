"""Links to the settings that caused a refusal, for readers who may change those settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.urls import reverse

from apps.approvals.models import Approval
from apps.core.errors import Code
from apps.core.http.hosts import HostPattern
from apps.egress import services as egress
from apps.egress.policy import EgressPolicy
from apps.egress.urls import Destination
from apps.egress.verdicts import Verdict
from apps.ledger.access import rights
from apps.ledger.decisions import Gate
from apps.ledger.models import KNOWLEDGE_BASE, Level, Run, Step, StepType, Subject
from apps.ledger.waiting import WaitReason
from apps.llm.models import Model
from apps.policy import host_requests
from apps.policy.models import Budget, Limit, Rule
from apps.secrets.models import Secret
from apps.tenancy.actors import Actor
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import TENANT_PREFIX, ApiKey, Membership
from apps.tenancy.roles import Action, Role
from apps.tools.models import Skill, Tool

#: A refusal as its step records it: `code`, and what it names, such as `rule` or `host`.
Cause = Mapping[str, Any]

_EDITORS = {
    "agent": "console:agent",
    "workflow": "console:workflow",
    KNOWLEDGE_BASE: "console:knowledge_settings",
}


@dataclass(frozen=True)
class Remedy:
    label: str
    url: str


_CODES_OF_WAITS: dict[WaitReason | None, Code] = {"hold": Code.ON_HOLD, Gate.LIMIT: Code.RATE_LIMITED}


def for_run(actor: Actor, run: Run) -> list[Remedy]:
    """Returns the remedies for the run's error, or for whatever the run is waiting on."""
    if not run.error_code:
        waiting_on = run.waiting_on
        if waiting_on and waiting_on["kind"] == "approval":
            return for_cause(actor, {"code": Code.APPROVAL_REQUIRED, "approval_id": waiting_on["id"]})
        code = _CODES_OF_WAITS.get(run.wait_reason)
        return for_cause(actor, {**(waiting_on or {}), "code": code})
    if (step := run.steps.filter(error_code=run.error_code).order_by("id").last()) is not None:
        return for_step(actor, step)
    if run.error_code == Code.OUTPUT_TRUNCATED:
        # The call itself succeeded, and the run could not use its answer.
        step = run.steps.filter(type=StepType.MODEL).order_by("id").last()
        return list(_target_remedies(actor, {"code": run.error_code}, step.target if step else ""))
    return [*_run_remedies(actor, run, run.error_code, ""), *for_cause(actor, {"code": run.error_code})]


def for_step(actor: Actor, step: Step) -> list[Remedy]:
    if step.child is not None:
        return for_run(actor, step.child) if step.child.error_code else []
    cause: Cause = {"code": step.error_code, **(step.source or step).decisions.get("refusal", {})}
    run_remedies = _run_remedies(actor, step.run, step.error_code, step.target, cause.get("gate", ""))
    return [*run_remedies, *for_cause(actor, cause), *_target_remedies(actor, cause, step.target)]


def for_cause(actor: Actor, cause: Cause) -> list[Remedy]:
    return list(_policy_remedies(actor, cause)) if actor.can(Action.GOVERN) else []


def for_rule(actor: Actor, name: str) -> list[Remedy]:
    return for_cause(actor, {"code": Code.POLICY_DENIED, "rule": name})


def _policy_remedies(actor: Actor, cause: Cause) -> Iterator[Remedy]:
    match cause["code"]:
        case Code.POLICY_DENIED if cause.get("inherited") or cause.get("rule", "").startswith(TENANT_PREFIX):
            yield _tenants_policy()
        case Code.POLICY_DENIED:
            yield from _change(Rule.lookup(cause.get("rule", "")))
        case Code.APPROVAL_REQUIRED | Code.APPROVAL_REJECTED | Code.APPROVAL_EXPIRED:
            approval = Approval.objects.filter(id=cause.get("approval_id", "")).first()
            for need in approval.requirements if approval and not approval.is_of_a_node else ():
                yield from _change(Rule.lookup(need["rule"]))
        case Code.BUDGET_EXCEEDED | Code.RATE_LIMITED if "budget" in cause:
            yield from _change(None if cause.get("inherited") else Budget.lookup(cause["budget"]))
        case Code.RATE_LIMITED if name := cause.get("limit"):
            yield from _change(Limit.lookup(name))
            if name in map(str, inherited(Limit, actor.workspace)):
                yield _tenants_policy()
        case Code.ON_HOLD:
            yield Remedy("Open the holds", reverse("admin:policy_hold_changelist"))
        case Code.CONTENT_BLOCKED:
            yield Remedy("Change content safety", reverse("admin:policy_safety_changelist"))
        case Code.SECRET_NOT_FOR_HOST:
            yield from _secret_remedies(cause)
        case Code.EGRESS_DENIED:
            yield from _host_remedies(actor, cause)


def _secret_remedies(cause: Cause) -> Iterator[Remedy]:
    if "secret_id" not in cause:
        yield Remedy("Open the secrets", reverse("admin:secrets_secret_changelist"))
    elif (secret := Secret.lookup(cause["secret_id"])) is not None:
        url = f"{_admin_url(secret)}?{urlencode({'hosts': cause['host']})}"
        yield Remedy(f"Bind the secret {secret} to {cause['host']}", url)


def _host_remedies(actor: Actor, cause: Cause) -> Iterator[Remedy]:
    lists = reverse("admin:egress_workspacelists_changelist")
    if (entry := host_requests.entry_against(cause)) is not None:
        host, is_private = entry
        yield Remedy(
            f"Allow {host}", f"{lists}?{urlencode({'allow_private' if is_private else 'allow': host})}"
        )
    elif cause.get("verdict") == Verdict.BLOCKED:
        destination = Destination("https", HostPattern.parse(cause["host"]).host, cause.get("port", 443))
        tenants = EgressPolicy.of(egress.tenant_lists(actor.workspace))
        is_tenants = tenants.judge_host(destination) is Verdict.BLOCKED
        yield _tenants_policy() if is_tenants else Remedy("Change the blocked hosts", lists)
    elif cause.get("verdict") == Verdict.NOT_LISTED_BY_TENANT:
        yield _tenants_policy()


def _tenants_policy() -> Remedy:
    return Remedy("See the tenant's policy", reverse("admin:policy_tenantpolicy_changelist"))


def _target_remedies(actor: Actor, cause: Cause, ref: str) -> Iterator[Remedy]:
    if not actor.can(Action.GOVERN):
        return
    code = cause["code"]
    is_misaddressed = cause.get("verdict") in (Verdict.UNRESOLVED, Verdict.MALFORMED, Verdict.USERINFO)
    if ref.startswith("model:"):
        model = Model.lookup(ref.removeprefix("model:"))
        if model and code == Code.PRICE_REQUIRED:
            yield Remedy(f"Set the price of {model}", _admin_url(model))
        elif model and code == Code.OUTPUT_TRUNCATED:
            yield Remedy(f"Change the limits of {model}", _admin_url(model))
        elif model and model.deployments and (is_misaddressed or code == Code.PROVIDER_ERROR):
            yield Remedy(f"Check the deployments of {model}", _admin_url(model))
        elif model and (is_misaddressed or code == Code.PROVIDER_ERROR):
            yield Remedy(f"Check the provider {model.provider}", _admin_url(model.provider))
    elif code == Code.TOOL_DEFINITION_CHANGED:
        if (tool := Tool.lookup(ref)) and tool.drift:
            yield Remedy(f"Review the changes of {tool.server}", _admin_url(tool.server))
    elif code == Code.FORBIDDEN and cause.get("gate") == Gate.ALLOWLIST:
        part = Tool.lookup(ref) or Skill.lookup(ref.rpartition(":")[2])
        yield from _change(part.plugin if part and not part.is_enabled else None)
    elif is_misaddressed and (tool := Tool.lookup(ref)):
        yield from _change(tool.plugin or tool.server or tool)


def _run_remedies(actor: Actor, run: Run, code: str, ref: str, gate: str = Gate.IDENTITY) -> Iterator[Remedy]:
    """Yields remedies in the run's own setup: its subject, its API key and its principal's rights."""
    if code == Code.NOT_IN_ALLOWLIST and ref and run.allows(ref):
        key = ApiKey.objects.filter(id=run.api_key_id).first()
        if key and actor.can(Action.GOVERN):
            yield Remedy(f"Open the key {key}", _admin_url(key))
        elif key and key.holder_id == actor.membership.id:
            yield Remedy("Open your API keys", reverse("console:api_keys"))
    elif code in (Code.NOT_IN_ALLOWLIST, Code.MAX_ITERATIONS):
        yield from _edit(actor, run.subject, "Change the {kind} {name}")
    elif code == Code.TOOL_DEFINITION_CHANGED:
        if not ((tool := Tool.lookup(ref)) and tool.drift):
            yield from _edit(actor, run.subject, "Publish {name} again")
    elif code == Code.FORBIDDEN and gate == Gate.IDENTITY and actor.can(Action.MANAGE_MEMBERS):
        member = Membership.of_people().filter(user_id=run.principal_id).first()
        if run.subject is not None or (member and member.role in rights.CALL_BY_GRANT):
            yield Remedy("Change the grants", reverse("admin:ledger_membergrant_changelist"))
        if member and (member.role != Role.OWNER or actor.role == Role.OWNER):
            yield Remedy(f"Change the role of {member}", _admin_url(member))


def _edit(actor: Actor, subject: Subject | None, label: str) -> Iterator[Remedy]:
    if (
        subject
        and not subject.deleted_at
        and subject.kind in _EDITORS
        and rights.may(actor, subject, Level.EDIT)
    ):
        url = reverse(_EDITORS[subject.kind], args=[subject.name])
        yield Remedy(label.format(kind=subject.kind.replace("_", " "), name=subject.name), url)


def _change(row: Any) -> Iterator[Remedy]:
    """Yields a link to the row's admin page, or nothing if the row has since been deleted."""
    if row is not None:
        yield Remedy(f"Change the {row._meta.verbose_name} {row}", _admin_url(row))


def _admin_url(row: Any) -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.id])
