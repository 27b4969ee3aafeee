"""What a provider puts on an answer for its own use, and wants back: signatures, reasoning and opaque fields.

An earlier answer in a request has it under `state`:

- `owner`: a digest of the provider, the model and the API that made it. It goes to no other.
- `prefix`: if the provider binds it to the instructions, tools and messages before it, a digest of those.
- `blocks`: parts of the answer, each with its place among the text and the calls.
- `message` and `calls`: fields of the message, and of each of its calls.

An agent's ledger keeps it as it is. A client of /v1 carries it as a token, in a field that its protocol has
for reasoning or else on a tool call.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from apps.core.crypto import keyring
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of

if TYPE_CHECKING:
    from apps.llm.models import Model

#: The prefix of a state token: `soit:OWNER:VALUE`.
_TOKEN = "soit:"
#: Holds a token where a protocol has no field for one: on a tool call, or beside plain reasoning.
TOKEN_FIELD = "soit_state"
#: The types of part in which the protocols carry state, each with the field that holds it.
_CARRIERS = {
    "thinking": "signature",
    "signature_delta": "signature",
    "redacted_thinking": "data",
    "reasoning": "encrypted_content",
    "reasoning.text": "signature",
    "reasoning.encrypted": "data",
}
#: The fields of an event or an answer under which such parts are nested.
_NESTING_FIELDS = (
    *("content", "content_block", "delta", "item", "output", "response", "choices", "message"),
    *("reasoning_details", "thinking_blocks", "tool_calls", "extra_content", "google"),
)


def owner_of(model: "Model", api: str) -> str:
    provider = model.provider
    named = "\n".join([provider.id, provider.kind, provider.base_url, model.model, api])
    return hashlib.sha256(named.encode()).hexdigest()[:16]


def keep_usable(request: Object, owner: str) -> bool:
    """Removes stale state, and other owners' state, from a chat-format request. True if any is left."""
    is_any_left = False
    for message in request["messages"]:
        tokens, state = message.pop("state_tokens", []), message.pop("state", None)
        state = next(filter(None, (_opened(token, owner) for token in reversed(tokens))), state)
        if state and state.get("owner") == owner:
            message["state"], is_any_left = state, True
    if not any("prefix" in message.get("state", ()) for message in request["messages"]):
        return is_any_left
    for message, prefix in zip(request["messages"], _prefixes(request), strict=False):
        if message.get("state", {}).get("prefix", prefix) != prefix:
            del message["state"]
    return any("state" in message for message in request["messages"])


def prefix_of(request: Object) -> str:
    """The digest of the whole conversation, to which the state of this request's answer is bound."""
    *_, last = _prefixes(request)
    return last


def _prefixes(request: Object) -> Iterator[str]:
    """Yields the conversation's digest before each message, and after the last.

    A message is hashed only after its prefix is yielded, so the caller may first remove its state.
    """
    running = hashlib.sha256(json.dumps(_without_markers(request.get("tools", []))).encode())
    for message in request["messages"]:
        yield running.hexdigest()[:32]
        content = message["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
        said = [
            message["role"],
            _without_markers(parts),
            message.get("tool_calls"),
            message.get("tool_call_id"),
        ]
        running.update(json.dumps([*said, "state" in message]).encode())
    yield running.hexdigest()[:32]


def _without_markers(parts: list[Object]) -> list[Object]:
    """Strips cache markers, since clients move them from turn to turn and providers allow that."""
    return [{name: value for name, value in part.items() if name != "cache_control"} for part in parts]


def in_order(message: Object) -> Iterator[tuple[str, Any]]:
    """Yields an earlier answer's parts in their original order.

    Each is `("block", block)`, `("text", text)` or `("call", index)`.
    """
    text, calls = message["content"] or "", len(message.get("tool_calls", []))
    told, made = 0, 0
    end = {"after_text": len(text), "after_calls": calls}
    for kept in [*message.get("state", {}).get("blocks", []), end]:
        if piece := text[told : kept["after_text"]]:
            yield "text", piece
        yield from (("call", number) for number in range(made, min(kept["after_calls"], calls)))
        told, made = max(told, kept["after_text"]), max(made, kept["after_calls"])
        if "block" in kept:
            yield "block", kept["block"]


def of_call(message: Object, number: int) -> Object:
    states = message.get("state", {}).get("calls", [])
    return dict(states[number]) if number < len(states) else {}


def call_with_state(message: Object, number: int) -> Object:
    """A tool call in the chat format, with the fields that its provider put on it and no others."""
    call = message["tool_calls"][number]
    return {**of_call(message, number), **{name: call[name] for name in ("id", "type", "function")}}


def as_token(state: Object) -> str:
    """Encodes state as a token for the client.

    It is encrypted, so that a client can neither read what content safety withheld, nor forge a block.
    """
    sealed = keyring.encrypt(json.dumps(state).encode(), owner=state["owner"])
    return label_of(state["owner"]) + base64.b64encode(sealed).decode()


def is_token(value: Any) -> bool:
    return text_of(value).startswith(_TOKEN)


def _opened(token: str, owner: str) -> Object | None:
    if not token.startswith(start := label_of(owner)):
        return None
    try:
        return dict(json.loads(keyring.decrypt(base64.b64decode(token.removeprefix(start)), owner=owner)))
    except (ValueError, keyring.Undecryptable):
        return None


def label(value: Any, owner: str) -> None:
    """Marks the state in an event or an answer that is passed through as `owner`'s.

    This is for a fallback or a pool, since the client's next turn may take that state to another provider.
    """
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, dict):
            field = _carrier_in(part)
            # Even with no encrypted content, a reasoning item has an id that only its provider knows.
            has_state = text_of(part.get(field)) or ("summary" in part and field == "encrypted_content")
            if has_state and not is_token(part.get(field)):
                part[field] = label_of(owner) + text_of(part.get(field))
            for name in _NESTING_FIELDS:
                label(part.get(name), owner)


def label_of(owner: str) -> str:
    return f"{_TOKEN}{owner}:"


def own_parts(parts: Any, owner: str, *, owns_unlabelled: bool) -> list[Any]:
    """Filters a list in a passed-through request, dropping the parts that carry another owner's state."""
    kept = []
    for part in parts:
        field = _carrier_in(object_of(part))
        if isinstance(part, dict):
            part.pop(TOKEN_FIELD, None)
        if not field or (owns_unlabelled and not is_token(part.get(field))):
            kept.append(part)
        elif (token := text_of(part.get(field))).startswith(start := label_of(owner)):
            kept.append({**part, field: token.removeprefix(start) or None})
    return kept


def signature_holder(call: Object) -> Object:
    """The part of a chat completion's tool call in which Gemini's compatible endpoint signs it."""
    return object_of(object_of(call.get("extra_content")).get("google"))


def carries_state(part: Any) -> bool:
    return bool(_carrier_in(object_of(part)))


def _carrier_in(part: Object) -> str:
    return (
        "thought_signature" if "thought_signature" in part else _CARRIERS.get(text_of(part.get("type")), "")
    )


def tokens_in(parts: Any) -> list[str]:
    values = (part.get(_carrier_in(part) or TOKEN_FIELD) for part in objects_of(parts))
    return [str(value) for value in values if is_token(value)]
