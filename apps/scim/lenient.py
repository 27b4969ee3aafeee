"""Reads a user, leaving out any invalid attribute that has no effect here.

Otherwise a mistake in someone's profile would refuse the request that deactivates them.
Each function also returns the names of what was left out.
"""

from typing import Any

from pydantic import ValidationError
from scim2_models import SCIMException

from apps.scim import reading
from apps.scim.reading import Operation
from apps.scim.schemas import EnterpriseUser, User

_INVALID = (ValidationError, SCIMException)
#: These have an effect, or are SOIT's to set.
_STRICT = ("schemas", "id", "meta", "groups", "username", "externalid", "active", "emails")


def user(body: dict[str, Any]) -> tuple[User, list[str]]:
    left_out: list[str] = []
    try:
        found = reading.resource(User, body)
    except _INVALID:
        valid, left_out = _valid_part(body)
        found = reading.resource(User, valid)
    return found, [*left_out, *found.unknown_attributes]


def patched(attributes: dict[str, Any], operations: list[Operation]) -> tuple[User, list[str]]:
    found, left_out = User.model_validate(attributes), []
    for operation in operations:
        changed = found.model_copy(deep=True)
        try:
            left_out += reading.patch(changed, [operation])
            found = changed
        except _INVALID:
            if _is_strict(operation):
                raise
            left_out.append(operation.path)
    return found, left_out


def _is_strict(operation: Operation) -> bool:
    path = reading.path_in(User, operation.path)
    if path is not None and (binding := path.resolve()):
        return binding.field_name.replace("_", "") in _STRICT
    return operation.path.lower() != str(EnterpriseUser.__schema__).lower()


def _valid_part(body: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    valid, left_out = {}, []
    for name, value in body.items():
        if name.lower() in _STRICT or _is_valid({name: value}):
            valid[name] = value
        elif ":" in name and isinstance(value, dict):
            valid[name] = {part: one for part, one in value.items() if _is_valid({name: {part: one}})}
            left_out += [f"{name}:{part}" for part in value if part not in valid[name]]
        else:
            left_out.append(name)
    return valid, left_out


def _is_valid(attributes: dict[str, Any]) -> bool:
    try:
        reading.resource(User, {"schemas": [User.__schema__], "userName": "anyone", **attributes})
    except _INVALID:
        return False
    return True
