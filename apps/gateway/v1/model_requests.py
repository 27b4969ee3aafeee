"""Turns a client's model request into the call that the gates check."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from apps import ports
from apps.core.data.text import storable
from apps.core.errors import Invalid
from apps.core.loop import from_snapshots, offload_unless
from apps.gateway.exchanges import Exchange
from apps.gateway.v1 import catalogue, ignored, provider_ids, tool_results, turns
from apps.ledger import recognition
from apps.ledger.actions import options
from apps.ledger.labels import Labels
from apps.ledger.models import StepType
from apps.ledger.turns import Turn
from apps.llm import targets
from apps.llm.names import MATCHED
from apps.llm.protocols import MARK, MESSAGES, PROTOCOLS, RESPONSES, Protocol
from apps.llm.protocols.chat import SWITCHES
from apps.llm.request_fields import text_in
from apps.llm.response_fields import object_of
from apps.llm.targets.relayed import BINDING_FIELDS
from apps.llm.targets.routes import COMPACT, INPUT_TOKENS
from apps.ports.receipts import Receipt
from apps.tenancy.actors import Actor

#: With these, some provider or proxy would pick another model, address or account, or could charge more than
#: was reserved.
_NEVER_PASSED = frozenset(
    {
        *(
            "api_base",
            "base_url",
            "api_version",
            "deployment_id",
            "engine",
            "custom_llm_provider",
        ),
        *(
            "models",
            "model_list",
            "route",
            "fallbacks",
            "context_window_fallbacks",
            "user_config",
            "preset",
        ),
        *(
            "api_key",
            "headers",
            "extra_headers",
            "extra_query",
            "extra_body",
            "authorization",
            "api_token",
        ),
        *(
            "organization",
            "project",
            "workspace_id",
            "billing_policy",
            "fallback_credit_token",
            "num_retries",
        ),
        *("best_of", "n_cmpl", "use_beam_search", "min_tokens", "speed", "options"),
        MARK,
    }
)
#: The names that servers use for the output limit. A request may use another protocol's name.
_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "n_predict",
    "num_predict",
)
_TAKE_N = ("chat", "images")
#: Fields that pick a proxy's upstream region. Refused: a client may not choose it, nor be silently ignored.
_REGIONS = ("aws_region_name", "vertex_location")
_INSPECTED = {
    *(
        "model",
        "stream",
        "stream_options",
        "service_tier",
        "messages",
        "input",
        "system",
        "tools",
        "max_tool_calls",
    ),
    *(
        "previous_response_id",
        *RESPONSES.shared_state,
        *MESSAGES.shared_state,
        *SWITCHES,
        *_LIMITS,
        "n",
        *BINDING_FIELDS,
    ),
}
_NEVER_PASSED_FAMILIES = ("aws_", "azure_", "vertex_", "litellm_")
_USUAL_TIERS = (None, "auto", "default", "flex", "standard_only")
_ANTHROPIC_HEADERS = ("anthropic-beta", "anthropic-version")


@dataclass(frozen=True)
class ModelRequest:
    call: ports.Call
    labels: Labels
    streams: bool
    #: The run whose stored response the request continues.
    continued_run_id: str = ""

    def with_arguments(self, arguments: dict[str, Any]) -> "ModelRequest":
        return replace(self, call=replace(self.call, arguments=arguments))


async def as_turn(request: ModelRequest, protocol: Protocol, actor: Actor, *, is_quick: bool) -> ModelRequest:
    """Splits the request into parts, and lets its call find the conversation that it belongs to."""
    key = await recognition.key_for(actor, request.labels.end_user)
    where = {"name": request.labels.thread, "continued_run_id": request.continued_run_id}
    described = await offload_unless(
        is_quick, turns.described, protocol, request.call.arguments, key, **where
    )

    async def find_turn() -> Turn:
        return await tool_results.read(actor, protocol, await recognition.place(actor, described))

    return replace(request, call=replace(request.call, parts=described.parts, find_turn=find_turn))


async def read(exchange: Exchange, actor: Actor, protocol: str, kind: str) -> ModelRequest:
    body = await exchange.json_object()
    name, streams = text_in(body, "model"), body.get("stream")
    if not isinstance(streams, bool | None):
        raise Invalid({"stream": "Give true or false."})
    model, matched = (await from_snapshots(catalogue.catalogue_of, actor.workspace)).find(name)
    if model.kind != kind:
        raise Invalid(
            {"model": f"{model.name} is of kind {model.kind}, and this address takes one of kind {kind}."}
        )
    for field in filter(body.get, _REGIONS):
        raise Invalid(
            {field: "A model's region is its provider's. Leave this out, and name a model served there."}
        )
    dropped = [field for field, value in body.items() if _is_ignored(field, value, protocol)]
    arguments = {
        field: value
        for field, value in body.items()
        if field not in ("model", "stream", "end_user", "tags", *dropped)
    }
    if honoured := _lower_limit(arguments, {field: body[field] for field in dropped}, protocol):
        dropped.remove(honoured)
    if streams and protocol not in PROTOCOLS:
        dropped.append("stream")
    headers = _anthropic_headers(exchange) if protocol in ("messages", "count_tokens") else {}
    dropped += ["anthropic-beta"] if exchange.headers.get("anthropic-beta") and not headers else []
    ignored.note(exchange, dropped)
    arguments[MARK] = {"protocol": protocol, **({"headers": headers} if headers else {})}
    arguments[MARK] |= {MATCHED: matched} if matched else {}
    if removed := await provider_ids.keep_to_own(actor, arguments, is_quick=exchange.is_quick):
        ignored.note(exchange, removed)
    call = ports.Call(
        ports.STEP_KEY,
        StepType.MODEL,
        model.ref,
        arguments,
        targets.resolve,
        fallbacks=model.fallback_refs,
        on_ignored=partial(ignored.show, exchange),
        receipt=Receipt(exchange.reply_headers),
    )
    return ModelRequest(call, _labels(exchange, body, protocol), bool(streams))


def _is_ignored(field: str, value: Any, protocol: str) -> bool:
    """Whether a request field is dropped. Case is folded, since servers written in Go ignore it."""
    name = field.upper().lower()
    if name != field and name in _INSPECTED:
        if name in BINDING_FIELDS:
            raise Invalid({field[:64]: f"Write it as {name}."})
        return True
    if name == "service_tier":
        return value not in _USUAL_TIERS
    if name in _LIMITS:
        return protocol not in PROTOCOLS or name not in PROTOCOLS[protocol].limit_fields
    if name == "previous_response_id":
        # Only on these routes is its owner checked.
        return protocol not in (RESPONSES.name, COMPACT, INPUT_TOKENS)
    if name == "provider":
        # OpenRouter's object says where data may go. A name would pick another account at some proxies.
        return not isinstance(value, dict)
    return (
        name in _NEVER_PASSED
        or name.startswith(_NEVER_PASSED_FAMILIES)
        or (name == "n" and protocol not in _TAKE_N)
    )


def _lower_limit(arguments: dict[str, Any], dropped: dict[str, Any], protocol: str) -> str | None:
    """Honours the lowest output limit that came under another server's name, and returns that name."""
    given = {field: value for field, value in dropped.items() if field.upper().lower() in _LIMITS}
    given["options"] = object_of(dropped.get("options")).get("num_predict")
    limits = {field: value for field, value in given.items() if type(value) is int and 0 < value <= 10**9}
    if not limits or protocol not in PROTOCOLS:
        return None
    field, own = min(limits, key=limits.__getitem__), PROTOCOLS[protocol].limit_in(arguments)
    if own is not None and own <= limits[field]:
        return None
    arguments[PROTOCOLS[protocol].limit_fields[0]] = limits[field]
    return None if field == "options" else field


def _anthropic_headers(exchange: Exchange) -> dict[str, str]:
    headers = {name: exchange.headers[name] for name in _ANTHROPIC_HEADERS if exchange.headers.get(name)}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise Invalid({name: "Use printable ASCII characters."})
    return headers


def _labels(exchange: Exchange, body: dict[str, Any], protocol: str) -> Labels:
    """The run's labels, from the request's user and metadata. What they cannot hold in full is named."""
    given, metadata, unfit = object_of(body.get("metadata")), dict[str, str](), []
    if not isinstance(body.get("metadata"), dict | None):
        unfit.append("metadata")
    for name, value in given.items():
        text = _as_label(value)
        if 0 < len(name) <= 64 and len(metadata) < options.MAX_METADATA_KEYS:
            metadata[storable(name)] = storable(text[:512])
        if metadata.get(name) != text:
            unfit.append(f"metadata.{name}")
    users = {name: body.get(name) for name in ("end_user", "safety_identifier", "user")}
    if not (session := turns.claude_code_session_in(body)):
        users["metadata.user_id"] = given.get("user_id")
        session = turns.codex_session_in(
            body, exchange.headers, is_responses=protocol in (RESPONSES.name, COMPACT)
        )
    named = ((field, _as_label(value)) for field, value in users.items() if value not in (None, ""))
    field, user = next(named, ("", ""))
    if (end_user := storable(user[:256])) != user:
        unfit.append(field)
    ignored.note(exchange, unfit)
    labels = options.labels_in(
        exchange.headers, {"end_user": end_user, "metadata": metadata, "tags": body.get("tags")}
    )
    return replace(labels, thread=session) if session and not labels.thread else labels


def _as_label(value: Any) -> str:
    """A label is text, so any other value is kept as its JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
