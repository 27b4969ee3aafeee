"""An answer's logprobs, which spell its text a second time, token by token."""

from collections.abc import Iterator
from typing import Any

from apps.llm.response_fields import object_of, objects_of, text_of
from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import SCRUBBED

FIELD = "logprobs"


def without_logprobs(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(without_logprobs, value))
    if not isinstance(value, dict) or str(value.get("type")).endswith("tool_use"):
        return value
    return {name: emptied(item) if name == FIELD else without_logprobs(item) for name, item in value.items()}


def emptied(logprobs: Any) -> list[Any] | None:
    return [] if isinstance(logprobs, list) else None


def spellings(logprobs: Any) -> dict[str, str]:
    """The texts that a client can read from logprobs: from the tokens or their bytes, chosen or likeliest."""
    holder = object_of(logprobs)
    chosen = objects_of(logprobs) or [*objects_of(holder.get("content")), *objects_of(holder.get("refusal"))]
    likeliest = [one for entry in chosen for one in objects_of(entry.get("top_logprobs"))[:1]]
    # Some servers use the shape of the older completions API.
    listed = tokens if isinstance(tokens := holder.get("tokens"), list) else []
    return {
        "tokens": "".join(map(text_of, [*listed, *(entry.get("token") for entry in chosen)])),
        "bytes": "".join(map(_bytes_of, chosen)),
        "likeliest tokens": "".join(text_of(entry.get("token")) for entry in likeliest),
        "likeliest bytes": "".join(map(_bytes_of, likeliest)),
    }


def spell_a_secret(answer: Any, scrubber: Scrubber) -> bool:
    """Whether the logprobs of a whole answer spell a secret, or did until their tokens were scrubbed."""
    found = [spellings(logprobs) for logprobs in _all_in(answer)] if scrubber else []
    texts = ("".join(one[way] for one in found) for way in (found[0] if found else ()))
    return any(SCRUBBED in scrubber.text(text) for text in texts)


def _all_in(value: Any) -> Iterator[Any]:
    for name, item in object_of(value).items():
        if name == FIELD and item:
            yield item
        elif name in ("choices", "output", "content"):
            for one in objects_of(item):
                yield from _all_in(one)


def _bytes_of(entry: dict[str, Any]) -> str:
    codes = entry.get("bytes")
    return "".join(chr(code % 256) for code in codes if type(code) is int) if isinstance(codes, list) else ""
