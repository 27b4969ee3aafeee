"""Warns the maker of a service account's key where they were needed as the second person."""

from collections.abc import Iterator

from apps.approvals.requirements import Requirement
from apps.approvals.services import everyone
from apps.evals.review_policy import RELEASE_POLICY
from apps.ledger.access import rights
from apps.ledger.models import Level
from apps.policy.models import Rule
from apps.tenancy.actors import Actor
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import ApiKey
from apps.tenancy.roles import Action
from apps.workflows.graphs import Type, every_node
from apps.workflows.models import Workflow
from apps.workflows.nodes import requirement_of


def warnings_for_key(key: ApiKey) -> list[str]:
    if not key.maker_id:
        return []
    people, program, found = everyone(), Actor(key.holder, key), []
    for label, need in _approvals_met_by(program):
        able = sum(need.accepts(person, {key.maker_id}) for person in people)
        if able < need.count:
            left = f"only {able} of the {need.count} approvers that it needs" if able else "no approver"
            found.append(f"You count as this key's caller, which leaves {label} with {left}.")
    policy = RELEASE_POLICY.describe()
    reviewers = {person.user_id for person in people if person.role in policy["reviewer_roles"]}
    may_publish = program.in_scope(Action.BUILD) and rights.may_edit_any(program)
    if policy["require_review"] and may_publish and not reviewers - {key.maker_id}:
        found.append("You count as this key's caller, which leaves what it publishes with no reviewer.")
    return [f"{text} Add one, or have someone else make the key." for text in found]


def _approvals_met_by(program: Actor) -> Iterator[tuple[str, Requirement]]:
    if not program.in_scope(Action.RUN):
        return
    for rule in [*inherited(Rule, program.workspace), *Rule.objects.order_by("name")]:
        if rule.action == Rule.Action.REQUIRE_APPROVAL:
            yield f"the rule {rule.full_name}", Requirement.of(rule)
    for workflow in Workflow.present().order_by("name"):
        if workflow.published and rights.may(program, workflow, Level.RUN):
            for node in every_node(workflow.published.spec["nodes"]):
                if node["type"] == Type.APPROVAL:
                    yield f"the node {node['id']} of {workflow}", requirement_of(node, node["id"])
