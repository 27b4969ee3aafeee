"""Finds the end users whose labels are spelled almost like a given one."""

import heapq
import unicodedata
from difflib import SequenceMatcher

from django.db.models import Max

from apps.ledger.labels import is_erased_form
from apps.ledger.models import Run

MOST = 5
_LEAST_LIKENESS = 0.8


def runs_of_similar(end_user: str) -> list[str]:
    """Returns a run of each similar end user, the nearest first. Unlike a label, an id may be kept."""
    matcher, found = SequenceMatcher(b=_folded(end_user)), []
    # The database cannot compare encrypted labels, but it can list each one once.
    labelled = Run.objects.exclude(end_user="").values_list("end_user").annotate(Max("id")).order_by()
    for label, run_id in labelled.iterator():
        matcher.set_seq1(_folded(label))
        if is_erased_form(label) or label == end_user or matcher.quick_ratio() < _LEAST_LIKENESS:
            continue
        if (likeness := matcher.ratio()) >= _LEAST_LIKENESS:
            found.append((likeness, run_id))
    nearest = heapq.nlargest(MOST, found)
    # Labels that differ only in case or spacing are so likely to be meant that the others would mislead.
    return [run_id for likeness, run_id in nearest if likeness == 1] or [run_id for _, run_id in nearest]


def labels_of(run_ids: list[str]) -> list[str]:
    labels = dict(Run.objects.filter(id__in=run_ids).values_list("id", "end_user"))
    return list(
        dict.fromkeys(labels[one] for one in run_ids if one in labels and not is_erased_form(labels[one]))
    )


def _folded(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())
