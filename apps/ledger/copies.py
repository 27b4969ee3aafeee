"""Lets retention and erasure find the copies of runs' content that a higher app keeps."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from django.db.models import Q


@dataclass(frozen=True)
class Copies:
    #: The ids of the runs that have a copy. Their records are kept, since only those say whose a copy is.
    sources: Callable[[], set[str]]
    #: The ids of the runs that were given a copy of one of these runs.
    runs_given: Callable[[Collection[str]], set[str]]
    #: Deletes the copies of these runs, and returns how many there were.
    erase: Callable[[Collection[str]], int]
    #: Erases one person's labels from rows that are not runs. It takes a filter on `principal_id`,
    #: `principal`, `end_user` and `created_at`, and the salt for pseudonyms.
    erase_labels: Callable[[Q, str], None]


registered: list[Copies] = []
