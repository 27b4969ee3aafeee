"""The models that a caller may use, by every name that they answer to."""

from typing import Any

from apps.core.errors import not_found
from apps.core.loop import in_database
from apps.gateway.exchanges import Exchange
from apps.llm.models import Model
from apps.llm.targets import models_in
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action
from apps.tenancy.snapshots import per_revision


@per_revision
def by_name(workspace: Workspace) -> dict[str, Model]:
    return {name: model for model in models_in(workspace) for name in (model.name, *model.aliases)}


async def index(exchange: Exchange, actor: Actor) -> None:
    listed = list((await _open_to(actor)).values())
    ends = {"first_id": listed[0]["id"], "last_id": listed[-1]["id"]} if listed else {}
    await exchange.answer({"object": "list", "data": listed, "has_more": False, **ends})


async def show(exchange: Exchange, actor: Actor, name: str) -> None:
    if (found := (await _open_to(actor)).get(name)) is None:
        raise not_found("model", name)
    await exchange.answer(found)


async def _open_to(actor: Actor) -> dict[str, dict[str, Any]]:
    models = await in_database(by_name, actor.workspace) if actor.can(Action.RUN) else {}
    return {
        name: _described(name, model) for name, model in sorted(models.items()) if actor.key_allows(model.ref)
    }


def _described(name: str, model: Model) -> dict[str, Any]:
    """A model's list entry, with both OpenAI's fields and Anthropic's."""
    return {
        "id": name,
        "object": "model",
        "created": int(model.created_at.timestamp()),
        "owned_by": model.provider.name,
        "type": "model",
        "display_name": name,
        "created_at": model.created_at.isoformat().replace("+00:00", "Z"),
        "kind": model.kind,
    }
