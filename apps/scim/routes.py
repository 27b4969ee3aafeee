"""Authenticates a request under /scim/v2, and answers it."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import scim2_models as scim
from django.http import HttpRequest, HttpResponse, JsonResponse
from pydantic import ValidationError

from apps.core.data.documents import read_body
from apps.core.data.text import all_storable
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.responses import SCIM_TYPE, error_response
from apps.core.scope import in_workspace
from apps.scim import reading, schemas
from apps.scim.collection import Collection
from apps.scim.groups import Groups
from apps.scim.users import Users
from apps.tenancy.directory import links, tokens
from apps.tenancy.models import ScimToken

_Handlers = Mapping[str, Callable[[], HttpResponse]]

_DISCOVERY = {"resourcetypes": schemas.resource_types, "schemas": schemas.schemas}
_MOST_IGNORED = 20


def answer(request: HttpRequest, path: str) -> HttpResponse:
    try:
        token = tokens.authenticate(request.headers.get("Authorization", ""))
        tenant, author = token.workspace.tenant, tokens.author(token)
        collections: dict[str, Collection[Any]] = {
            "users": Users(tenant, author),
            "groups": Groups(tenant, author),
        }
        with in_workspace(token.workspace_id), schemas.POLICY:
            response = _dispatch(request, _route(request, path, collections, token))
    except SoitError as error:
        return error_response(request, error)
    except scim.SCIMException as error:
        return _error(error.to_error())
    except ValidationError as error:
        return _error(scim.Error.from_validation_errors(error)[0])
    if ignored := [name for collection in collections.values() for name in collection.ignored]:
        response["X-Soit-Ignored"] = ", ".join(
            quote(name[:100], safe=":") for name in ignored[:_MOST_IGNORED]
        )
    return response


def _dispatch(request: HttpRequest, handlers: _Handlers) -> HttpResponse:
    if handler := handlers.get(str(request.method)):
        return handler()
    allowed = ", ".join(handlers)
    response = error_response(request, SoitError(Code.METHOD_NOT_ALLOWED, f"This address takes {allowed}."))
    response["Allow"] = allowed
    return response


def _route(
    request: HttpRequest, path: str, collections: dict[str, Collection[Any]], token: ScimToken
) -> _Handlers:
    first, _, rest = path.strip("/").partition("/")
    endpoint = first.lower()
    if collection := collections.get(endpoint):
        return _handlers_of(collection, request, rest, token)
    if endpoint == ".search" and not rest:
        return {"POST": lambda: _search(list(collections.values()), _body_of(request))}
    if endpoint == "serviceproviderconfig" and not rest:
        return {"GET": lambda: _json(schemas.configuration())}
    if endpoint in _DISCOVERY:
        return {"GET": lambda: _discover(_DISCOVERY[endpoint](), rest)}
    if endpoint in ("bulk", "me"):
        raise scim.NotImplementedException(detail=f"SOIT has no /{first}. Use /Users and /Groups.")
    raise scim.NotFoundException(
        detail="There is nothing at this address. /ResourceTypes lists what there is."
    )


def _handlers_of(
    collection: Collection[Any], request: HttpRequest, resource_id: str, token: ScimToken
) -> _Handlers:
    query = request.GET.dict()
    if resource_id == ".search":
        return {"POST": lambda: _search([collection], _body_of(request))}
    wanted = _wanted(collection, query)

    def show(row: Any, status: int = HTTPStatus.OK) -> HttpResponse:
        response = _json(collection.show([row], wanted)[0], status)
        response["Location"] = schemas.url(f"{collection.model.__name__}s", row.id)
        return response

    def put() -> HttpResponse:
        body = _body_of(request)
        with tokens.changing_with(token):
            links.list_members(collection.tenant)
            row = collection.put(collection.find(resource_id) if resource_id else None, body)
        return show(row, HTTPStatus.OK if resource_id else HTTPStatus.CREATED)

    def patch() -> HttpResponse:
        body = _body_of(request)
        with tokens.changing_with(token):
            links.list_members(collection.tenant)
            collection.patch(row := collection.find(resource_id), body)
        # Otherwise each change to a large group would be answered with all of its members.
        is_silent = isinstance(collection, Groups) and not (wanted.attributes or wanted.excluded_attributes)
        return _no_content() if is_silent else show(row)

    def delete() -> HttpResponse:
        with tokens.changing_with(token):
            collection.delete(collection.find(resource_id))
        return _no_content()

    if not resource_id:
        return {"GET": lambda: _search([collection], query), "POST": put}
    return {"GET": lambda: show(collection.find(resource_id)), "PUT": put, "PATCH": patch, "DELETE": delete}


def _search(collections: list[Collection[Any]], given: dict[str, Any]) -> HttpResponse:
    """One page of the collections, laid end to end."""
    asked = reading.lowered(given)
    if not isinstance(text := asked.get("filter") or "", str):
        raise scim.InvalidFilterException(detail="A filter is a string.")
    paging = scim.SearchRequest[Any].model_validate(
        {name: asked.get(name) for name in ("startindex", "count")}
    )
    start = paging.start_index or 1
    room = schemas.PAGE_SIZE if paging.count is None else min(paging.count, schemas.MAX_PAGE_SIZE)
    collections[0].ignored += [name for name in ("sortBy", "sortOrder", "cursor") if name.lower() in asked]
    links.list_members(collections[0].tenant)
    total, refusals = 0, []
    page: list[dict[str, Any]] = []
    for collection in collections:
        try:
            rows = collection.matching(text)
        except scim.InvalidFilterException as refusal:
            # A search of both kinds may name an attribute that only one has.
            refusals.append(refusal)
            continue
        skipped, count = max(0, start - 1 - total), rows.count()
        if skipped < count:
            page += collection.show(
                list(rows[skipped : skipped + room - len(page)]), _wanted(collection, asked)
            )
        total += count
    if len(refusals) == len(collections):
        raise refusals[0]
    return _list(page, total, start)


def _wanted(collection: Collection[Any], given: dict[str, Any]) -> "scim.ResponseParameters[Any]":
    asked, model = reading.lowered(given), collection.model
    own = {name: asked.get(name) or None for name in ("attributes", "excludedattributes")}
    if len(str(own)) > reading.MAX_PATH:
        raise scim.InvalidValueException(detail="Name fewer attributes.")
    return scim.ResponseParameters[model].model_validate(own)  # type: ignore[valid-type]


def _discover(resources: list[dict[str, Any]], resource_id: str) -> HttpResponse:
    if not resource_id:
        return _list(resources, len(resources), 1)
    for resource in resources:
        if resource["id"].lower() == resource_id.lower():
            return _json(resource)
    raise scim.NotFoundException(detail=f"There is no {resource_id[:100]!r} here.")


def _body_of(request: HttpRequest) -> dict[str, Any]:
    try:
        body = read_body(request.body)
    except Invalid as error:
        raise scim.InvalidSyntaxException(detail=error.message) from None
    if not isinstance(body, dict):
        raise scim.InvalidSyntaxException(detail="The body must be a JSON object.")
    if all_storable(body) != body:
        raise scim.InvalidValueException(detail="Text cannot hold NUL or half of a surrogate pair.")
    return body


def _list(resources: list[dict[str, Any]], total: int, start: int) -> HttpResponse:
    counts = {"totalResults": total, "startIndex": start, "itemsPerPage": len(resources)}
    return _json({"schemas": [scim.ListResponse.__schema__], **counts, "Resources": resources})


def _error(error: scim.Error) -> HttpResponse:
    error.detail = (error.detail or "").partition("For further information")[0].strip()[:1000]
    return _json(error.model_dump(), error.status or HTTPStatus.BAD_REQUEST)


def _json(body: dict[str, Any], status: int = HTTPStatus.OK) -> HttpResponse:
    return JsonResponse(body, status=status, content_type=SCIM_TYPE, headers={"Cache-Control": "no-store"})


def _no_content() -> HttpResponse:
    return HttpResponse(status=HTTPStatus.NO_CONTENT, content_type=SCIM_TYPE)
