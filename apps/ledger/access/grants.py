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
from apps.ledger.access import rights
from apps.ledger.access.references import SubjectName, subject_among
from apps.ledger.models import ALL_KINDS, Grant, GroupGrant, Level, MemberGrant, Subject, level_of
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NameOf
from apps.tenancy.groups import MemberEmail
from apps.tenancy.members import find_member
from apps.tenancy.models import Group, Membership, ServiceAccount
from apps.tenancy.roles import Action, Role

HOLDERS = ("member", "group", "service_account")


class GrantSerializer(Definition):
    id = serializers.CharField(read_only=True)
    agent = SubjectName("agent", default=None, allow_null=True)
    workflow = SubjectName("workflow", default=None, allow_null=True)
    knowledge_base = SubjectName("knowledge_base", default=None, allow_null=True)
    permission = serializers.ChoiceField(Level.values, help_text="Each includes the ones before it.")
    member = MemberEmail(must_belong=True, default=None, allow_null=True)
    group = NameOf(Group, default=None, allow_null=True)
    service_account = NameOf(ServiceAccount, default=None, allow_null=True)
    created_at = serializers.DateTimeField(read_only=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        subject_among(attrs, ALL_KINDS)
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
    if isinstance(grant, GroupGrant):
        holder = {"group": grant.group.wrapper.name}
    elif grant.user.is_service:
        holder = {"service_account": ServiceAccount.objects.get(member__user=grant.user).name}
    else:
        holder = {"member": grant.user.email}
    subject = grant.content_object
    return {
        **dict.fromkeys(ALL_KINDS),
        subject.kind: subject.name,
        "permission": level_of(grant).value,
        **dict.fromkeys(HOLDERS),
        **holder,
    }


def name_of(described: dict[str, Any]) -> str:
    holder = next(described[holder] for holder in HOLDERS if described[holder])
    return f"{described['permission']} on {subject_among(described, ALL_KINDS)[1]} for {holder}"


def tables(actor: Actor, **narrowing: Any) -> tuple[QuerySet[Any], ...]:
    """Returns querysets of the member grants and group grants on subjects that the actor may see."""
    both = MemberGrant.objects.select_related("user"), GroupGrant.objects.select_related("group__wrapper")
    hidden = rights.hidden_from(actor)
    return tuple(
        table.filter(**narrowing)
        .exclude(content_object__in=hidden)
        .select_related("permission", "content_object")
        for table in both
    )


def visible_grants(actor: Actor, **narrowing: Any) -> list[Grant]:
    grants = [grant for table in tables(actor, **narrowing) for grant in table]
    return sorted(grants, key=lambda grant: (grant.content_object.name, str(grant)))


def find(actor: Actor, grant_id: str) -> Grant:
    if not (found := visible_grants(actor, id=grant_id)):
        raise not_found("grant", grant_id)
    return found[0]


@transaction.atomic
def give(actor: Actor, data: Any) -> Grant:
    actor.require(Action.MANAGE_MEMBERS)
    actor.workspace.lock()
    values = validated(GrantSerializer, data)
    kind, name = subject_among(values, ALL_KINDS)
    subject = Subject.present().get(kind=kind, name=name)
    if any(describe(grant) == values for grant in visible_grants(actor, content_object=subject)):
        raise SoitError(Code.CONFLICT, "They already have this grant.")
    if values["group"]:
        return assign(actor, subject, values["permission"], Group.find(values["group"]))
    member = (
        find_member(values["member"])
        if values["member"]
        else ServiceAccount.find(values["service_account"]).member
    )
    if member.role == Role.AUDITOR and values["permission"] != Level.VIEW:
        raise Invalid({"permission": "An auditor can only view. Change their role first."})
    return assign(actor, subject, values["permission"], member)


def assign(actor: Actor, subject: Subject, level: str, holder: Membership | Group) -> Grant:
    """Creates and audits a grant, with no permission check. Call it with the workspace locked."""
    if isinstance(holder, Group) and holder.auth_group is None:
        holder.auth_group = AuthGroup.objects.create(name=holder.id)
        holder.save(update_fields=["auth_group"])
    identity: Any = holder.auth_group if isinstance(holder, Group) else holder.user
    grant: Any = assign_perm(f"{level}_subject", identity, Subject.objects.get(id=subject.id))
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
