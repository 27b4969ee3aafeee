"""Finds audit events by actor, object, action, outcome and time."""

from collections.abc import Callable
from typing import Any

from django.db.models import Q, QuerySet
from rest_framework import serializers

from apps.audit import wording
from apps.audit.models import AuditEvent, ContentRead, Outcome
from apps.core.drf.filters import PeriodQuery, not_before, within

_EXACT = ("outcome", "address", "request_id")
#: A longer text is looked for only as a whole.
_MOST_WORDS = 20
#: Sentences are full of these, so they narrow nothing.
_FILLERS = frozenset(["a", "an", "the", "to", "of"])

#: Higher apps register functions here that take a word, and match more events that a reader sees it in.
word_matchers: list[Callable[[str], Q]] = []


class EventQuery(PeriodQuery):
    action = serializers.CharField(
        required=False, help_text="Whole, or its beginning and `*`, as in `secret.*`."
    )
    actor = serializers.CharField(required=False, help_text="An email address, or a user's or a key's id.")
    object = serializers.CharField(required=False, help_text="Its id or its name.")
    q = serializers.CharField(
        required=False,
        help_text="Words that must all be in the actor, the object's name, the action or its sentence.",
    )
    outcome = serializers.ChoiceField(Outcome.values, required=False)
    run_id = serializers.CharField(required=False)
    address = serializers.CharField(required=False)
    request_id = serializers.CharField(required=False)


def search(query: dict[str, Any]) -> QuerySet[AuditEvent]:
    events = AuditEvent.objects.filter(
        within(query),
        not_before(query, AuditEvent.id_prefix),
        **{name: query[name] for name in _EXACT if name in query},
    )
    if "run_id" in query:
        events = events.filter(_about_run(query["run_id"]))
    if action := query.get("action"):
        events = events.filter(
            Q(action__startswith=action[:-1]) if action.endswith("*") else Q(action=action)
        )
    if actor := query.get("actor"):
        events = events.filter(Q(actor=actor.lower()) | Q(actor_id=actor) | Q(api_key_id=actor))
    if name := query.get("object"):
        events = events.filter(Q(object_id=name) | Q(object_name=name))
    if part := query.get("q"):
        ids = _about_run(part) | Q(request_id=part) | Q(address=part)
        events = events.filter(_named(part) | _with_every_word(part) | ids)
    return events


def _named(part: str) -> Q:
    return Q(actor__icontains=part) | Q(object_name__icontains=part)


def _with_every_word(text: str) -> Q:
    words = {word.strip('.,:;"“”()') for word in text.lower().split()} - {"", *_FILLERS}
    return Q(*map(_with_word, sorted(words))) if len(words) <= _MOST_WORDS else Q()


def _with_word(word: str) -> Q:
    found = _named(word) | Q(action__contains=word) | Q(action__in=wording.actions_with(word))
    for column, labels in (("actor", wording.ACTORS), ("outcome", wording.OUTCOMES)):
        values = [value for value, label in labels.items() if wording.has_word(label, word)]
        found |= Q(**{f"{column}__in": values})
    for matcher in word_matchers:
        found |= matcher(word)
    return found


def _about_run(run_id: str) -> Q:
    # A list and not a subquery, so that the database can use an index for both halves.
    among_others = list(ContentRead.objects.filter(run_id=run_id).values_list("event_id", flat=True))
    return Q(run_id=run_id) | Q(id__in=among_others)
