"""What differs between two versions of a subject, or a version and the draft."""

from dataclasses import dataclass
from difflib import unified_diff
from typing import Any

from apps.core.data.canonical import differ
from apps.core.errors import Invalid
from apps.ledger.models import Subject
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.ledger.subjects.versions import find_version

DRAFT = "draft"


@dataclass(frozen=True)
class Comparison:
    #: Each is a version number or `draft`. `old` is 0 when no version precedes `new`.
    old: int | str
    new: int | str
    #: A unified diff's lines, from its first hunk on.
    lines: list[str]
    added: list[str]
    removed: list[str]
    settings: list[dict[str, Any]]
    #: The old and the new one.
    definitions: tuple[dict[str, Any], dict[str, Any]]

    @property
    def instructions(self) -> list[str]:
        """The diff's lines, which for an agent compare its instructions."""
        return self.lines

    @property
    def is_same(self) -> bool:
        return not (self.lines or self.added or self.removed or self.settings)


def compare(section: VersionedSection[Any], subject: Subject, old: str = "", new: str = "") -> Comparison:
    """Compares two versions. By default `new` is the published version, and `old` the one before `new`."""
    published = subject.published.number if subject.published else 0
    to = _side(new, "to") if new else published or DRAFT
    since = _side(old, "from") if old else _before(subject, to) if isinstance(to, int) else published
    before, after = _spec(section, subject, since), _spec(section, subject, to)
    was, now = section.definition_in(before), section.definition_in(after)
    lines = unified_diff(section.text_of(was).splitlines(), section.text_of(now).splitlines(), lineterm="")
    changed = [name for name in now if name not in section.diffed_elsewhere and differ(was[name], now[name])]
    return Comparison(
        since,
        to,
        list(lines)[2:],
        added=[ref for ref in after["allowlist"] if ref not in before["allowlist"]],
        removed=[ref for ref in before["allowlist"] if ref not in after["allowlist"]],
        settings=[
            *({"field": name, "from": was[name], "to": now[name]} for name in changed),
            *_repinned(before, after),
        ]
        or _reordered(before, after),
        definitions=(was, now),
    )


def _before(subject: Subject, number: int) -> int:
    """Returns the number of the released version before this one, or 0.

    For a pending version, that is the published version which it would replace.
    """
    if subject.history.filter(number=number, is_held=True).exists():
        return subject.published.number if subject.published else 0
    earlier = subject.history.filter(number__lt=number, is_held=False).order_by("number").last()
    return earlier.number if earlier else 0


def _repinned(before: dict[str, Any], after: dict[str, Any]) -> list[dict[str, Any]]:
    was, now = before.get("pins", {}), after.get("pins", {})
    return [
        {"field": f"pin of {ref}", "from": was[ref], "to": pin}
        for ref, pin in now.items()
        if was.get(ref, pin) != pin
    ]


def _reordered(before: dict[str, Any], after: dict[str, Any]) -> list[dict[str, Any]]:
    was, now = before["allowlist"], after["allowlist"]
    return [{"field": "order", "from": was, "to": now}] if was != now and sorted(was) == sorted(now) else []


def _side(given: str, field: str) -> int | str:
    if given == DRAFT:
        return DRAFT
    if not (given.isascii() and given.isdigit() and len(given) < 10 and (int(given) or field == "from")):
        raise Invalid({field: f"Give a version's number, or {DRAFT}."})
    return int(given)


def _spec(section: VersionedSection[Any], subject: Subject, side: int | str) -> dict[str, Any]:
    if isinstance(side, str):
        return section.spec_of(section.describe(subject))
    return dict(find_version(subject, side).spec) if side else {"name": subject.name, "allowlist": []}
