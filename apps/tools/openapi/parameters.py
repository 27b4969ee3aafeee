"""Makes an argument of each of an operation's parameters."""

from typing import Any

from apps.core.data.redaction import is_sensitive
from apps.secrets.headers import OWN_HEADERS
from apps.tools.http.styles import is_json
from apps.tools.openapi.description import Unsupported, flag
from apps.tools.openapi.drafts import Draft

#: The part of a tool's request for each place that a parameter can be in.
_PARTS = {"path": "path", "query": "query", "header": "headers", "cookie": "cookies"}
# OpenAPI says to ignore the first two. The others are ours to set.
_SET_FOR_YOU = ("accept", "content-type", *OWN_HEADERS)


def add_parameters(
    draft: Draft, parameters: list[dict[str, Any]], in_path: list[str], credentials: set[tuple[str, str]]
) -> None:
    """`in_path` has the names of the path's placeholders. `credentials` is as `Security` has it."""
    declared = {one["name"]: one for one in parameters if one["in"] == "path"}
    # The path's come first, since their arguments cannot be renamed.
    for name in dict.fromkeys(in_path):
        _add(draft, {"name": name, "in": "path", **declared.pop(name, {"schema": {"type": "string"}})})
    draft.warnings += [f"The path has no place for {name[:100]}, so it is left out." for name in declared]
    for parameter in parameters:
        place, name = parameter["in"], parameter["name"]
        if place not in _PARTS:
            raise Unsupported(
                f"{name[:100]} is in {str(place)[:40]!r}, which is not a place for a parameter."
            )
        if place == "path" or (place, name.lower()) in credentials:
            continue
        if place == "header" and (name.lower() in _SET_FOR_YOU or name.lower().startswith("proxy-")):
            draft.warnings.append(f"The header {name[:100]} is not an argument: SOIT decides it.")
        elif place == "header" and is_sensitive(name):
            draft.warnings.append(
                f"The header {name[:100]} is a credential, so it is not an argument. Send it from a secret."
            )
        else:
            _add(draft, parameter)


def _add(draft: Draft, parameter: dict[str, Any]) -> None:
    place, name = parameter["in"], parameter["name"]
    part, schema = _PARTS[place], parameter.get("schema", {})
    if parameter.get("content"):
        media, content = next(iter(parameter["content"].items()))
        schema = (content or {}).get("schema", {})
        if is_json(media):
            draft.http["styles"].append({"part": part, "name": name, "content_type": "application/json"})
        else:
            schema = as_written_text(draft, name, media, schema)
    else:
        draft.add_style(part, name, parameter, schema)
    template = draft.add_argument(
        name if place == "path" else draft.free_name(name, place),
        schema,
        about=parameter.get("description"),
        is_required=place == "path" or bool(flag(parameter, "required")),
    )
    if place != "path":
        draft.http[part][name] = template


def as_written_text(draft: Draft, name: str, media: str, schema: Any) -> Any:
    """The schema of a value in a format, such as XML, that the caller must write out."""
    types = draft.description.types_of(schema)
    if types and not types & {"array", "object"}:
        return schema
    text = {"type": "string", "description": f"Text in the format {media[:100]}."}
    if not types:
        return text
    draft.warnings.append(
        f"The caller must write {name[:100]} as {media[:100]}. That text is not checked against its schema."
    )
    return {**text, "contentMediaType": media, "contentSchema": schema}
