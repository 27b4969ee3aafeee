"""What a request of Anthropic's Messages API must do without, where a cloud hosts the model. No I/O."""

from collections.abc import Iterator, Mapping

from apps.llm import model_table
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of


def betas_for(host: str, asked: str, ignored: set[str]) -> list[str]:
    """The host's names for the betas in an `anthropic-beta` header. It would refuse one that it lacks."""
    known: Mapping[str, str | None] = model_table.betas_at(host)
    names = list(filter(None, map(str.strip, asked.split(","))))
    ignored.update(f"anthropic-beta.{name}" for name in names if not known.get(name))
    return list(dict.fromkeys(filter(None, map(known.get, names))))


def drop_cache_scopes(body: Object, ignored: set[str]) -> None:
    """Only Anthropic's own API can share a cached prompt among accounts."""
    for holder in _markable_in(body):
        if "scope" in (marker := object_of(holder.get("cache_control"))):
            holder["cache_control"] = {name: value for name, value in marker.items() if name != "scope"}
            ignored.add("cache_control.scope")


def _markable_in(body: Object) -> Iterator[Object]:
    yield from objects_of(body.get("system"))
    yield from objects_of(body.get("tools"))
    for message in objects_of(body.get("messages")):
        yield from objects_of(message.get("content"))
