"""Warnings about definitions that are valid but will not work as they stand."""

from collections import defaultdict
from collections.abc import Iterator

from apps.approvals.requirements import Requirement
from apps.approvals.services import everyone
from apps.core.data.text import suggest
from apps.core.scope import in_workspace
from apps.egress.policy import EgressPolicy
from apps.egress.urls import destination_of
from apps.egress.verdicts import EgressDenied
from apps.knowledge.ingestion.fetch import REF as FETCH
from apps.knowledge.models import MEMORY_REFS, KnowledgeBase
from apps.ledger.models import Effect
from apps.llm import offers
from apps.llm.models import Model, Offerable, Provider
from apps.notifications.models import Endpoint
from apps.observe.retention.periods import is_content_free
from apps.policy import arguments
from apps.policy.budgets import keys_named
from apps.policy.conditions import bare_tool_names, reads_the_past
from apps.policy.models import Budget, Limit, Rule, Safety, Targeted, is_targeted, matches
from apps.policy.safety import SAFETY
from apps.secrets.models import Secret
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.models import Group, Membership, Scoped
from apps.tenancy.tenants import workspaces_of
from apps.tools.mcp.pins import drift_of
from apps.tools.models import McpServer, Plugin, Skill, Tool
from apps.tools.signatures import signature_of
from apps.workflows.definitions import warnings_in
from apps.workflows.graphs import every_node
from apps.workflows.models import Workflow


def warnings_for(row: Scoped, policy: EgressPolicy) -> Iterator[str]:
    is_tenants = workspace_in_scope().is_management if isinstance(row, Offerable | Targeted) else False
    if isinstance(row, Offerable) and is_tenants:
        yield from offers.warnings_about(row)
    if isinstance(row, Targeted) and is_tenants:
        yield from _about_every_workspace(row)
    elif isinstance(row, Model):
        yield from dict.fromkeys(warning for one in row.deployed for warning in _about_model(one))
    elif isinstance(row, Provider):
        for url, secrets in row.destinations():
            yield from _about_destination(url, secrets, policy)
    elif isinstance(row, Tool) and row.http:
        yield from _about_destination(
            row.http["url"], list(Secret.objects.filter(name__in=row.sent_secret_names)), policy
        )
    elif isinstance(row, McpServer):
        yield from _about_server(row, policy)
    elif isinstance(row, Plugin):
        unread = row.mcpservers.filter(pinned_at=None)
        yield from (f"Its MCP server {server} has no pinned tools yet. Sync it." for server in unread)
    elif isinstance(row, Endpoint):
        yield from _about_destination(row.url, list(Secret.objects.filter(name__in=row.secret_names)), policy)
    elif isinstance(row, Safety):
        if classifier := SAFETY.describe()["classifier"]:
            secrets = list(Secret.objects.filter(name=classifier["secret_id"]))
            yield from _about_destination(classifier["url"], secrets, policy)
    elif isinstance(row, Targeted):
        yield from dict(_unmatched_patterns(row)).values()
        yield from _about_key(row.api_key if isinstance(row, Limit) else None)
    elif isinstance(row, Workflow):
        yield from _about_attempts(row)
    elif isinstance(row, Budget):
        yield from _about_budget(row)
    yield from _about_guards(row)
    for name in bare_tool_names(row.when) if isinstance(row, Rule) else ():
        yield f"tool is a ref, such as tool:http:{name}, so it never equals {name!r}."
    if isinstance(row, Rule) and row.action == Rule.Action.REQUIRE_APPROVAL and not is_tenants:
        yield from _about_approvers(row)


def _about_every_workspace(row: Targeted | Budget) -> Iterator[str]:
    """For a tenant's rule, limit or budget: the patterns that match nowhere, and where it will not work."""
    unmatched, problems = None, defaultdict(list)
    for workspace in workspaces_of(row.workspace.tenant_id):
        with in_workspace(workspace.id):
            here = dict(_unmatched_patterns(row))
            found = _problems_here(row) if isinstance(row, Rule) else []
            if isinstance(row, Budget) and row.binds(workspace):
                found += _about_prices(row)
        unmatched = (
            here if unmatched is None else {key: text for key, text in unmatched.items() if key in here}
        )
        for problem in filter(None, found):
            problems[problem].append(workspace.name)
    yield from (unmatched or {}).values()
    yield from (f"In {', '.join(sorted(names))}: {problem}" for problem, names in problems.items())


def _problems_here(rule: Rule) -> list[str]:
    found = [arguments.problem_with(rule)]
    if reads_the_past(rule.when) and is_content_free():
        found.append("It reads the conversation, which content_free erases, so it will deny calls.")
    return [*found, *(_about_approvers(rule) if rule.action == Rule.Action.REQUIRE_APPROVAL else ())]


def _about_guards(row: Scoped) -> Iterator[str]:
    if isinstance(row, Rule):
        yield from arguments.warnings_for(row)
    elif isinstance(row, Workflow):
        found = warnings_in({"nodes": row.nodes, "edges": row.edges})
        yield from (f"{place}: {text}" for place, text in found.items())
    elif isinstance(row, Tool):
        for rule in Rule.objects.order_by("name"):
            if problem := arguments.problem_with(rule, [signature_of(row)]):
                yield f"The rule {rule} does not fit it. {problem}"


def _about_model(model: Model) -> Iterator[str]:
    provider = model.upstream
    if provider.price is None and not model.passes_names_through:
        yield (
            f"The model {model.name} has no price and no default is known, so its cost will show as unknown."
        )
    if notice := (model.whole or model).shutdown_notice:
        yield f"The model {model.name} may no longer answer: {notice}"
    is_priced = model.price is not None and model.price.get("input", "0") != "0"
    if (
        is_priced
        and model.prompt_caching
        and provider.takes_cache_markers()
        and "cache_read" not in model.price
    ):
        yield f"The price of {model.name} has no cache_read, so cached prompts will count at its input price."


def _about_server(server: McpServer, policy: EgressPolicy) -> Iterator[str]:
    secrets = list(Secret.objects.filter(name__in=server.sent_secret_names))
    yield from list(_about_destination(server.url, secrets, policy)) or filter(None, [server.last_error])
    yield from (f"Its tool {name} cannot be used. {why}" for name, why in server.unusable.items())
    for name in server.tool_settings.keys() - server.offered.keys() if server.pinned_at else ():
        yield f"It offers no tool {name[:128]!r}.{suggest(name, list(server.offered))}"
    if drift := drift_of(server):
        yield f"{len(drift)} of its tools differ from their pins. See Admin > MCP servers."


def _about_attempts(workflow: Workflow) -> Iterator[str]:
    nodes = [node for node in every_node(workflow.nodes) if node.get("max_attempts", 1) > 1]
    writes = {tool.ref: tool for tool in Tool.present().filter(effect=Effect.WRITE)} if nodes else {}
    for node in nodes:
        if (tool := writes.get(node["tool"])) and node["max_attempts"] > (allowed := tool.max_attempts or 1):
            yield (
                f"The node {node['id']} asks for {node['max_attempts']} attempts and gets {allowed}, since "
                f"{tool.ref} is a write. Only the tool's own max_attempts can allow more."
            )


def _unmatched_patterns(row: Targeted | Budget) -> Iterator[tuple[str, str]]:
    """Each with its warning."""
    tools = row.tools if isinstance(row, Targeted) else []
    for patterns, kind in ((tools, Tool), (row.model_patterns, Model)):
        refs = [found.ref for found in kind.present()] if patterns else []
        refs += [skill.ref for skill in Skill.objects.only("name")] if patterns and kind is Tool else []
        refs += [*MEMORY_REFS, FETCH, *(base.ref for base in KnowledgeBase.present())] if kind is Tool else []
        for pattern in patterns:
            if not any(matches(ref, pattern) for ref in refs):
                warning = f"No {kind._meta.verbose_name} matches {pattern!r}."
                yield warning, warning + suggest(pattern, refs)


def _about_approvers(rule: Rule) -> Iterator[str]:
    yield from arguments.warnings_about_notifying(rule)
    if rule.notify_arguments and is_content_free():
        yield "Its notifications will show no arguments, since content_free is on."
    need = Requirement.of(rule)
    able = sum(need.names(person) for person in everyone())
    if able < need.count:
        yield f"It needs {need.count} to approve, and only {able} of the members may."
    elif able == need.count and not need.allow_self_approval:
        yield "Its approvers' own calls cannot be approved: too few others may, and self-approval is off."


def _about_key(name_or_id: str | None) -> Iterator[str]:
    if name_or_id and not keys_named(name_or_id).exists():
        yield f"No API key has the name or id {name_or_id!r}, so it covers nothing yet."


def _about_budget(budget: Budget) -> Iterator[str]:
    if budget.workspace.is_management:
        yield from _about_every_workspace(budget)
        return
    yield from _about_key(budget.api_key)
    yield from dict(_unmatched_patterns(budget)).values()
    if budget.group and not Group.find(budget.group).principals:
        yield f"The group {budget.group} has no members, so it covers nothing yet."
    if budget.member and not Membership.objects.filter(user__email=budget.member).exists():
        yield f"{budget.member} is not a member, so it covers nothing yet."
    yield from _about_prices(budget)


def _about_prices(budget: Budget) -> Iterator[str]:
    if unpriced := [
        model.name
        for model in Model.objects.select_related("provider")
        if is_targeted(model.ref, (), budget.model_patterns)
        and not model.passes_names_through
        and any(one.upstream.price is None for one in model.deployed)
    ]:
        effect = "does not count" if budget.only_alerts else "refuses"
        yield f"It {effect} calls to a model with no known price: {', '.join(sorted(unpriced))}."


def _about_destination(url: str, secrets: list[Secret], policy: EgressPolicy) -> Iterator[str]:
    destination = destination_of(url)
    if not (verdict := policy.judge_host(destination)).allows:
        yield EgressDenied(verdict, str(destination)).message
    for secret in secrets:
        if secret.binding_for(destination.host, destination.port) is None:
            yield (
                f"The secret {secret.name!r} is not bound to {destination}. "
                "An owner can add it under Admin > Secrets."
            )
