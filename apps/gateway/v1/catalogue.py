"""The models that a caller may use, by every name that they answer to."""

from typing import Any, NamedTuple

from apps.core.errors import not_found
from apps.core.loop import in_database
from apps.gateway.exchanges import Exchange
from apps.ledger.access import rights
from apps.llm import names
from apps.llm.models import Model
from apps.llm.targets import models_in
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision


class Catalogue(NamedTuple):
    by_name: dict[str, Model]
    #: The longest first, which is the most specific.
    by_pattern: dict[str, Model]

    def find(self, name: str) -> tuple[Model, str]:
        """The model, and if it passes names through, the text that its pattern's `*` stands for."""
        if name in self.by_name:
            return self.by_name[name], ""
        for pattern, model in self.by_pattern.items():
            if (matched := names.matched_by(pattern, name)) is None:
                continue
            if not model.passes_names_through:
                return model, ""
            if names.can_be_passed_on(matched):
                return model, matched
        raise not_found("model", name)


@per_revision
def catalogue_of(workspace: Workspace) -> Catalogue:
    models = models_in(workspace)
    own = {model.name: model for model in models if not model.passes_names_through}
    others = {name: model for model in models for name in model.other_names}
    patterns = sorted(filter(names.is_pattern, others), key=lambda pattern: (-len(pattern), pattern))
    by_pattern = {pattern: others.pop(pattern) for pattern in patterns}
    return Catalogue(own | others, by_pattern)


async def index(exchange: Exchange, actor: Actor) -> None:
    listed = await in_database(_open_to, actor)
    ends = {"first_id": listed[0]["id"], "last_id": listed[-1]["id"]} if listed else {}
    await exchange.answer({"object": "list", "data": listed, "has_more": False, **ends})


async def show(exchange: Exchange, actor: Actor, name: str) -> None:
    model, _ = (await in_database(catalogue_of, actor.workspace)).find(name)
    if not await in_database(_is_open, actor, model):
        raise not_found("model", name)
    await exchange.answer(_described(name, model))


def _open_to(actor: Actor) -> list[dict[str, Any]]:
    models = sorted(catalogue_of(actor.workspace).by_name.items())
    return [_described(name, model) for name, model in models if _is_open(actor, model)]


def _is_open(actor: Actor, model: Model) -> bool:
    return rights.may_call(actor, model.ref) and actor.key_allows(model.ref)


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
