"""The resources that SOIT serves, and what it tells a client about itself."""

from functools import cache
from typing import Annotated, Any

import scim2_models as scim
from pydantic import Field, model_validator
from scim2_models import CaseExact, Context, Mutability, ScimPolicy

from apps.tenancy.directory.tokens import base_url

PAGE_SIZE, MAX_PAGE_SIZE = 100, 500

#: Refusing an attribute that SOIT does not know would also refuse a deactivation that came with it.
POLICY = ScimPolicy(
    unknown=ScimPolicy.Unknown.ignore,
    remove_value_as_filter=ScimPolicy.RemoveValue.apply,
    unmatched_path_filter=ScimPolicy.UnmatchedPathFilter.create,
)


class Email(scim.Email):
    # The library's type refuses domains such as .local, and respells others.
    value: str | None = None


class Manager(scim.ComplexAttribute):
    value: Annotated[str | None, CaseExact.true] = None
    display_name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_an_id(cls, given: Any) -> Any:
        """Entra ID sends a manager as a bare id, or as a list of one whose `$ref` only repeats the id."""
        one = given[0] if isinstance(given, list) and len(given) == 1 else given
        if isinstance(one, dict):
            return {name: value for name, value in one.items() if name != "$ref"}
        return {"value": one or None} if isinstance(one, str) else one


class EnterpriseUser(scim.EnterpriseUser):
    """What an organisation knows about one of its people."""

    manager: Manager | None = None  # type: ignore[assignment]


class User(scim.User[EnterpriseUser]):
    """A person of the tenant."""

    emails: list[Email] | None = None  # type: ignore[assignment]


class Member(scim.ComplexAttribute):
    value: Annotated[str | None, Mutability.immutable, CaseExact.true] = None
    ref: Annotated[scim.Reference["User"] | None, Mutability.immutable] = Field(
        None, serialization_alias="$ref", validation_alias="$ref"
    )
    type: Annotated[str | None, Mutability.immutable] = Field(None, examples=["User"])
    display: Annotated[str | None, Mutability.read_only] = None


class Group(scim.Group):
    """A group of the identity provider, which workspaces can map to roles and to their own groups."""

    members: list[Member] | None = None  # type: ignore[assignment]


def url(*parts: str) -> str:
    return "/".join([base_url(), *parts])


def meta(kind: str, row: Any) -> dict[str, Any]:
    return {
        "resourceType": kind,
        "created": row.created_at,
        "lastModified": row.updated_at,
        "location": url(f"{kind}s", row.id),
    }


def dump(resource: scim.BaseModel, wanted: "scim.ResponseParameters[Any] | None" = None) -> dict[str, Any]:
    return resource.model_dump(scim_ctx=Context.RESOURCE_QUERY_RESPONSE, response_parameters=wanted)


def configuration() -> dict[str, Any]:
    no = {"supported": False}
    return {
        "schemas": [scim.ServiceProviderConfig.__schema__],
        "patch": {"supported": True},
        "filter": {"supported": True, "maxResults": MAX_PAGE_SIZE},
        "bulk": {**no, "maxOperations": 0, "maxPayloadSize": 0},
        **dict.fromkeys(["changePassword", "sort", "etag"], no),
        "authenticationSchemes": [
            {
                "type": "oauthbearertoken",
                "name": "SCIM token",
                "description": "A tenant's admin creates one under Admin > SCIM tokens.",
                "primary": True,
            }
        ],
        "meta": {"resourceType": "ServiceProviderConfig", "location": url("ServiceProviderConfig")},
    }


def resource_types() -> list[dict[str, Any]]:
    extensions: dict[Any, list[Any]] = {
        User: [{"schema": EnterpriseUser.__schema__, "required": False}],
        Group: [],
    }
    return [
        {
            "schemas": [scim.ResourceType.__schema__],
            "id": model.__name__,
            "name": model.__name__,
            "description": model.__doc__,
            "endpoint": f"/{model.__name__}s",
            "schema": model.__schema__,
            "schemaExtensions": extended,
            "meta": {"resourceType": "ResourceType", "location": url("ResourceTypes", model.__name__)},
        }
        for model, extended in extensions.items()
    ]


def schemas() -> list[dict[str, Any]]:
    return [
        {**one, "meta": {"resourceType": "Schema", "location": url("Schemas", one["id"])}}
        for one in _schemas()
    ]


@cache
def _schemas() -> list[dict[str, Any]]:
    found = [dump(model.to_schema()) for model in (User, Group, EnterpriseUser)]
    for schema in found:
        # Accounts span tenants, so no tenant's provider may set a password.
        schema["attributes"] = [one for one in schema["attributes"] if one["name"] != "password"]
    return found
