"""An API's description, and the references within it. No external `$ref` is fetched."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from django.utils.functional import cached_property

from apps.core.errors import Invalid

#: Operations can share parts without end, so the work on them is counted. A step takes about a microsecond.
MAX_STEPS = 10_000_000
_OF_OBJECTS = {"properties", "additionalProperties"}


class Unsupported(Exception):
    """Its message says why an operation cannot become a tool."""


def flag(given: dict[str, Any], key: str) -> bool | None:
    """A field that is true or false, also if it is quoted or spelled as older YAML allows."""
    if (value := given.get(key)) is None:
        return None
    if (word := str(value).lower()) not in ("true", "yes", "false", "no"):
        raise Unsupported(f"It has {key}: {str(value)[:40]!r}, which must be true or false.")
    return word in ("true", "yes")


class Description:
    def __init__(self, document: Any) -> None:
        self.root: dict[str, Any] = document if isinstance(document, dict) else {}
        self.is_swagger = str(self.root.get("swagger", "")).startswith("2")
        if not (self.is_swagger or str(self.root.get("openapi", "")).startswith("3")):
            message = "Expected an OpenAPI 3 or Swagger 2 description, with the key 'openapi' or 'swagger'."
            raise Invalid({"document": message})
        self._steps = 0

    def count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Unsupported("The description has too much to read at once. Split it into smaller ones.")

    def follow(self, value: Any) -> Any:
        for _ in range(20):
            self.count(1)
            if not (isinstance(value, dict) and "$ref" in value):
                return value
            value = self.target(value["$ref"])
        raise Unsupported("A $ref leads round in a circle.")

    def target(self, ref: Any) -> Any:
        if not (isinstance(ref, str) and ref.startswith("#")):
            raise Unsupported(
                f"It refers to {str(ref)[:100]!r}, outside the document. Bundle the description first."
            )
        self.count(5 + len(ref) // 20)
        found: Any = self.root
        try:
            if not ref.startswith("#/"):
                return self._anchors[ref[1:]]
            for part in unquote(ref[2:]).split("/"):
                key = part.replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) else key]
        except (LookupError, TypeError, ValueError):
            raise Unsupported(f"It refers to {ref[:100]!r}, which the document does not have.") from None
        return found

    def variants(self, schema: Any) -> Iterator[dict[str, Any]]:
        """Yields a schema, and each that it takes in by `$ref`, `allOf`, `anyOf` or `oneOf`, at any depth."""
        pending, seen = [schema], set()
        while pending:
            self.count(3)
            if isinstance(one := pending.pop(), dict) and id(one) not in seen:
                seen.add(id(one))
                yield one
                pending += [inner for key in ("oneOf", "anyOf", "allOf") for inner in one.get(key) or ()]
                pending += [self.target(one["$ref"])] if "$ref" in one else []

    def types_of(self, schema: Any) -> set[str]:
        """The JSON types that a schema names or implies, other than null."""
        found = set()
        for one in self.variants(schema):
            named = one.get("type") or (
                "array" if "items" in one else "object" if one.keys() & _OF_OBJECTS else None
            )
            found |= {kind for kind in (named if isinstance(named, list) else [named]) if kind}
        return found - {"null"}

    def properties_of(self, schema: Any) -> dict[str, Any]:
        found = [pair for one in self.variants(schema) for pair in (one.get("properties") or {}).items()]
        self.count(len(found))
        return dict(found)

    def items_of(self, schema: Any) -> Any:
        return next((one["items"] for one in self.variants(schema) if "items" in one), None)

    @cached_property
    def _anchors(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        pending: list[Any] = [self.root]
        while pending:
            if isinstance(value := pending.pop(), dict):
                names = (value.get(key) for key in ("$anchor", "$dynamicAnchor"))
                found |= {name: value for name in names if isinstance(name, str)}
                pending += value.values()
            elif isinstance(value, list):
                pending += value
        return found
