"""Who may read a document. Every list, count and search asks here."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.audit import services as audit
from apps.audit.models import ABOUT_NO_RUN, AuditEvent
from apps.core.drf.serializers import Distinct, Strict
from apps.core.errors import Code, Invalid, SoitError
from apps.core.ids import first_id
from apps.knowledge.models import KIND, Document, KnowledgeBase, Reader
from apps.ledger.access.readings import QUIET_FOR
from apps.ledger.access.rights import SEE_EVERYTHING
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NameOf
from apps.tenancy.groups import MemberEmail, present_groups
from apps.tenancy.models import Group, Membership, ServiceAccount

#: The ids of memberships and groups. None stands for everyone who can reach the base.
Ids = frozenset[str] | None


class ReadersSerializer(Strict):
    members = Distinct(child=MemberEmail(must_belong=True), default=list, help_text="Addresses or ids.")
    groups = Distinct(child=NameOf(Group), default=list, help_text="Names or ids.")
    service_accounts = Distinct(child=NameOf(ServiceAccount), default=list, help_text="Names or ids.")


def readable_by(actor: Actor) -> Q:
    """A condition on documents. The right to their base is checked apart."""
    if actor.role in SEE_EVERYTHING:
        return Q()
    return _open_to(actor)


def _open_to(actor: Actor) -> Q:
    """As `readable_by`, without what their role lets them read."""
    is_theirs = Q(member=actor.membership.id) | Q(group__name__in=present_groups(actor))
    return Q(restricted=False) | Q(Exists(Reader.objects.filter(is_theirs, document=OuterRef("id"))))


def documents_of(actor: Actor, base: KnowledgeBase) -> QuerySet[Document]:
    return base.documents.filter(readable_by(actor))


def hidden_from(actor: Actor) -> QuerySet[Document]:
    if actor.role in SEE_EVERYTHING:
        return Document.objects.none()
    return Document.objects.filter(restricted=True).exclude(readable_by(actor))


def record_reading(actor: Actor, document: Document, via: str) -> None:
    """Audits a reading by someone whom only their role lets read it. Call it before the text leaves."""
    if not document.restricted or Document.objects.filter(_open_to(actor), id=document.id).exists():
        return
    since = first_id(AuditEvent.id_prefix, (timezone.now() - QUIET_FOR).timestamp())
    same = {"actor_id": actor.user_id, "api_key_id": actor.api_key_id, "object_id": document.id}
    recent = AuditEvent.objects.filter(ABOUT_NO_RUN, id__gte=since, action="document.read", **same)
    if all(event.details["via"] != via for event in recent):
        audit.record(actor, "document.read", document, {KIND: document.base.name, "via": via})


def require(actor: Actor, **which: Any) -> None:
    """Raises unless the actor may read all these documents, which they are about to replace or delete."""
    if hidden_from(actor).filter(**which).exists():
        raise SoitError(
            Code.FORBIDDEN,
            "This would replace or delete a document that you may not read. An owner or admin can do it, or "
            "add you to its readers.",
        )


def checked_ids(actor: Actor, named: dict[str, list[str]] | None) -> Ids:
    """Takes what `ReadersSerializer` gives. Refuses readers that would shut the actor out."""
    if named is None:
        return None
    members = Membership.objects.filter(
        Q(user__email__in=named["members"]) | Q(service_account__name__in=named["service_accounts"])
    )
    groups = Group.objects.filter(name__in=named["groups"])
    ids = frozenset([*members.values_list("id", flat=True), *groups.values_list("id", flat=True)])
    is_included = actor.membership.id in ids or not set(named["groups"]).isdisjoint(present_groups(actor))
    if not (is_included or actor.role in SEE_EVERYTHING):
        message = "You could no longer read it. Add yourself or one of your groups, or ask an owner or admin."
        raise Invalid({"readers": message})
    return ids


def ids_of(document: Document) -> Ids:
    if not document.restricted:
        return None
    rows = Reader.objects.filter(document=document).values_list("member", "group")
    return frozenset(member_id or group_id for member_id, group_id in rows)


def admit_more(new: Ids, old: Ids) -> bool:
    return old is not None and (new is None or not new <= old)


def replace(document: Document, ids: Ids) -> None:
    """Lock the document's base first. Whoever has left the workspace meanwhile is left out."""
    Reader.objects.filter(document=document).delete()
    Reader.objects.bulk_create(_rows_for(document, ids or ()))
    document.restricted = ids is not None
    document.save(update_fields=["restricted"])


def described(ids: Ids) -> dict[str, Any] | None:
    """Readers as the API has them."""
    if ids is None:
        return None
    members = Membership.objects.filter(id__in=ids).select_related("user", "service_account")
    return _described(members, Group.objects.filter(id__in=ids))


def with_names() -> QuerySet[Reader]:
    """What to prefetch for `of_document`."""
    return Reader.objects.select_related("member__user", "member__service_account", "group")


def of_document(document: Document) -> dict[str, Any] | None:
    if not document.restricted:
        return None
    rows = document.readers.all()
    return _described([row.member for row in rows if row.member], [row.group for row in rows if row.group])


def _described(members: Iterable[Membership], groups: Iterable[Group]) -> dict[str, Any]:
    return {
        "members": sorted(one.user.email for one in members if not one.user.is_service),
        "groups": sorted(group.name for group in groups),
        "service_accounts": sorted(one.service_account.name for one in members if one.user.is_service),
    }


def _rows_for(document: Document, ids: Iterable[str]) -> list[Reader]:
    members, groups = Membership.objects.filter(id__in=ids), Group.objects.filter(id__in=ids)
    return [
        *(Reader(document=document, member=member) for member in members),
        *(Reader(document=document, group=group) for group in groups),
    ]
