"""Keeps the whole policy after each change to it, and says how two revisions differ."""

from dataclasses import asdict, dataclass
from typing import Any

from apps.audit import services as audit
from apps.audit.services import SYSTEM, Author
from apps.core.data.canonical import differ
from apps.core.errors import not_found
from apps.egress.services import TENANT_EGRESS, egress_setting, tenant_lists
from apps.policy import joined_safety
from apps.policy.budget_definitions import BUDGETS
from apps.policy.definitions import LIMITS, RULES
from apps.policy.models import Budget, Limit, Revision, Rule
from apps.policy.safety import SAFETY
from apps.tenancy.definitions import Change, Section
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Workspace

SECTIONS: list[Section[Any]] = [RULES, LIMITS, BUDGETS]
#: The parts of a revision that belong to the tenant. They are recorded, but a workspace cannot restore them.
INHERITED = ("tenant_egress", "tenant_rules", "tenant_limits", "tenant_budgets", "tenant_safety")


@dataclass(frozen=True)
class Difference:
    section: str
    name: str
    action: str
    #: The fields that differ.
    old: dict[str, Any]
    new: dict[str, Any]


def document_of(workspace: Workspace) -> dict[str, Any]:
    return {
        "egress": egress_setting(workspace).describe(),
        **{
            section.key: [section.describe(row) for row in sorted(section.model.present(), key=str)]
            for section in SECTIONS
        },
        "safety": SAFETY.describe(),
        **({} if workspace.is_management else inherited_by(workspace)),
    }


def inherited_by(workspace: Workspace) -> dict[str, Any]:
    """The parts of the document that `INHERITED` names."""
    return {
        "tenant_egress": dict(TENANT_EGRESS.serializer(tenant_lists(workspace)).data),
        **{
            f"tenant_{section.key}": [section.describe(row) for row in inherited(section.model, workspace)]
            for section in SECTIONS
        },
        "tenant_safety": joined_safety.of_tenant(workspace),
    }


def record(author: Author, workspace: Workspace) -> None:
    document = document_of(workspace)
    if (latest := Revision.objects.order_by("-number").first()) is None:
        latest = _first(workspace)
        # A new workspace inherits its tenant's settings, so they belong in revision 1.
        if all(change.section in INHERITED for change in differences(latest.document, document)):
            latest.document = document
        latest.save(force_insert=True)
    if changes := differences(latest.document, document):
        _audit_inherited(author, workspace, changes)
        Revision.objects.create(number=latest.number + 1, document=document, author=author.email)
        Workspace.objects.filter(id=workspace.id).update(policy_revision=latest.number + 1)


def _audit_inherited(author: Author, workspace: Workspace, changes: list[Difference]) -> None:
    """Tells a workspace's auditors of what its tenant has changed."""
    for section in INHERITED:
        if found := [asdict(change) for change in changes if change.section == section]:
            audit.record(author, f"{section}.updated", workspace.tenant, {"changes": found})


def renew(author: Author, workspace: Workspace) -> None:
    """Makes a revision although nothing has changed."""
    workspace.lock()
    if (latest := Revision.objects.order_by("-number").first()) is not None:
        Revision.objects.create(
            number=latest.number + 1, document=document_of(workspace), author=author.email
        )
        Workspace.objects.filter(id=workspace.id).update(policy_revision=latest.number + 1)
        workspace.raise_revision()


def find(workspace: Workspace, number_or_id: str) -> Revision:
    is_number = number_or_id.isascii() and number_or_id.isdigit() and len(number_or_id) < 10
    found = Revision.objects.filter(**{"number" if is_number else "id": number_or_id}).first()
    if found is None and number_or_id != "1":
        raise not_found("revision", number_or_id)
    return found or _first(workspace)


def _first(workspace: Workspace) -> Revision:
    """The empty policy that a workspace starts with."""
    document = {
        "egress": egress_setting(workspace).defaults(),
        **{section.key: [] for section in SECTIONS},
        "safety": SAFETY.defaults(),
    }
    if not workspace.is_management:
        document |= {name: [] for name in INHERITED} | {
            "tenant_egress": TENANT_EGRESS.defaults(),
            "tenant_safety": {},
        }
    return Revision(number=1, document=document, author=SYSTEM.email, created_at=workspace.created_at)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[Difference]:
    found, old, new = [], _with_defaults(old), _with_defaults(new)
    for section in new:
        before, after = _by_name(old.get(section, [])), _by_name(new[section])
        for name in sorted({*before, *after}):
            was, now = before.get(name, {}), after.get(name, {})
            fields = [field for field in {**was, **now} if differ(was.get(field), now.get(field))]
            action = Change.UPDATED if was and now else Change.CREATED if now else Change.DELETED
            sides = ({field: side[field] for field in fields if field in side} for side in (was, now))
            found += [Difference(section, name, action.value, *sides)] if fields else []
    return found


def differences_if_restored(workspace: Workspace, revision: Revision) -> list[Difference]:
    """How restoring a revision would change the policy that is in force now."""
    found = differences(document_of(workspace), revision.document)
    return [one for one in found if one.section not in INHERITED]


def _with_defaults(document: dict[str, Any]) -> dict[str, Any]:
    """A revision lacks the fields that have been added since, and that is no difference."""
    new_in_rules = {"mode": Rule.Mode.ENFORCE.value, "notify_arguments": []}
    rules = {
        name: [{**new_in_rules, **rule} for rule in document.get(name, ())]
        for name in ("rules", "tenant_rules")
    }
    limits = {
        name: [{**dict.fromkeys([*Limit.SIZES, "api_key"]), **limit} for limit in section]
        for name, section in document.items()
        if name.endswith("limits")
    }
    new_in_budgets = {"mode": Budget.Mode.ENFORCE.value, "models": []}
    budgets = [{**new_in_budgets, **budget} for budget in document.get("budgets", ())]
    return {
        **document,
        **limits,
        "tenant_egress": {"workspaces_may_add": True, **document.get("tenant_egress", {})},
        **rules,
        "budgets": budgets,
        "safety": {**SAFETY.defaults(), **document["safety"]},
    }


def _by_name(section: Any) -> dict[str, dict[str, Any]]:
    return {"": section} if isinstance(section, dict) else {item["name"]: item for item in section}
