"""Reads the bodies of requests, with the liberties that real providers take."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import scim2_models as scim
from scim2_models import Context, InvalidPathException, InvalidSyntaxException, InvalidValueException

from apps.tenancy.models import name_key_of

R = TypeVar("R", bound=scim.Resource[Any])

MAX_NAME = 255
MAX_PATH = 1000


@dataclass(frozen=True)
class Operation:
    op: str
    path: str
    value: Any


def lowered(given: Any) -> dict[str, Any]:
    """The names of SCIM's attributes are not case-sensitive."""
    if not isinstance(given, dict):
        raise InvalidSyntaxException(detail="Expected a JSON object.")
    return {name.lower(): value for name, value in given.items()}


def resource(model: type[R], body: dict[str, Any]) -> R:
    """The resource of a POST or a PUT. Its read-only attributes are dropped, as RFC 7644 requires."""
    own = {name: value for name, value in body.items() if name.lower() not in ("id", "meta", "groups")}
    return model.model_validate(own, scim_ctx=Context.RESOURCE_CREATION_REQUEST)


def operations(body: dict[str, Any], *, most: int) -> list[Operation]:
    """A PATCH's operations. One with no path becomes one for each attribute that its value names."""
    given = lowered(body).get("operations")
    if not isinstance(given, list) or not given:
        raise InvalidValueException(detail="Send a list of one or more Operations.")
    found = [one for operation in given[: most + 1] for one in _with_paths(lowered(operation))]
    if max(len(given), len(found)) > most:
        raise scim.PayloadTooLargeException(detail=f"Send at most {most:,} operations at a time.")
    if any(len(one.path) > MAX_PATH for one in found):
        raise InvalidPathException(detail=f"A path can have at most {MAX_PATH:,} characters.")
    return found


def _with_paths(given: dict[str, Any]) -> Iterator[Operation]:
    op, path, value = str(given.get("op")).lower(), given.get("path") or "", given.get("value")
    if op not in ("add", "replace", "remove"):
        raise InvalidValueException(detail="An operation's op is add, replace or remove.")
    if not isinstance(path, str):
        raise InvalidPathException(detail="An operation's path is a string.")
    if op != "remove" and "value" not in given:
        raise InvalidValueException(detail=f"Give the value to {op}.")
    if path:
        yield Operation(op, path, value)
    elif op == "remove":
        raise scim.NoTargetException(detail="Give the path to remove.")
    elif isinstance(value, dict):
        # Okta repeats the id.
        yield from (
            Operation(op, *one) for one in value.items() if one[0].lower() not in ("id", "meta", "schemas")
        )
    else:
        raise InvalidValueException(detail="With no path, the value is an object of attributes.")


def patch(target: scim.Resource[Any], changes: list[Operation]) -> list[str]:
    """Applies the operations. Returns the paths that were ignored, since SOIT has no such attribute."""
    model: Any = type(target)
    known, ignored = [], []
    for one in changes:
        if (path := path_in(model, one.path)) is None:
            ignored.append(one.path)
            continue
        binding = path.resolve()
        # A remove's value can only choose among several. Entra ID also sends one where there is no choice.
        is_choice = binding and binding.target_is_multivalued and path.value_filter is None
        value = None if one.op == "remove" and not is_choice else one.value
        known.append({"op": one.op, "path": str(path), "value": value})
    if known:
        request = {"schemas": [scim.PatchOp.__schema__], "Operations": known}
        scim.PatchOp[model].model_validate(request, scim_ctx=Context.RESOURCE_PATCH_REQUEST).patch(target)
    return ignored


def path_in(model: Any, text: str) -> "scim.Path[Any] | None":
    """Entra ID may leave out an extension's name, as in `manager`."""
    extensions = [] if ":" in text else model.get_extension_models()
    for spelling in (text, *(f"{urn}:{text}" for urn in extensions)):
        if (path := scim.Path[model](spelling)).model or path.resolve():
            return path
    return None


def name(value: str | None, attribute: str, *, is_required: bool = True) -> str:
    if is_required and not (value or "").strip():
        raise InvalidValueException(detail=f"Give a {attribute}.")
    # Lower-casing can make it longer.
    if max(len(value or ""), len(name_key_of(value or ""))) > MAX_NAME:
        raise InvalidValueException(detail=f"The {attribute} can have at most {MAX_NAME} characters.")
    return value or ""
