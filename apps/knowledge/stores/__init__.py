"""Where the nearest vectors are looked up. With no store, all of them are compared in this process."""

from django.conf import settings

from apps.knowledge.models import Index
from apps.knowledge.stores.base import Store, StoreDown
from apps.knowledge.stores.milvus import Milvus
from apps.knowledge.stores.pgvector import PgVector

__all__ = ["Store", "StoreDown", "store_for"]


def store_for(index: Index) -> Store | None:
    if index.dimensions is None:
        return None
    if settings.SOIT_VECTOR_URL:
        return Milvus(index, settings.SOIT_VECTOR_URL)
    return PgVector(index) if PgVector.can_hold(index.dimensions) else None
