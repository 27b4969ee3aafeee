"""Makes an argument of an operation's request body, and says how it is encoded."""

import re
from collections.abc import Callable
from typing import Any

from apps.tools.http.styles import MEDIA_TYPE, is_json
from apps.tools.openapi.description import Description, Unsupported, flag
from apps.tools.openapi.drafts import Draft
from apps.tools.openapi.parameters import as_written_text

_JSON, _FORM, _MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
_BYTES = "application/octet-stream"
_TEXT = re.compile(r"text/.*|.*[/+-](xml|yaml|json|ndjson|jsonl|jsonlines|json-seq|graphql|sql|csv|jwt)")
_OTHER_CHARSET = re.compile(r"""charset=(?!"?utf-?8\b)[^;]*""", re.IGNORECASE)
_STYLE_FIELDS = {"style", "explode", "allowReserved"}


def add_body(draft: Draft, method: str, body: dict[str, Any]) -> None:
    description = draft.description
    content = {media: one or {} for media, one in body["content"].items()}
    description.count(10 * len(content))
    if all(_is_empty(description, media, one) for media, one in content.items()):
        return
    if method == "GET":
        if flag(body, "required"):
            raise Unsupported("It needs a body, which a GET cannot have.")
        draft.warnings.append("Its body is left out, because a GET cannot have one.")
        return
    media = min(content, key=lambda one: _rank(description, one, content[one]))
    schema, encodings = content[media].get("schema", {}), content[media].get("encoding") or {}
    draft.http["encoding"] = encoding = _encoding(description, media, schema)
    if encoding == "raw":
        schema = _raw(draft, media, content)
    elif encoding == "json":
        if media != _JSON and "*" not in media:
            _set_content_type(draft, media)
    else:
        schema = _form(draft, schema, encodings)
    draft.http["body"] = draft.add_argument(
        draft.free_name("body", "request"),
        schema,
        about=body.get("description"),
        is_required=bool(flag(body, "required")),
    )


def _bare(media: str) -> str:
    return media.partition(";")[0].strip().lower()


def _is_empty(description: Description, media: str, content: dict[str, Any]) -> bool:
    """Whether it is a form that can have no field."""
    schema = description.follow(content.get("schema"))
    return (
        _bare(media) == _FORM
        and isinstance(schema, dict)
        and schema.get("additionalProperties") is False
        and not (schema.get("patternProperties") or description.properties_of(schema))
    )


def _encoding(description: Description, media: str, schema: Any) -> str:
    bare = _bare(media)
    if bare in (_FORM, _MULTIPART):
        is_text = description.types_of(schema) == {"string"}
        return "multipart" if bare == _MULTIPART else "raw" if is_text else "form"
    may_be_json = is_json(bare) or bare in ("*/*", "application/*")
    return "json" if may_be_json and not _is_binary(description, schema) else "raw"


def _rank(description: Description, media: str, content: dict[str, Any]) -> tuple[int, bool, bool]:
    """Lowest for the type that carries the most, with the least left to the caller."""
    schema = content.get("schema", {})
    encoding = _encoding(description, media, schema)
    has_files = encoding == "multipart" and _with_files(description, schema, {}) is not schema
    order = 0 if has_files else ["json", "form", "multipart", "raw"].index(encoding) + 1
    is_unusable = encoding == "raw" and _bare(media).startswith("multipart/")
    return 9 if is_unusable else order, "*" in media, _bare(media) != _JSON


def _set_content_type(draft: Draft, media: str) -> None:
    # A header is a template, so it must have no braces.
    if not MEDIA_TYPE.fullmatch(media) or "{" in media:
        raise Unsupported(f"Its body's type, {media[:100]!r}, is not a media type.")
    if _OTHER_CHARSET.search(media):
        draft.warnings.append(f"Its body is sent as UTF-8, and not as {media[:100]}.")
    draft.http["headers"]["Content-Type"] = _OTHER_CHARSET.sub("charset=utf-8", media)


def _raw(draft: Draft, media: str, content: dict[str, Any]) -> Any:
    description, schema = draft.description, content[media].get("schema", {})
    if _bare(media).startswith("multipart/"):
        raise Unsupported(f"Its body is {media[:100]}. Of the multipart types, only {_MULTIPART} is sent.")
    is_a_number_or_flag = description.types_of(schema) - {"string", "object", "array"}
    is_text_type = _TEXT.fullmatch(_bare(media)) or _bare(media) == _FORM
    is_text = is_text_type or is_a_number_or_flag or _is_base64(description, schema)
    if is_text and "*" not in media and not _is_binary(description, schema):
        _set_content_type(draft, media)
        return as_written_text(draft, "the body", media, schema)
    if description.types_of(schema) & {"object", "array"}:
        draft.warnings.append(f"The caller must encode the body as {media[:100]}, and it is not checked.")
    types = [one for one in content if not _bare(one).startswith("multipart/")]
    if types == [media] and "*" not in media:
        _set_content_type(draft, media)
        types = []
    return _file_schema(description, schema, types, is_named=False)


def _form(draft: Draft, schema: Any, encodings: dict[str, Any]) -> Any:
    """Adds the styles of a form's or a multipart body's fields, and returns its schema."""
    description, is_multipart = draft.description, draft.http["encoding"] == "multipart"
    if description.types_of(schema) - {"object"}:
        raise Unsupported("Its body is a form, but its schema is not an object with named fields.")
    rules = description.properties_of(schema)
    has_loose_keys = any(
        one and one.keys() & _STYLE_FIELDS and one.get("style") != "deepObject" for one in encodings.values()
    )
    for name in {**rules, **encodings}:
        rule, encoding = rules.get(name, {}), encodings.get(name) or {}
        types = description.types_of(rule)
        media = encoding.get("contentType") or ""
        if is_multipart and encoding.get("headers"):
            draft.warnings.append(f"The part {name[:100]} is sent without the headers that are described.")
        if is_multipart and _holds_files(description, rule, media):
            media = "" if _caller_chooses(media) else media
        elif encoding.keys() & _STYLE_FIELDS or (not media and types == {"number"}):
            reserved = {"allowReserved": False} if is_multipart else {}
            draft.add_style("body", name, {**encoding, **reserved}, rule)
            continue
        else:
            media = _type_of_a_field(draft, name, rule, media)
        if media and (is_multipart or is_json(media)):
            draft.http["styles"].append({"part": "body", "name": name, "content_type": media})
            if types == {"array"} and not is_multipart:
                draft.warnings.append(
                    f"Each item of {name[:100]} is sent as JSON by itself, not as one list."
                )
        elif types and "object" not in types and ("array" in types or has_loose_keys):
            # A field with a style is never left out for being empty, nor set by another field's keys.
            draft.http["styles"].append({"part": "body", "name": name})
    if not description.types_of(schema):
        schema = {"type": "object", "allOf": [schema]}
    return _with_files(description, schema, encodings) if is_multipart else schema


def _type_of_a_field(draft: Draft, name: str, rule: Any, described: str) -> str:
    description = draft.description
    types = description.types_of(rule)
    types = description.types_of(description.items_of(rule)) if types == {"array"} else types
    listed = [one.strip() for one in described.split(",") if one.strip() and "*" not in one]
    if types != {"object"}:
        return next(iter(listed), "")
    if listed and not any(map(is_json, listed)):
        draft.warnings.append(f"The field {name[:100]} is sent as JSON, and not as {described[:100]}.")
    # A form sends an object as JSON anyway.
    return next(filter(is_json, listed), _JSON) if draft.http["encoding"] == "multipart" else ""


def _caller_chooses(media: str) -> bool:
    """Whether a file's type must come with the file. As a style, JSON would encode the file's object."""
    return "," in media or "*" in media or is_json(media)


def _is_base64(description: Description, schema: Any) -> bool:
    variants = description.variants(schema)
    return any(one.get("format") in ("byte", "base64") or "contentEncoding" in one for one in variants)


def _is_binary(description: Description, schema: Any) -> bool:
    return any(_is_a_file(one) for one in description.variants(schema))


def _is_a_file(schema: dict[str, Any]) -> bool:
    is_unencoded = "contentMediaType" in schema and "contentEncoding" not in schema
    return schema.get("type") == "file" or schema.get("format") == "binary" or is_unencoded


def _holds_files(description: Description, rule: Any, media: str) -> bool:
    """`media` is the part's `contentType`. In OpenAPI 3.1 that alone can say that it is a file."""
    if media and not description.types_of(rule) and not _TEXT.fullmatch(_bare(media)):
        return True
    items = (one.get("items") for one in description.variants(rule))
    return any(_is_binary(description, one) for one in (rule, *items))


def _with_files(description: Description, schema: Any, encodings: dict[str, Any]) -> Any:
    """A multipart body's schema, with an object for each file. If it has no file, it is the same object."""
    types = {name: (one or {}).get("contentType") or "" for name, one in encodings.items()}
    rules = description.properties_of(schema)
    if not any(_holds_files(description, rule, types.get(name, "")) for name, rule in rules.items()):
        return schema
    found = description.follow(schema)
    if "$ref" in schema and "properties" in schema:
        found = {**schema, "allOf": [found, *schema.get("allOf", ())]}
        del found["$ref"]
    result = _combining(found, lambda one: _with_files(description, one, encodings))
    result["properties"] = {
        name: _as_files(description, rule, types.get(name, ""))
        for name, rule in (found.get("properties") or {}).items()
    }
    return result


def _as_files(description: Description, rule: Any, media: str) -> Any:
    if not _holds_files(description, rule, media):
        return rule
    if _is_a_file(found := description.follow(rule)) or not _holds_files(description, rule, ""):
        media = media or found.get("contentMediaType", "")
        types = [one.strip() for one in media.split(",") if one.strip()]
        is_set = not _caller_chooses(media) and media != found.get("contentMediaType")
        return _file_schema(description, found, [] if is_set else types, is_named=True)
    result = _combining(found, lambda one: _as_files(description, one, media))
    return result | ({"items": _as_files(description, found["items"], media)} if "items" in found else {})


def _combining(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    keys = [key for key in ("allOf", "anyOf", "oneOf") if schema.get(key)]
    return {**schema, **{key: list(map(change, schema[key])) for key in keys}}


def _file_schema(
    description: Description, schema: Any, types: list[str], *, is_named: bool
) -> dict[str, Any]:
    """`types` are those that the caller chooses among. With none, the tool has the type."""
    about = next((one["description"] for one in description.variants(schema) if one.get("description")), "")
    properties: dict[str, Any] = {
        **({"filename": {"type": "string"}} if is_named else {}),
        "content": {"type": "string"},
        "content_base64": {"type": "string"},
        **({"content_type": {"type": "string"}} if types or is_named else {}),
    }
    if any("*" in one for one in types):
        properties["content_type"]["description"] = f"A type that fits {', '.join(types)}."
    elif types and types != [_BYTES]:
        properties["content_type"]["enum"] = types
    needs_a_type = bool(types) and not {_BYTES, "*/*", "application/*"} & set(types)
    return {
        "type": "object",
        "description": f"{about or 'A file.'} Give content or content_base64.",
        "properties": properties,
        "required": [*(["filename"] if is_named else []), *(["content_type"] if needs_a_type else [])],
        # Without its content, a file's object would be sent as JSON.
        "anyOf": [{"required": ["content"]}, {"required": ["content_base64"]}],
        "additionalProperties": False,
    }
