"""Converts each operation of an OpenAPI description into a tool's definition. No I/O."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from apps.core.data.canonical import digest
from apps.core.data.redaction import is_sensitive
from apps.core.errors import Invalid
from apps.secrets.headers import OWN_HEADERS
from apps.tools.http.fields import METHODS
from apps.tools.openapi.schemas import Schemas, Unsupported, follow

_ENCODINGS = {"json": "json", "x-www-form-urlencoded": "form", "multipart/form-data": "multipart"}
# OpenAPI says to ignore the first three. The others are ours to set.
_NOT_ARGUMENTS = ("accept", "content-type", "authorization", *OWN_HEADERS)


@dataclass(frozen=True)
class Operation:
    #: Its `operationId`, or else its method and path.
    id: str
    method: str
    path: str
    summary: str
    #: The tool's definition, without `name` and `auth`. None if the operation has a `problem`.
    tool: dict[str, Any] | None
    problem: str = ""

    def name_with(self, prefix: str) -> str:
        name = re.sub(r"[^A-Za-z0-9-]+", "_", prefix + self.id).strip("_-") or "operation"
        return name if len(name) <= 64 else f"{name[:55]}_{digest(name)[:8]}"


def operations_of(document: Any, base_url: str = "") -> list[Operation]:
    if not (isinstance(document, dict) and str(document.get("openapi", "")).startswith("3")):
        is_swagger = isinstance(document, dict) and "swagger" in document
        hint = " This is Swagger 2: convert it first." if is_swagger else ""
        raise Invalid(
            {"document": f"Expected an OpenAPI 3 description, which starts with 'openapi: 3'.{hint}"}
        )
    paths, found = document.get("paths"), []
    for path, given in paths.items() if isinstance(paths, dict) else ():
        try:
            item = follow(document, given)
        except Unsupported as why:
            found.append(Operation(path, "", path, "", None, str(why)))
            continue
        for method in METHODS if isinstance(item, dict) and path.startswith("/") else ():
            if isinstance(operation := item.get(method.lower()), dict):
                found.append(_read(document, base_url, method, path, item, operation))
    return found


def _read(
    document: dict[str, Any], base_url: str, method: str, path: str, item: Any, operation: Any
) -> Operation:
    facts = (
        str(operation.get("operationId") or f"{method} {path}"),
        method,
        path,
        str(operation.get("summary") or ""),
    )
    try:
        url = (base_url or _server_url(operation, item, document)).rstrip("/") + quote(
            path, safe="/{}:@!$&'()*+,;=%"
        )
        return Operation(*facts, _tool(document, method, url, item, operation))
    except Unsupported as why:
        return Operation(*facts, None, str(why))
    except (AttributeError, TypeError, LookupError, RecursionError):
        return Operation(*facts, None, "Its description is malformed.")


def _server_url(*places: dict[str, Any]) -> str:
    server: Any = next((place["servers"][0] for place in places if place.get("servers")), {"url": ""})
    url = re.sub(r"\{([^{}]+)\}", lambda name: str(server["variables"][name[1]]["default"]), server["url"])
    if not url.startswith(("http://", "https://")):
        raise Unsupported("The description names no server by a whole URL. Give base_url.")
    return url


def _tool(document: dict[str, Any], method: str, url: str, item: Any, operation: Any) -> dict[str, Any]:
    schemas = Schemas(document)
    http: dict[str, Any] = {"method": method, "url": url, "query": {}, "headers": {}}
    properties: dict[str, Any] = {}
    required: list[str] = []
    for place, name, parameter in _parameters(document, item, operation):
        is_needed = place == "path" or parameter.get("required") is True
        argument = name if place == "path" else re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        argument = (
            f"{place}_{argument}"
            if argument in properties or (argument == "body" and place != "path")
            else argument
        )
        schema = schemas.convert(parameter.get("schema", {}))
        if _is_of("array", schema) and (place != "query" or parameter.get("explode") is False):
            schema = {"type": "string", "description": "Values, with commas between them."}
        about = " ".join(filter(None, [parameter.get("description"), schema.get("description")]))
        properties[argument] = {**schema, **({"description": about} if about else {})}
        required += [argument] if is_needed else []
        if place != "path":
            http["query" if place == "query" else "headers"][name] = f"{{{{ args[{json.dumps(argument)}] }}}}"
    if method != "GET" and (body := follow(document, operation.get("requestBody"))):
        argument = "request_body" if "body" in properties else "body"
        media, http["encoding"] = _encoding(body["content"])
        schema = schemas.convert(body["content"][media].get("schema", {}))
        properties[argument] = _with_files(schema) if http["encoding"] == "multipart" else schema
        http["body"] = f"{{{{ args.{argument} }}}}"
        required += [argument] if body.get("required") is True else []
        if http["encoding"] == "json" and media != "application/json" and "*" not in media:
            http["headers"]["Content-Type"] = media
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    texts = dict.fromkeys(
        str(operation[part]).strip() for part in ("summary", "description") if operation.get(part)
    )
    return {
        "description": "\n\n".join(texts)[:10_000],
        "effect": "read" if method == "GET" else "write",
        "input_schema": {**schema, **({"$defs": schemas.definitions} if schemas.definitions else {})},
        # An empty query keeps a request with no body from being given one.
        "http": {
            part: value for part, value in http.items() if value or (part == "query" and "body" not in http)
        },
    }


def _parameters(document: dict[str, Any], item: Any, operation: Any) -> Iterator[tuple[str, str, Any]]:
    """The parameters that become arguments, path parameters first."""
    listed = (
        follow(document, one) for one in [*item.get("parameters", []), *operation.get("parameters", [])]
    )
    by_place = {(one["in"], one["name"]): one for one in listed}
    for (place, name), parameter in sorted(by_place.items(), key=lambda one: one[0][0] != "path"):
        if (name.lower() in _NOT_ARGUMENTS or is_sensitive(name)) and place == "header":
            continue
        schema = follow(document, parameter.get("schema", {}))
        is_plain = (
            place != "cookie"
            and "content" not in parameter
            and parameter.get("style", "form") in ("form", "simple")
        )
        if is_plain and not _is_of("object", schema):
            yield place, name, parameter
        elif (
            is_plain and place == "query" and parameter.get("explode") is not False and "properties" in schema
        ):
            # Each of its properties is a parameter of its own.
            needed = schema.get("required", []) if parameter.get("required") is True else []
            for part, rule in schema["properties"].items():
                yield place, part, {"schema": rule, "required": part in needed}
        elif place == "path" or parameter.get("required") is True:
            raise Unsupported(f"The parameter {name} is a cookie, or has a style that is not supported.")


def _is_of(kind: str, schema: dict[str, Any]) -> bool:
    kinds = [one.get("type") for one in [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]]
    return any(kind in (one if isinstance(one, list) else [one]) for one in kinds)


def _with_files(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_files, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and (schema.get("format") == "binary" or "contentMediaType" in schema):
        parts = {
            name: {"type": "string"} for name in ("filename", "content", "content_base64", "content_type")
        }
        about = f"{schema.get('description', 'A file.')} Give content or content_base64."
        return {"type": "object", "description": about, "properties": parts, "required": ["filename"]}
    return {key: _with_files(value) for key, value in schema.items()}


def _encoding(content: dict[str, Any]) -> tuple[str, str]:
    for sign, encoding in {**_ENCODINGS, "*/*": "json"}.items():
        if media := next((one for one in content if sign in one), None):
            return media, encoding
    raise Unsupported("Its body is neither JSON nor a form.")
