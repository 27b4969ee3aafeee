import hashlib
import json
import re
from functools import cache
from importlib.metadata import distribution

from tests.support.upstream import Answer, Received

_MAKERS = {"azure": "azure/", "gemini": "gemini/", "deepseek": "deepseek/", "qwen": "dashscope/"}


@cache
def table():
    """Read apart from the product's own reader, so that a fault in that is not repeated here."""
    file = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    return json.loads(file.read_text())


@cache
def betas_at(host):
    file = distribution("litellm").locate_file("litellm/anthropic_beta_headers_config.json")
    return set(json.loads(file.read_text())[host].values())


class Refusal(Exception):
    def __init__(self, message, status=400, code=None):
        self.message, self.status, self.code = message, status, code

    def answer(self, path):
        error = {"type": "invalid_request_error", "message": self.message}
        if "/messages" in path:
            return Answer({"type": "error", "error": error}, self.status)
        if ":" in path:
            return Answer(
                {"error": {"code": 400, "message": self.message, "status": "INVALID_ARGUMENT"}}, 400
            )
        return Answer({"error": {**error, "param": None, "code": self.code}}, self.status)


def require(condition, message, **more):
    if not condition:
        raise Refusal(message, **more)


class Asked:
    """A request, with what the table says of its model."""

    def __init__(self, provider, request):
        self.kind, self.request, self.body = provider.kind, request, request.json
        self.new_fields = provider.new_fields
        self._scripted = provider.scripted
        in_path = re.search(r"/(?:deployments|models)/([^/:]+)", request.path)
        name = in_path[1] if in_path else self.body.get("model", "")
        self.model = provider.deployments.get(name, name)
        self.facts = {
            **table().get(self.model, {}),
            **table().get(_MAKERS.get(self.kind, "") + self.model, {}),
        }
        key = next(filter(None, map(request.headers.get, ("Authorization", "x-api-key", "api-key"))), "")
        self._account = [provider.port, key, self.model]

    def sign(self, *what):
        """Only this server, with this key and this model, makes the same signature again."""
        return hashlib.sha256(json.dumps([self._account, what], sort_keys=True).encode()).hexdigest()

    def has_scripted(self, signature):
        return bool(signature) and any(signature in str(body) for body in self._scripted)

    @property
    def is_openai(self):
        return self.kind in ("openai", "azure")

    def reasons_at(self, effort):
        effort = effort or self.facts.get("default_reasoning_effort")
        return bool(self.facts.get("supports_reasoning")) and effort != "none"

    def check_effort(self, effort):
        if effort and self.facts:
            require(self.facts.get("supports_reasoning"), "Unsupported parameter: 'reasoning.effort'.")
            has_it = self.facts.get(f"supports_{effort}_reasoning_effort", effort not in ("xhigh", "max"))
            require(has_it, f"Unsupported value: '{effort}' is not supported with this model.")

    def check_limit(self, name, least=1):
        if (limit := self.body.get(name)) is not None:
            most = self.facts.get("max_output_tokens", 10**9)
            require(least <= limit <= most, f"{name}: {limit} is not between {least} and {most}.")

    def check_sampling(self, effort):
        for name in ("temperature", "top_p") if self.reasons_at(effort) else ():
            require(
                self.body.get(name, 1) == 1,
                f"Unsupported parameter: '{name}' is not supported with this model.",
            )


def check_name(name, place):
    require(
        re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"Invalid '{place}': {name!r} does not match the pattern."
    )


def subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [one for name in ("anyOf", "oneOf", "allOf") for one in schema.get(name, [])]
    inner += [one for name in ("properties", "$defs", "definitions") for one in schema.get(name, {}).values()]
    for one in inner:
        yield from subschemas(one)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def stream(events):
    lines = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    body = "".join(f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True))
    return Answer(body, headers={"Content-Type": "text/event-stream"})


def events_in(answer):
    return [
        json.loads(line.removeprefix("data: "))
        for line in answer.body.splitlines()
        if line.startswith("data: ")
    ]


def as_makers(request, body, path="/v1/messages"):
    """A cloud's request as the model's maker would get it, with no header that changes from call to call."""
    return Received(request.method, path, {}, json.dumps(body).encode())
