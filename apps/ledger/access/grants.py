"""Gives and revokes grants."""

from typing import Any

from django.contrib.auth.models import Group as AuthGroup
from django.db import transaction
from django.db.models import QuerySet
from guardian.shortcuts import assign_perm
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Definition, validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.ledger.access import rights, targets
from apps.ledger.access.references import SubjectName, subject_among
from apps.ledger.models import (
    ALL_KINDS,
    CallGrant,
    Grant,
    GroupGrant,
    Level,
    MemberGrant,
    Subject,
    holder_of,
    level_of,
)
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NameOf
from apps.tenancy.groups import MemberEmail
from apps.tenancy.members import find_member
from apps.tenancy.models import Group, Membership, ServiceAccount
from apps.tenancy.roles import Action, Role

HOLDERS = ("member", "group", "service_account")
#: What a grant can be on.
GRANTED = (*ALL_KINDS, *targets.KINDS)


class GrantSerializer(Definition):
    id = serializers.CharField(read_only=True)
    agent = SubjectName("agent", default=None, allow_null=True)
    workflow = SubjectName("workflow", default=None, allow_null=True)
    knowledge_base = SubjectName("knowledge_base", default=None, allow_null=True)
    model = targets.TargetName(help_text="To call directly: a name, or a pattern with `*`.")
    tool = targets.TargetName(help_text="Likewise: a name, a ref, or a pattern of refs.")
    permission = serializers.ChoiceField(Level.values, help_text="Each includes the ones before it.")
    member = MemberEmail(must_belong=True, default=None, allow_null=True)
    group = NameOf(Group, default=None, allow_null=True)
    service_account = NameOf(ServiceAccount, default=None, allow_null=True)
    created_at = serializers.DateTimeField(read_only=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if subject_among(attrs, GRANTED)[0] in targets.KINDS and attrs["permission"] != Level.RUN:
            raise serializers.ValidationError({"permission": "A model or a tool can only be given to run."})
        if sum(attrs[holder] is not None for holder in HOLDERS) != 1:
            raise serializers.ValidationError(
                {"member": "Give exactly one of member, group and service_account."}
            )
        return attrs

    def to_representation(self, instance: Grant) -> dict[str, Any]:
        created_at = self.fields["created_at"].to_representation(instance.created_at)
        return {"id": instance.id, **describe(instance), "created_at": created_at}


def describe(grant: Grant) -> dict[str, Any]:
    """Returns the grant in the form that a manifest uses."""
    if isinstance(holder := holder_of(grant), Group):
        held_by = {"group": holder.name}
    elif holder.is_service:
        held_by = {"service_account": ServiceAccount.objects.get(member__user=holder).name}
    else:
        held_by = {"member": holder.email}
    kind, name = granted_by(grant)
    return {
        **dict.fromkeys(GRANTED),
        kind: name,
        "permission": level_of(grant).value,
        **dict.fromkeys(HOLDERS),
        **held_by,
    }


def granted_by(grant: Grant) -> tuple[str, str]:
    """The kind and the name of what the grant is on."""
    if isinstance(grant, CallGrant):
        return grant.kind, grant.target
    return grant.content_object.kind, grant.content_object.name


def name_of(described: dict[str, Any]) -> str:
    holder = next(described[holder] for holder in HOLDERS if described[holder])
    kind, name = subject_among(described, GRANTED)
    what = f"the {kind} {name}" if kind in targets.KINDS else name
    return f"{described['permission']} on {what} for {holder}"


def subject_tables(actor: Actor, **narrowing: Any) -> tuple[QuerySet[Any], ...]:
    """Returns querysets of the member grants and group grants on subjects that the actor may see."""
    both = MemberGrant.objects.select_related("user"), GroupGrant.objects.select_related("group__wrapper")
    hidden = rights.hidden_from(actor)
    return tuple(
        table.filter(**narrowing)
        .exclude(content_object__in=hidden)
        .select_related("permission", "content_object")
        for table in both
    )


def tables(actor: Actor, **narrowing: Any) -> tuple[QuerySet[Any], ...]:
    """Returns querysets of all the grants that the actor may see."""
    return *subject_tables(actor, **narrowing), targets.present_grants().filter(**narrowing)


def visible_grants(actor: Actor, **narrowing: Any) -> list[Grant]:
    grants = [grant for table in tables(actor, **narrowing) for grant in table]
    return sorted(grants, key=lambda grant: (granted_by(grant)[1], str(grant)))


def find(actor: Actor, grant_id: str) -> Grant:
    if not (found := visible_grants(actor, id=grant_id)):
        raise not_found("grant", grant_id)
    return found[0]


@transaction.atomic
def give(actor: Actor, data: Any) -> Grant:
    actor.require(Action.MANAGE_MEMBERS)
    actor.workspace.lock()
    values = validated(GrantSerializer, data)
    kind, name = subject_among(values, GRANTED)
    holder = _holder_in(values)
    if isinstance(holder, Membership) and (problem := _pointless(holder.role, kind, values["permission"])):
        raise Invalid({"permission": f"{problem} Change their role first."})
    if kind in targets.KINDS:
        _refuse_a_repeat(values, targets.present_grants().filter(kind=kind, target=name))
        return _give_to_call(actor, kind, name, holder)
    subject = Subject.present().get(kind=kind, name=name)
    _refuse_a_repeat(values, *subject_tables(actor, content_object=subject))
    return assign(actor, subject, values["permission"], holder)


def _holder_in(values: dict[str, Any]) -> Membership | Group:
    if values["group"]:
        return Group.find(values["group"])
    if values["member"]:
        return find_member(values["member"])
    return ServiceAccount.find(values["service_account"]).member


def _pointless(role: str, kind: str, level: str) -> str:
    """Why someone with this role could not use the grant, or ""."""
    if role == Role.AUDITOR and level != Level.VIEW and kind not in targets.KINDS:
        return "An auditor can only view."
    if role == Role.USER and level != Level.RUN:
        return "A user can only run."
    return ""


def _refuse_a_repeat(values: dict[str, Any], *existing: QuerySet[Any]) -> None:
    if any(describe(grant) == values for table in existing for grant in table):
        raise SoitError(Code.CONFLICT, "They already have this grant.")


def _give_to_call(actor: Actor, kind: str, name: str, holder: Membership | Group) -> Grant:
    CallGrant.objects.exclude(id__in=targets.present_grants().values("id")).delete()
    grant = CallGrant.objects.create(
        kind=kind,
        target=name,
        target_id="" if "*" in name else targets.tables[kind].find(name).id,
        **{"group" if isinstance(holder, Group) else "member": holder},
    )
    return _announce(actor, grant)


def assign(actor: Actor, subject: Subject, level: str, holder: Membership | Group) -> Grant:
    """Creates and audits a grant, with no permission check. Call it with the workspace locked."""
    if isinstance(holder, Group) and holder.auth_group is None:
        holder.auth_group = AuthGroup.objects.create(name=holder.id)
        holder.save(update_fields=["auth_group"])
    identity: Any = holder.auth_group if isinstance(holder, Group) else holder.user
    grant: Any = assign_perm(f"{level}_subject", identity, Subject.objects.get(id=subject.id))
    return _announce(actor, grant)


def _announce(actor: Actor, grant: Grant) -> Grant:
    audit.record(actor, "grant.created", grant, describe(grant))
    actor.workspace.raise_revision()
    return find(actor, grant.id)


@transaction.atomic
def revoke(actor: Actor, grant: Grant) -> None:
    actor.require(Action.MANAGE_MEMBERS)
    actor.workspace.lock()
    grant = find(actor, grant.id)
    audit.record(actor, "grant.deleted", grant, describe(grant))
    grant.delete()
    actor.workspace.raise_revision()


def forget(member: Membership) -> None:
    """Deletes a leaving member's grants, so that they have none if invited again."""
    MemberGrant.objects.filter(user_id=member.user_id).delete()
