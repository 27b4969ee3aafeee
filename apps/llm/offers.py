"""Keeps each workspace's copies of the providers and models that its tenant offers it.

A copy is an ordinary row, so agents, grants and pages need know nothing of offers. It has no credential:
`lend_credentials` adds the tenant's, in memory, to the rows that calls are made with.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from django.db import transaction
from django.db.models import ProtectedError

from apps.audit import services as audit
from apps.core.scope import in_workspace
from apps.llm.models import Model, Offer, Offerable, Provider
from apps.tenancy.definitions import users_of
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import TENANT_PREFIX, Workspace
from apps.tenancy.tenants import workspaces_of

_OF_A_PROVIDER = ("kind", "base_url", "api_version", "responses_api", "region", "project")
_NOT_COPIED = ("id", "workspace", "created_at", "updated_at", "name", "offer", "offered_to", "provider")


def is_offered(row: Offerable, workspace: Workspace) -> bool:
    return any(_matches(workspace, pattern) for pattern in row.offered_to)


def _matches(workspace: Workspace, pattern: str) -> bool:
    """An offer to a name follows a workspace that is renamed. A wildcard matches only its present name."""
    return fnmatchcase(workspace.name, pattern) or pattern in workspace.names


def are_for_chosen_workspaces() -> bool:
    rows: list[Offerable] = [*Provider.objects.all(), *Model.objects.all()]
    return any(row.offered_to and "*" not in row.offered_to for row in rows)


def update_copies(author: audit.Author, workspace: Workspace) -> None:
    """Call it with the workspace locked and in scope."""
    tenants_providers = inherited(Provider, workspace)
    providers = list(Provider.objects.exclude(offer=""))
    if not (tenants_providers or providers):
        return
    models = list(Model.objects.all())
    own_names = {name for one in models if not one.offer for name in (one.name, *one.other_names)}
    offered = [one for one in inherited(Model, workspace) if is_offered(one, workspace)]
    offered = [one for one in offered if one.name not in own_names]
    serving = {deployment["provider"] for one in offered for deployment in one.deployments}
    serving_ids = {one.provider_id for one in offered}

    copies: dict[str, Provider] = {}
    present: dict[str, Any] = {one.name: one for one in providers}
    for source in tenants_providers:
        is_open = is_offered(source, workspace)
        if is_open or source.id in serving_ids or source.name in serving:
            values = {name: getattr(source, name) for name in _OF_A_PROVIDER}
            values |= {"needs_no_credential": True, "offer": Offer.OPEN if is_open else Offer.BEHIND_MODELS}
            copy = copies[source.id] = present.pop(source.full_name, Provider(name=source.full_name))
            _save(author, copy, values)
    left_over = list(present.values())

    present = {one.name: one for one in models if one.offer}
    for model in offered:
        values = _copied(model, own_names, {one.name for one in offered})
        copy = present.pop(model.name, Model(name=model.name))
        _save(author, copy, {**values, "provider_id": copies[model.provider_id].id})
    for row in [*present.values(), *left_over]:
        _withdraw(author, row)


def _copied(model: Model, own_names: Collection[str], offered_names: Collection[str]) -> dict[str, Any]:
    values = {one.name: getattr(model, one.name) for one in Model._meta.fields if one.name not in _NOT_COPIED}
    return values | {
        "offer": Offer.OPEN,
        "aliases": [alias for alias in model.aliases if alias not in own_names],
        "fallbacks": [name for name in model.fallbacks if name in offered_names],
        "deployments": [{**one, "provider": TENANT_PREFIX + one["provider"]} for one in model.deployments],
    }


def _save(author: audit.Author, copy: Offerable, values: Mapping[str, Any]) -> None:
    if not (changed := [name for name, value in values.items() if getattr(copy, name) != value]):
        return
    for name in changed:
        setattr(copy, name, values[name])
    action = "withdrawn" if copy.offer == Offer.WITHDRAWN else "offered"
    details = {} if copy._state.adding else {"changed": changed}
    copy.save()
    audit.record(author, f"{copy._meta.model_name}.{action}", copy, details)
    copy.workspace.raise_revision()


def _withdraw(author: audit.Author, copy: Offerable) -> None:
    """A copy that something uses stays, so that its calls are refused with the reason."""
    _save(author, copy, {"offer": Offer.WITHDRAWN, **({"fallbacks": []} if isinstance(copy, Model) else {})})
    if not users_of(copy):
        with suppress(ProtectedError), transaction.atomic():
            copy.remove()
            copy.workspace.raise_revision()


def lend_credentials(workspace: Workspace, providers: Mapping[str, Provider]) -> None:
    """Gives copies of providers, by name, the tenant's credentials and headers. Never save them then."""
    if not any(provider.offer for provider in providers.values()):
        return
    with in_workspace(workspace.management_id):
        for source in Provider.objects.select_related("credential"):
            copy = providers.get(TENANT_PREFIX + source.name)
            if copy is not None and copy.offer != Offer.WITHDRAWN:
                for name in (
                    *_OF_A_PROVIDER,
                    "credential",
                    "needs_no_credential",
                    "auth",
                    "headers",
                    "header_secrets",
                ):
                    setattr(copy, name, getattr(source, name))


def warnings_about(row: Offerable) -> Iterator[str]:
    """For a provider or a model of the tenant's."""
    workspaces = list(workspaces_of(row.workspace.tenant_id))
    for pattern in row.offered_to:
        if not any(_matches(one, pattern) for one in workspaces):
            yield f"No workspace matches {pattern!r} yet."
    if isinstance(row, Model) and not row.offered_to:
        yield "It is offered to no workspace. List some under offered_to, or * for all."
    for workspace in (one for one in workspaces if isinstance(row, Model) and is_offered(row, one)):
        with in_workspace(workspace.id):
            is_hidden = not Model.objects.filter(name=row.name, offer=Offer.OPEN).exists()
        if is_hidden:
            yield f"The workspace {workspace} has a model of its own called {row}, and goes on using that."
