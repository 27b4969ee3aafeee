"""A tool's arguments and request, while they are gathered from one operation."""

import json
import re
from typing import Any

from apps.tools.http.styles import SEPARATORS, STYLES_IN
from apps.tools.openapi.description import Description, Unsupported, flag
from apps.tools.openapi.schemas import Converted, Schemas

_CONTAINERS = {"array", "object"}
#: Each says that a path's parameter is not percent-encoded.
_KEEP_SLASHES = ("allowReserved", "x-ms-skip-url-encoding", "x-multi-segment")


class Draft:
    def __init__(self, description: Description, schemas: Schemas) -> None:
        self.description, self._schemas = description, schemas
        #: The tool's `http`, but for its method and URL.
        self.http: dict[str, Any] = {"query": {}, "headers": {}, "cookies": {}, "styles": []}
        self.warnings: list[str] = []
        self._properties: dict[str, Any] = {}
        self._required: list[str] = []
        self._parts: list[Converted] = []

    def free_name(self, name: str, place: str) -> str:
        """A name for a parameter's argument that every model's provider accepts."""
        argument = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:56]
        if argument in self._properties or (argument == "body" and place != "request"):
            argument = f"{place}_{argument}"
        return f"{argument}_{len(self._properties)}" if argument in self._properties else argument

    def add_argument(self, name: str, schema: Any, *, about: Any, is_required: bool) -> str:
        """Returns the template that gives the argument's value."""
        self._parts.append(converted := self._schemas.convert(schema))
        rule = converted.schema if isinstance(converted.schema, dict) else {}
        texts = dict.fromkeys(str(text) for text in (about, rule.get("description")) if text)
        self._properties[name] = {**rule, **({"description": " ".join(texts)} if texts else {})}
        self._required += [name] if is_required else []
        return "{{ args.body }}" if name == "body" else f"{{{{ args[{json.dumps(name)}] }}}}"

    def add_style(self, part: str, name: str, given: dict[str, Any], schema: Any) -> None:
        """Takes `style`, `explode` and `allowReserved` from a parameter or from a field's encoding."""
        usual = STYLES_IN[part][0]
        style = given.get("style") or usual
        # Descriptions often give a header or a path the query's default, and mean a plain value.
        types = self.description.types_of(schema)
        is_scalar = bool(types) and not types & _CONTAINERS
        if style not in STYLES_IN[part] and not (is_scalar and style in ("form", "simple")):
            raise Unsupported(f"{name[:100]} has the style {str(style)[:40]!r}, which cannot be used there.")
        entry: dict[str, Any] = {"style": style if style in STYLES_IN[part] else usual}
        if (explode := flag(given, "explode")) is not None and style != "deepObject" and not is_scalar:
            entry |= {"explode": explode} if explode != (style == "form") else {}
        if style in SEPARATORS and part in ("path", "headers"):
            entry.pop("explode", None)
        if flag(given, "allowReserved") and part in ("query", "body"):
            entry["allow_reserved"] = True
        if part == "path" and any(flag(given, key) for key in _KEEP_SLASHES):
            self.warnings.append(
                f"A slash in {name[:100]} is sent as %2F, so that no value can lead to another route. If "
                "the API refuses that, give the tool's URL a placeholder for each part."
            )
        if style != "deepObject" and self._is_nested(schema):
            self.warnings.append(
                f"The style of {name[:100]} does not say how to send the lists or objects inside it. "
                "Each is sent as JSON."
            )
        # With no style, an empty list would be left out, and a number might get an exponent.
        if entry != {"style": usual} or not is_scalar or "number" in types:
            self.http["styles"].append({"part": part, "name": name, **entry})

    def input_schema(self) -> dict[str, Any]:
        schema = {
            "type": "object",
            "properties": self._properties,
            "required": self._required,
            "additionalProperties": False,
        }
        schema, warnings = self._schemas.with_definitions(schema, self._parts)
        self.warnings += warnings
        return schema

    def _is_nested(self, schema: Any) -> bool:
        inner = [self.description.items_of(schema), *self.description.properties_of(schema).values()]
        return any(self.description.types_of(one) & _CONTAINERS for one in inner)
