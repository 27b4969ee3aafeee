"""Targets: the adapters through which `ports` calls each kind of model."""

from collections.abc import Mapping
from dataclasses import replace

from apps.core.errors import not_found
from apps.llm import offers
from apps.llm.models import Model, Provider
from apps.llm.providers import ProviderKind
from apps.llm.targets.base import ModelTarget
from apps.llm.targets.chat import ChatTarget
from apps.llm.targets.embeddings import EmbeddingTarget
from apps.llm.targets.images import ImageTarget
from apps.llm.targets.local import LocalEmbeddings
from apps.llm.targets.rerank import RerankTarget
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision

_TARGETS: dict[str, type[ModelTarget]] = {
    Model.Kind.CHAT: ChatTarget,
    Model.Kind.EMBEDDING: EmbeddingTarget,
    Model.Kind.RERANK: RerankTarget,
    Model.Kind.IMAGE: ImageTarget,
}


@per_revision
def _targets(workspace: Workspace) -> Mapping[str, ModelTarget]:
    providers = {
        provider.name: provider.loaded() for provider in Provider.objects.select_related("credential")
    }
    offers.lend_credentials(workspace, providers)
    by_id, models = {provider.id: provider for provider in providers.values()}, list(Model.objects.all())
    for model in models:
        # They share their provider's row, and so its token.
        model.provider = by_id[model.provider_id]
        model.deployed = model.deployed_at(providers)
    return {model.ref: _target_for([one.upstream for one in model.deployed]) for model in models}


def _target_for(pool: list[ProviderKind]) -> ModelTarget:
    for provider in pool:
        # The first price reads the model table, which must not happen on the event loop.
        _ = provider.price
    first = pool[0]
    return (LocalEmbeddings if first.runs_in_process else _TARGETS[first.model.kind])(first, pool=pool)


def resolve(workspace: Workspace, ref: str) -> ModelTarget:
    if (target := _targets(workspace).get(ref)) is None:
        raise not_found("model", ref.removeprefix("model:"))
    return target


def resolve_for_conversation(workspace: Workspace, ref: str) -> ModelTarget:
    """Resolves a model for a request that the next will extend, so its prompt is cached and state kept."""
    target = resolve(workspace, ref)
    return replace(target, is_continued=True) if isinstance(target, ChatTarget) else target


def models_in(workspace: Workspace) -> list[Model]:
    return [target.model.whole or target.model for target in _targets(workspace).values()]


def fallbacks_of(ref: str) -> list[str]:
    model = Model.lookup(ref.removeprefix("model:"))
    return model.fallback_refs if model else []
