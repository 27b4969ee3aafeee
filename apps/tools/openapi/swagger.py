"""Rewrites the parts of a Swagger 2 description as OpenAPI 3 has them."""

from typing import Any

from apps.tools.openapi.description import Unsupported, flag

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
#: Each `collectionFormat` but `multi`: its style, and what stands between the items.
_FORMATS = {
    "csv": (None, "commas"),
    "ssv": ("spaceDelimited", "spaces"),
    "tsv": ("tabDelimited", "tabs"),
    "pipes": ("pipeDelimited", "| signs"),
}
_NOT_OF_A_SCHEMA = ("name", "in", "required", "description", "schema")


def server_url(root: dict[str, Any], operation: dict[str, Any]) -> str:
    schemes = operation.get("schemes") or root.get("schemes") or ["https"]
    base_path = "/" + (root.get("basePath") or "").lstrip("/")
    if not root.get("host"):
        return base_path
    if not {"http", "https"} & set(schemes):
        raise Unsupported("It is served by neither HTTP nor HTTPS.")
    return f"{'https' if 'https' in schemes else 'http'}://{root['host'].rstrip('/')}{base_path}"


def parameters_and_body(
    root: dict[str, Any], operation: dict[str, Any], parameters: list[dict[str, Any]]
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    consumes = operation.get("consumes", root.get("consumes")) or []
    consumes = [consumes] if isinstance(consumes, str) else consumes
    bodies = [one for one in parameters if one["in"] == "body"]
    fields = [one for one in parameters if one["in"] == "formData"]
    others = [
        {**one, "schema": _schema(one), **_style(one)}
        for one in parameters
        if one["in"] not in ("body", "formData")
    ]
    if len(bodies) + bool(fields) > 1:
        raise Unsupported("It describes more than one body.")
    if bodies:
        content = {
            media: {"schema": bodies[0].get("schema", {})} for media in consumes or ["application/json"]
        }
        return others, {**bodies[0], "content": content}
    return others, _form(fields, consumes) if fields else None


def _form(fields: list[dict[str, Any]], consumes: list[str]) -> dict[str, Any]:
    offered = {media.partition(";")[0].strip().lower() for media in consumes}
    has_files = any("file" in (one.get("type"), one.get("items", {}).get("type")) for one in fields)
    media = _MULTIPART if has_files or (_MULTIPART in offered and _FORM not in offered) else _FORM
    required = [one["name"] for one in fields if flag(one, "required")]
    schema = {
        "type": "object",
        "properties": {
            one["name"]: {**_schema(one), "description": one.get("description")} for one in fields
        },
        "required": required,
    }
    encoding = {one["name"]: _style(one) for one in fields}
    return {"required": bool(required), "content": {media: {"schema": schema, "encoding": encoding}}}


def _schema(parameter: dict[str, Any]) -> Any:
    schema = {key: value for key, value in parameter.items() if key not in _NOT_OF_A_SCHEMA}
    if (inner := schema.get("items", {})).get("type") == "array":
        between = _format_of(inner)[1]
        schema["items"] = {"type": "string", "description": f"Values, with {between} between them."}
    elif inner and any(not isinstance(one, list) for one in schema.get("enum") or ()):
        # Generators put the items' choices on the list, which no list could then match.
        schema["items"] = {"enum": schema.pop("enum"), **inner}
    # Swagger 2 allows `schema` only for a body, but generators write it elsewhere too.
    return schema if "type" in schema else parameter.get("schema", schema)


def _style(parameter: dict[str, Any]) -> dict[str, Any]:
    is_files = parameter.get("items", {}).get("type") == "file"
    if parameter.get("type") != "array" or parameter.get("collectionFormat") == "multi" or is_files:
        return {}
    style = _format_of(parameter)[0]
    return {"explode": False, **({"style": style} if style else {})}


def _format_of(parameter: dict[str, Any]) -> tuple[str | None, str]:
    if (name := parameter.get("collectionFormat") or "csv") not in _FORMATS:
        raise Unsupported(f"It has the collectionFormat {name[:40]!r}, which cannot be used there.")
    return _FORMATS[name]
