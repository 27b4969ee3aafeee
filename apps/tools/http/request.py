"""Turns a tool's arguments into an HTTP request, and its answer into a result."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx

from apps.core.data.expressions import ABSENT, as_text, expressions_in, render
from apps.core.data.text import map_text, well_formed
from apps.core.errors import Code, Invalid, SoitError
from apps.core.loop import compute_on
from apps.ledger.models import Effect
from apps.ledger.outcomes import AttemptResult
from apps.ledger.storage.run_files import File
from apps.ports import Attempt, Failure
from apps.ports.targets import result_of_status
from apps.tools.auth import auth_header, token_failure
from apps.tools.http import answers, bodies, identity, paths
from apps.tools.http.styles import OTHERS, Styles, in_header, unsent, url_encoded
from apps.tools.models import Tool

MAX_URL_LENGTH = 16_000
_WITHOUT_BODY = ("GET", "DELETE")
_ARGUMENT = re.compile(r"""\bargs(?:\.\??(\w+)|\[\??["']([^"']*)["']\])""")


def prepare(tool: Tool, arguments: dict[str, Any], caller: dict[str, Any]) -> dict[str, Any]:
    """The request as httpx takes it, with no secret yet. Raises `Invalid` for arguments that do not fit."""
    spec, arguments = tool.http, map_text(arguments, well_formed)
    url = paths.fill(paths.with_caller(spec["url"], caller), arguments, Styles(spec, "path"))
    query, body = _query_and_body(spec, arguments, caller)
    if len(url := _with_query(url, query, spec)) > MAX_URL_LENGTH:
        raise Invalid({"arguments": f"They make a URL of over {MAX_URL_LENGTH} characters. Send less."})
    request = {"method": spec["method"], "url": url, "headers": _plain_headers(spec, arguments, caller)}
    if body is ABSENT:
        return request
    styles, named = Styles(spec, "body"), _names_in(spec.get("body"))
    match spec.get("encoding", "json"):
        case "form":
            request["headers"].setdefault("Content-Type", "application/x-www-form-urlencoded")
            return {
                **request,
                "content": "&".join(url_encoded(_fields(body, "body"), styles, named)).encode(),
            }
        case "raw":
            if body is None:
                return request
            request["headers"]["Content-Type"], data = bodies.raw(
                body, request["headers"].get("Content-Type")
            )
            return {**request, "content": data}
        case "multipart":
            request["headers"]["Content-Type"], parts = bodies.multipart(_fields(body, "body"), styles, named)
            if not parts:
                del request["headers"]["Content-Type"]
            return {**request, "files": parts}
    if body is None:
        # To httpx, `json=None` means no body.
        request["headers"].setdefault("Content-Type", "application/json")
        return {**request, "content": b"null"}
    return {**request, "json": body}


def left_out(tool: Tool, arguments: dict[str, Any], caller: dict[str, Any]) -> list[str]:
    """The fields that are empty lists with no style, for which nothing can be sent.

    A name that the tool does not define may be content, and is given as `*`.
    """
    spec, has_fields = tool.http, tool.http.get("encoding") in ("form", "multipart")
    if not (has_fields or spec["method"] in _WITHOUT_BODY or spec.keys() & {"query", "cookies"}):
        return []
    query, body = _query_and_body(spec, map_text(arguments, well_formed), caller)
    cookies = render(spec.get("cookies", {}), {**caller, "args": arguments}, "http.cookies")
    parts = {"query": query, "cookies": cookies, "body": body if has_fields and body is not ABSENT else {}}
    defined = {*tool.input_schema.get("properties", {})}.union(*(_names_in(spec.get(one)) for one in parts))
    empty = (name for part, fields in parts.items() for name in unsent(fields, Styles(spec, part)))
    return sorted({name if name in defined else OTHERS for name in empty})


def preview(tool: Tool, arguments: dict[str, Any], caller: dict[str, Any]) -> dict[str, Any]:
    request = prepare(tool, arguments, caller)
    shown = {"method": request["method"], "url": request["url"]}
    names = [*tool.http.get("headers", {}), *(["Cookie"] if "cookies" in tool.http else [])]
    if headers := {name: request["headers"][name] for name in names if name in request["headers"]}:
        shown["headers"] = headers
    body = _query_and_body(tool.http, map_text(arguments, well_formed), caller)[1]
    return shown if body is ABSENT else {**shown, "body": body}


async def send(
    tool: Tool,
    secret_ids: Mapping[str, str],
    attempt: Attempt,
    arguments: dict[str, Any],
    *,
    caller: dict[str, Any],
) -> tuple[Any, list[File]]:
    request = await compute_on(arguments, prepare, tool, arguments, caller)
    for name, value in _secret_headers(tool, secret_ids, attempt).items():
        _add_header(request["headers"], name, value)
    if request["method"] != "GET":
        request["headers"]["Idempotency-Key"] = attempt.idempotency_key
    async with attempt.client.stream(**request) as response:
        result, files = await answers.result_of(response)
    if response.status_code == 303 and tool.effect == Effect.IDEMPOTENT:
        message = (
            f"{tool.ref} answered 303, so it was carried out. Its result is elsewhere, and is not fetched."
        )
        raise Failure(
            AttemptResult.UNUSABLE, SoitError(Code.TOOL_ERROR, message, {"status": 303, "body": result})
        )
    if not response.is_success:
        status = response.status_code
        hint = (
            "Redirects are not followed: give the tool the final URL."
            if status < 400
            else "That says nothing of the server behind the gateway."
            if result_of_status(status) is AttemptResult.UNKNOWN
            else "The details have its reply."
        )
        error = SoitError(
            Code.TOOL_ERROR, f"{tool.ref} answered {status}. {hint}", {"status": status, "body": result}
        )
        failure = await token_failure(attempt.token, response, error) or Failure.of_answer(response, error)
        failure.files = files
        raise failure
    return result, files


def offered_schema(tool: Tool) -> dict[str, Any]:
    """The tool's schema, with the arguments that its request uses and the schema does not mention."""
    schema = tool.input_schema
    if tool.http is None or schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return dict(schema)
    known, in_path = schema.get("properties", {}), paths.placeholders(tool.http["url"])
    templated = arguments_in([tool.http.get(part) for part in ("headers", "cookies", "query", "body")])
    implied = {**{name: {} for name in templated}, **{name: {"type": "string"} for name in in_path}}
    if not (missing := {name: rule for name, rule in implied.items() if name not in known}):
        return dict(schema)
    required = [*schema.get("required", []), *(name for name in in_path if name in missing)]
    return {**schema, "properties": {**known, **missing}, "required": list(dict.fromkeys(required))}


def arguments_in(template: Any) -> list[str]:
    return [
        match[1] or match[2] for _, source in expressions_in(template) for match in _ARGUMENT.finditer(source)
    ]


def _query_and_body(
    spec: dict[str, Any], arguments: dict[str, Any], caller: dict[str, Any]
) -> tuple[dict[str, Any], Any]:
    rendered = {
        part: render(spec[part], {**caller, "args": arguments}, f"http.{part}")
        for part in ("query", "body")
        if part in spec
    }
    outside_the_body = [spec.get(part) for part in ("query", "headers", "cookies")]
    sources = [source for _, source in expressions_in(outside_the_body)]
    used = {*paths.placeholders(spec["url"]), *arguments_in(outside_the_body)}
    others = {name: value for name, value in arguments.items() if name not in used}
    # Many servers merge the query with the body, and let the body win.
    if "body" not in spec and (stand_ins := others.keys() & identity.names_in_query(spec)):
        raise Invalid({f"arguments.{min(stand_ins)}": "The tool fills this in by itself. Leave it out."})
    if spec["method"] in _WITHOUT_BODY and not rendered:
        return others, ABSENT
    has_no_body = spec["method"] in _WITHOUT_BODY or (rendered and (not others or "args" in sources))
    query = rendered.get("query", ABSENT)
    return {} if query is ABSENT else _fields(query, "query"), rendered.get(
        "body", ABSENT if has_no_body else others
    )


def _fields(value: Any, part: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Invalid({f"http.{part}": "The template must give names, each with its value."})
    return value


def _names_in(template: Any) -> set[str]:
    return set(template) if isinstance(template, dict) else set()


def _with_query(url: str, values: dict[str, Any], spec: dict[str, Any]) -> str:
    fixed = urlsplit(url).query
    fixed_names = [name for name, _ in parse_qsl(fixed, keep_blank_values=True)]
    for name in fixed_names:
        if name in values:
            raise Invalid({f"arguments.{name}": "The tool's URL fixes this parameter. Leave it out."})
    pairs = url_encoded(values, Styles(spec, "query"), {*fixed_names, *_names_in(spec.get("query"))})
    return f"{url.removesuffix('?')}{'&' if fixed else '?'}{'&'.join(pairs)}" if pairs else url


def _plain_headers(spec: dict[str, Any], arguments: dict[str, Any], caller: dict[str, Any]) -> httpx.Headers:
    headers = httpx.Headers({"Accept": "application/json, */*;q=0.8"})
    templates = {name: value for name, value in spec.get("headers", {}).items() if isinstance(value, str)}
    values, styles = {**caller, "args": arguments}, Styles(spec, "headers")
    for name, value in render(templates, values, "http.headers").items():
        text = in_header(value, style) if (style := styles.of(name)) else as_text(value)
        if not (text.isascii() and text.isprintable()):
            raise Invalid({f"http.headers.{name}": "A header can hold only printable ASCII, on one line."})
        if value is not None:
            headers[name] = text.strip()
    if "cookies" in spec:
        cookies = render(spec["cookies"], values, "http.cookies")
        if pairs := url_encoded(cookies, Styles(spec, "cookies"), _names_in(spec["cookies"])):
            _add_header(headers, "Cookie", "; ".join(pairs))
    return headers


def _add_header(headers: httpx.Headers, name: str, value: str) -> None:
    """Sets a header. All cookies share one, in which those that are added last come first."""
    others = headers.get(name) if name.lower() == "cookie" else None
    headers[name] = f"{value}; {others}" if others else value


def _secret_headers(tool: Tool, secret_ids: Mapping[str, str], attempt: Attempt) -> dict[str, str]:
    """The headers that carry secrets.

    Only the definition names them, never a `secret_id` in the arguments.
    """
    headers = {
        name: (reference.get("prefix", "") + attempt.header_value(secret_ids[reference["secret_id"]])).strip()
        for name, reference in tool.secret_headers.items()
    }
    return headers | auth_header(tool.auth, lambda name: attempt.secrets[secret_ids[name]], attempt.token)
