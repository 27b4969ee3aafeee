"""Tracks a base's live index and the one being built, and publishes them. Lock the base first."""

from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet
from django.utils import timezone

from apps.knowledge import readers
from apps.knowledge.ingestion import base_runs, fetch
from apps.knowledge.metadata import FILTER_SCHEMA
from apps.knowledge.models import POSITION_BITS, Edition, Index, KnowledgeBase, State
from apps.ledger.access import rights
from apps.ledger.actions import control
from apps.ledger.models import Level
from apps.ledger.subjects.versions import publish_version
from apps.llm.models import Model
from apps.llm.targets import fallbacks_of
from apps.tenancy.actors import Actor

MODE = "indexing"
MAX_QUERY = 4000
MAX_TOP_K, DEFAULT_TOP_K = 100, 5
#: How long a retired index is kept, for the queries that began while it was live.
KEPT_FOR = timedelta(minutes=2)

QUERY_PROPERTIES = {
    "query": {
        "type": "string",
        "pattern": r"\S",
        "maxLength": MAX_QUERY,
        "description": "A question, or the words to look for.",
    },
    "top_k": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_TOP_K,
        "description": f"How many passages to return. By default {DEFAULT_TOP_K}.",
    },
    "filter": FILTER_SCHEMA,
}
QUERY_SCHEMA = {"type": "object", "properties": QUERY_PROPERTIES, "required": ["query"]}


def target_of(base: KnowledgeBase) -> Index | None:
    """The index for the base's current embedding model, whether live or still being built."""
    return base.indexes.filter(model=base.embedding_model or "").exclude(state=State.GONE).first()


def follow(actor: Actor, base: KnowledgeBase) -> None:
    """Updates a base's indexes and version after its definition changed. Lock the workspace first."""
    target = target_of(base)
    is_new_model = base.published is None or base.published.spec["embedding_model"] != base.embedding_model
    if target is None and base.embedding_model:
        batch_size = Model.find(base.embedding_model).provider.kind_class.embedding_batch_size
        target = Index.objects.create(base=base, model=base.embedding_model, batch_size=batch_size)
    others = base.indexes.exclude(id=target.id if target else "")
    retire(others.filter(state=State.BUILDING) if target else others)
    if target is not None and not unembedded_editions(target).exists():
        make_live(target)
    publish(actor, base)
    if is_new_model:
        catch_up(actor, base)


def publish(actor: Actor, base: KnowledgeBase) -> None:
    live, target = base.indexes.filter(state=State.LIVE).first(), target_of(base)
    fallbacks = fallbacks_of(base.rerank_model) if base.rerank_model else []
    allowlist = [base.ref, fetch.REF, *base.refs, *([f"model:{live.model}"] if live else []), *fallbacks]
    spec: dict[str, Any] = {
        **{
            name: getattr(base, name)
            for name in ("description", "language", "embedding_model", "rerank_model")
        },
        **({"filter_by": base.filter_by} if base.filter_by else {}),
        "answers_from": live and {"index": live.id, "model": live.model},
        "embeds_for": target and target.id,
        "rerank_fallbacks": fallbacks,
        "input_schema": QUERY_SCHEMA,
        "allowlist": list(dict.fromkeys(allowlist)),
    }
    publish_version(actor, base, spec)


def catch_up(actor: Actor, base: KnowledgeBase) -> None:
    """Starts a run to embed what the current model's index lacks, unless one is already running."""
    target = target_of(base)
    if target is None or (target.run and not target.run.has_ended):
        return
    if target.run or target.state != State.LIVE or unembedded_editions(target).exists():
        # Its steps name each document, and a provider's refusal may quote one.
        is_withheld = readers.hidden_from(actor).filter(base=base).exists()
        run = base_runs.start(
            actor,
            base,
            MODE,
            {"embedding_model": target.model},
            {"index": target.id},
            target.run,
            is_withheld=is_withheld,
        )
        Index.objects.filter(id=target.id).update(run=run)


@transaction.atomic
def resume(actor: Actor, base: KnowledgeBase) -> None:
    """Restarts the base's unfinished indexing. Unlike the other functions here, it locks the base itself."""
    rights.require(actor, base, Level.EDIT)
    catch_up(actor, base.locked())


def unembedded_editions(index: Index) -> QuerySet[Edition]:
    """The live editions that the index has not fully embedded.

    Chunks are embedded in order, so only an edition's last chunk is checked.
    """
    editions = Edition.objects.filter(base_id=index.base_id, state=State.LIVE)
    with_last = editions.alias(last=F("number").bitleftshift(POSITION_BITS) + F("chunk_count") - 1)
    return with_last.exclude(Exists(index.vectors.filter(number=OuterRef("last"))))


def make_live(index: Index) -> None:
    retire(Index.objects.filter(base_id=index.base_id, state=State.LIVE).exclude(id=index.id))
    Index.objects.filter(id=index.id).update(state=State.LIVE, run=None)


def retire(indexes: QuerySet[Index], kept_for: timedelta = KEPT_FOR) -> None:
    for index in (going := indexes.exclude(state=State.GONE)).exclude(run=None):
        transaction.on_commit(partial(control.withdraw, index.run_id or ""), robust=True)
    going.update(state=State.GONE, remove_after=timezone.now() + kept_for)
