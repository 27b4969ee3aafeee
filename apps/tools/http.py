"""Turns a tool's arguments into an HTTP request, and its answer into a result."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from apps.core.errors import Code, Invalid, SoitError
from apps.core.text import map_text, well_formed
from apps.egress.replies import parsed
from apps.ports import Attempt, Failure
from apps.tools import paths
from apps.tools.models import Tool

MAX_URL_LENGTH = 16_000
_WITHOUT_BODY = ("GET", "DELETE")


def prepare(tool: Tool, arguments: dict[str, Any]) -> tuple[str, dict[str, Any] | None]:
    """The URL and the JSON body. Raises `Invalid` for arguments that do not fit."""
    template = tool.http["url"]
    url, used = paths.fill(template, arguments), paths.placeholders(template)
    others = map_text({name: value for name, value in arguments.items() if name not in used}, well_formed)
    body = others
    if tool.http["method"] in _WITHOUT_BODY:
        url, body = _with_query(url, others), None
    if len(url) > MAX_URL_LENGTH:
        raise Invalid({"arguments": f"They make a URL of over {MAX_URL_LENGTH} characters. Send less."})
    return url, body


async def send(tool: Tool, secret_ids: Mapping[str, str], attempt: Attempt, arguments: dict[str, Any]) -> Any:
    method = tool.http["method"]
    url, body = prepare(tool, arguments)
    headers = {"Accept": "application/json, */*;q=0.8"}
    if method != "GET":
        headers["Idempotency-Key"] = attempt.idempotency_key
    if auth := tool.auth:
        value = attempt.header_value(secret_ids[auth["secret_id"]])
        headers |= (
            {auth["header"]: value} if auth["type"] == "api_key" else {"Authorization": f"Bearer {value}"}
        )

    async with attempt.client.stream(method, url, json=body, headers=headers) as response:
        result = await parsed(response)
    if not response.is_success:
        status = response.status_code
        hint = (
            "Redirects are not followed: give the tool the final URL."
            if status < 400
            else "The details have its reply."
        )
        error = SoitError(
            Code.TOOL_ERROR, f"{tool.ref} answered {status}. {hint}", {"status": status, "body": result}
        )
        raise Failure.of_answer(response, error)
    return result


def _with_query(url: str, values: dict[str, Any]) -> str:
    fixed = urlsplit(url).query
    for name, _ in parse_qsl(fixed, keep_blank_values=True):
        if name in values:
            raise Invalid({f"arguments.{name}": "The tool's URL fixes this parameter. Leave it out."})
    pairs = [
        (name, paths.as_parameter(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return f"{url.removesuffix('?')}{'&' if fixed else '?'}{urlencode(pairs)}" if pairs else url
