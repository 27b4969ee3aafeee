"""An agent's notes about a user: the `remember` and `recall` tools, and the user's access to them."""

from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from apps import ports
from apps.audit import services as audit
from apps.core.crypto import keyring
from apps.core.data.terms import terms_in
from apps.core.data.text import as_utc, storable
from apps.core.db.locks import lock_names
from apps.core.errors import Code, SoitError, not_found
from apps.core.loop import in_database
from apps.knowledge import disclosures
from apps.knowledge.models import RECALL, REMEMBER, Note
from apps.knowledge.search.keywords import rarity
from apps.ledger.models import Effect, Run, StepType
from apps.ledger.outcomes import AttemptResult
from apps.ports.targets import Builtin
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_actor_behind
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action
from apps.tools.schemas.validation import check_arguments

MAX_NOTES, MAX_TEXT, RECALLED = 200, 2000, 20

#: By ref: the name, the description and the parameters that a model is offered.
OFFERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    REMEMBER: (
        "remember",
        "Keep a short note about this user for later conversations. They can read it, and erase it.",
        {
            "type": "object",
            "properties": {"text": {"type": "string", "pattern": r"\S", "maxLength": MAX_TEXT}},
            "required": ["text"],
        },
    ),
    RECALL: (
        "recall",
        "Read your notes about this user: those that fit the query best, or else the newest.",
        {"type": "object", "properties": {"query": {"type": "string", "maxLength": MAX_TEXT}}},
    ),
}


def call_of(run: Run, key: str, ref: str, arguments: Any) -> ports.Call:
    if ref == REMEMBER:
        return ports.Call(key, StepType.MEMORY_WRITE, ref, arguments, lambda *_: _Remember(ref, run))
    return ports.Call(
        key, StepType.RETRIEVAL, ref, arguments, lambda *_: _Recall(ref, run, list(_recallable(run)))
    )


def own_notes(actor: Actor) -> QuerySet[Note]:
    actor.require(Action.READ_OWN)
    notes = Note.objects.filter(principal_id=actor.user_id).select_related("agent", "step")
    return _readable(actor, notes)


def _readable(actor: Actor, notes: QuerySet[Note]) -> QuerySet[Note]:
    """Narrows the actor's own notes to those of runs that they may read."""
    notes = notes if actor.can(Action.AUDIT) else notes.filter(step__run__is_withheld=False)
    return notes if actor.in_scope(Action.READ) else notes.filter(step__run__key_line=actor.key_line)


@transaction.atomic
def erase(actor: Actor, note_id: str | None = None, **narrowing: str) -> None:
    """Erases one of the actor's own notes or, with no id, all that match the filters."""
    # An archived workspace takes no keys, and its members must still be able to erase what is about them.
    if not actor.workspace.is_archived:
        actor.require_scope(Action.RUN)
    notes = own_notes(actor).filter(**narrowing, **({} if note_id is None else {"id": storable(note_id)}))
    if count := notes.delete()[0]:
        audit.record(actor, "memory.erased", actor.membership, {"notes": count})
    elif note_id is not None:
        raise not_found("note", note_id)


def forget(member: Membership) -> None:
    Note.objects.filter(principal_id=member.user_id).delete()


def _notes_for(run: Run) -> QuerySet[Note]:
    whose = {"principal_id": run.principal_id, "end_user": run.end_user}
    return Note.objects.filter(agent_id=run.subject_id or "", **whose).order_by("-id")


def _recallable(run: Run) -> QuerySet[Note]:
    """The notes that the run wrote, and those that its caller could read without it."""
    actor, notes = require_actor_behind(run.principal_id, run.api_key_id), _notes_for(run)
    return notes.filter(Q(step__run=run) | Q(id__in=_readable(actor, notes).values("id")))


def _repeats_another_principals_run(run: Run) -> bool:
    """Whether the run retries or replays another principal's run.

    It acts for whoever repeated it, so its note would be stored under the wrong person.
    """
    earlier = run.source
    while earlier is not None and earlier.principal_id == run.principal_id:
        earlier = earlier.source
    return earlier is not None


@dataclass(frozen=True)
class _Recall(Builtin):
    run: Run
    notes: list[Note]

    @property
    def is_untrusted(self) -> bool:
        """Whether any note is untrusted.

        Otherwise a note could carry untrusted text into a run as trusted.
        """
        return any(note.untrusted for note in self.notes)

    def check(self, arguments: Any) -> None:
        check_arguments(OFFERS[RECALL][2], arguments)

    async def send(self, attempt: ports.Attempt, arguments: Any) -> ports.Reply:
        best = await in_database(self._best, arguments.get("query", ""))
        writers = Run.objects.filter(steps__in=[note.step_id for note in best])
        await in_database(disclosures.carry, writers, self.run)
        return self.reply({"notes": [{"text": note.text, "at": as_utc(note.created_at)} for note in best]})

    def _best(self, query: str) -> list[Note]:
        asked = set(terms_in(query, "english"))
        shared = {note: asked.intersection(terms_in(note.text, "english")) for note in self.notes}
        weights = {term: rarity(sum(term in one for one in shared.values()), len(shared)) for term in asked}
        return sorted(self.notes, key=lambda note: -sum(map(weights.__getitem__, shared[note])))[:RECALLED]


@dataclass(frozen=True)
class _Remember(Builtin):
    run: Run

    effect = Effect.IDEMPOTENT

    def check(self, arguments: Any) -> None:
        check_arguments(OFFERS[REMEMBER][2], arguments)

    async def send(self, attempt: ports.Attempt, arguments: Any) -> ports.Reply:
        if await in_database(_repeats_another_principals_run, self.run):
            return self.reply({"note_id": None})
        note = await in_database(self._keep, attempt.step_id, storable(arguments["text"].strip()))
        return self.reply({"note_id": note.id})

    @transaction.atomic
    def _keep(self, step_id: str, text: str) -> Note:
        run = self.run
        lock_names([f"notes {run.subject_id} {run.principal_id}"])
        notes = _recallable(run)
        if same := next((note for note in notes if note.step_id == step_id or note.text == text), None):
            return same
        if _notes_for(run).count() >= MAX_NOTES:
            message = f"There are {MAX_NOTES} notes already. The user can erase some under Memory."
            raise ports.Failure(AttemptResult.REJECTED, SoitError(Code.TOO_LARGE, message))
        note = Note(agent_id=run.subject_id, principal_id=run.principal_id, end_user=run.end_user)
        note.step_id, note.untrusted = step_id, run.untrusted
        note.sealed = keyring.encrypt(text.encode(), owner=note.id)
        note.save()
        return note
