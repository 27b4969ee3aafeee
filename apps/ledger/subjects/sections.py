"""A section of the manifest whose definitions are subjects, so that grants and `restricted` apply to it."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from django.db.models import QuerySet
from rest_framework import serializers

from apps.core.bounded import work
from apps.core.errors import Code, SoitError
from apps.ledger.access import grants, rights
from apps.ledger.models import KNOWLEDGE_BASE, Level, Subject
from apps.tenancy import definitions
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, Section
from apps.tenancy.models import Named
from apps.tenancy.roles import Action

S = TypeVar("S", bound=Subject)


class Restricted(serializers.BooleanField):
    def __init__(self) -> None:
        super().__init__(
            required=False,
            help_text="Only owners, admins, auditors and those with a grant reach it. Left out, it stays as "
            "it is.",
        )


class SubjectSection(Section[S]):
    sticky = ("restricted",)

    def visible(self, actor: Actor) -> QuerySet[S]:
        return rights.visible(actor, self.model.present())

    def is_closed_to(self, actor: Actor, row: S) -> bool:
        return rights.is_hidden(actor, row)

    def authorise(self, actor: Actor, row: S | None) -> None:
        if row is None:
            actor.require(self.action)
        else:
            rights.require(actor, row, Level.EDIT)

    def check_change(self, actor: Actor, before: dict[str, Any], row: S) -> None:
        if before and before["restricted"] != row.restricted and not actor.can(Action.MANAGE_MEMBERS):
            message = f"Only an owner or admin may restrict this {self.kind}, or open it."
            raise SoitError(Code.FORBIDDEN, message, {"field": "restricted"})
        had = self.model(**before).refs if before else []
        require_reach(actor, [ref for ref in row.refs if ref not in had])

    @work.atomic
    def save(self, actor: Actor, data: Any, row: S | None = None, **options: Any) -> tuple[S, Change]:
        row, change = super().save(actor, data, row, **options)
        # Otherwise a builder would be shut out of what they have just made.
        if change is Change.CREATED and not rights.may(actor, row, Level.EDIT):
            grants.assign(actor, row, Level.EDIT, actor.membership)
        return row, change

    def delete(self, actor: Actor, row: S, along_with: Collection[Named] = ()) -> None:
        self.authorise(actor, row)
        definitions.delete(actor, row, Action.READ, along_with)


def require_reach(actor: Actor, refs: Iterable[str]) -> None:
    """Raises unless the actor may run every restricted subject that `refs` reach, even indirectly.

    Whoever builds a caller of a subject controls what it is asked, and where its answers go.
    """
    named = set(refs)
    if not (named and Subject.present().filter(restricted=True).exists()):
        return
    unseen = {f"{subject.kind}:{subject.name}": subject for subject in Subject.present()}
    while named:
        if (subject := unseen.pop(named.pop(), None)) is None:
            continue
        named |= set(subject.published.allowlist if subject.published else ())
        if subject.restricted and not rights.right_to(actor, subject).covers(Level.RUN):
            message = (
                f"The {subject.kind} {subject.name} is restricted, and only those who may run it "
                "may build on it. "
                "An owner can grant that under Admin > Grants."
            )
            field = "knowledge" if subject.kind == KNOWLEDGE_BASE else f"{subject.kind}s"
            raise SoitError(Code.FORBIDDEN, message, {"field": field})
