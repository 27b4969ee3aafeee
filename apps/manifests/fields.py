"""Lists the fields in which two forms of a definition differ. No I/O."""

from collections.abc import Iterator
from typing import Any

from apps.core.data.canonical import differ
from apps.core.errors import join_place


def changed_fields(before: dict[str, Any], after: dict[str, Any]) -> list[dict[str, Any]]:
    """Each has its `field`, such as `http.body.live`, with `from` and `to` where it has a value."""
    return list(_among(_placed(before, ""), _placed(after, "")))


def _among(before: dict[str, Any], after: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for place in before | after:
        if place not in before:
            yield {"field": place, "to": after[place]}
        elif place not in after:
            yield {"field": place, "from": before[place]}
        elif differ(old := before[place], new := after[place]):
            whole = {"field": place, "from": old, "to": new}
            yield from _inside(old, new, place) or [whole]


def _inside(old: Any, new: Any, place: str) -> list[dict[str, Any]]:
    """The changes to the parts of two objects or lists. Empty if those would not show the whole change."""
    if isinstance(old, dict) and isinstance(new, dict):
        return list(_among(_placed(old, place), _placed(new, place)))
    before, after = _by_name(old, place), _by_name(new, place)
    if before is None or after is None:
        return []
    is_in_order = [one for one in before if one in after] == [one for one in after if one in before]
    return list(_among(before, after)) if is_in_order else []


def _placed(value: dict[str, Any], place: str) -> dict[str, Any]:
    # A key with a dot in it is quoted, so that it cannot be taken for a path.
    return {
        join_place(place, key if key.replace("-", "_").isidentifier() else f"[{key!r}]"): item
        for key, item in value.items()
    }


def _by_name(items: Any, place: str) -> dict[str, Any] | None:
    """A list's items by place, if each has an `id` or a `name` of its own, as nodes and cases do."""
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        return None
    names = [item.get("id", item.get("name")) for item in items]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return None
    return {f"{place}[{name}]": item for name, item in zip(names, items, strict=True)}
