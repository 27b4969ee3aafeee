"""The arguments of searches, downloads and memory, against which rules are checked."""

from collections.abc import Iterator

from apps.knowledge.ingestion.fetch import REF as FETCH
from apps.knowledge.memory import OFFERS
from apps.knowledge.models import REMEMBER, KnowledgeBase
from apps.ledger.models import Effect
from apps.policy.arguments import Signature
from apps.tools.schemas.properties import required_in, types_in


def signatures() -> Iterator[Signature]:
    bases = list(KnowledgeBase.present())
    types = {"query": "string", "top_k": "integer", "filter": "object"}
    yield from (Signature(base.ref, types, optional=["filter"]) for base in bases)
    if bases:
        yield Signature(FETCH, {"url": "string"})
    for ref, (_, _, schema) in OFFERS.items():
        types, effect = types_in(schema), Effect.IDEMPOTENT if ref == REMEMBER else Effect.READ
        yield Signature(ref, types, optional=types.keys() - required_in(schema), effect=effect)
