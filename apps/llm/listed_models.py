"""Adds models from a provider's own list, with names and kinds of SOIT's choosing."""

import re
from collections.abc import Sequence

from django.db import transaction

from apps.core.errors import Invalid
from apps.llm.definitions import MODELS
from apps.llm.models import Model, Provider
from apps.tenancy.actors import Actor

MOST_AT_ONCE = 100


def names_in_use(provider: Provider) -> set[str]:
    """The provider's names for the models that it already serves here."""
    deployed = (one for model in Model.objects.select_related("provider") for one in model.deployed)
    return {one.model for one in deployed if one.provider_id == provider.id}


@transaction.atomic
def add(actor: Actor, provider: Provider, listed: Sequence[str]) -> list[Model]:
    """Returns the new ones. A model that the provider already serves here is not added again."""
    MODELS.authorise(actor, None)
    if not 0 < len(listed) <= MOST_AT_ONCE:
        raise Invalid({"": f"Tick between 1 and {MOST_AT_ONCE} models."})
    actor.workspace.lock()
    taken = {name for model in Model.objects.all() for name in (model.name, *model.aliases)}
    present, added = names_in_use(provider), []
    for its_name in (one for one in dict.fromkeys(listed) if one not in present):
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", its_name).strip("-._")[:56] or "model"
        name = next(
            one for one in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 2))) if one not in taken
        )
        # Clients that are used to the provider send its own name.
        aliases = (
            [its_name] if its_name not in (name, *taken) and re.fullmatch(r"[!-)+-~]+", its_name) else []
        )
        definition = {"name": name, "provider": provider.name, "model": its_name, "aliases": aliases}
        added.append(MODELS.save(actor, {**definition, "kind": _kind_of(provider, its_name)})[0])
        taken |= {name, *aliases}
    return added


def _kind_of(provider: Provider, name: str) -> str:
    kinds = provider.kind_class.model_kinds
    listed = (kind for kind in kinds if Model(provider=provider, model=name, kind=kind).upstream.listing.row)
    named = (kind for kind in kinds if kind[:5] in name.lower())
    return next(listed, None) or next(named, None) or next(iter(kinds))
