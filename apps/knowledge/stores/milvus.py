"""A Milvus collection for each index. Milvus is the operator's own server, so egress rules do not apply."""

import hashlib
import logging
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from apps.knowledge.models import Index
from apps.knowledge.stores.base import StoreDown

logger = logging.getLogger(__name__)

READ_SECONDS, WRITE_SECONDS = 3, 30
#: After a failure, calls fail at once for this long. Otherwise each in turn would wait for a timeout.
_REST_SECONDS = 2
_DOWN = "Milvus does not answer. The operator can check it, and SOIT_VECTOR_URL."

_failed_at: dict[str, float] = {}


class Milvus:
    def __init__(self, index: Index, url: str) -> None:
        self._dimensions, self._url = index.dimensions, url
        self._collection = f"soit_{index.id}"

    @property
    def name(self) -> str:
        parts = urlsplit(self._url)
        place = parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")
        return f"milvus:{hashlib.sha256(place.encode()).hexdigest()[:16]}"

    def exists(self) -> bool:
        with self._client() as client:
            return bool(client.has_collection(self._collection, timeout=READ_SECONDS))

    def create(self) -> None:
        with self._client() as client:
            try:
                client.create_collection(
                    self._collection,
                    self._dimensions,
                    metric_type="IP",
                    consistency_level="Strong",
                    timeout=WRITE_SECONDS,
                )
            except Exception:
                # Another process may have got there first.
                if not client.has_collection(self._collection, timeout=READ_SECONDS):
                    raise

    def put(self, numbers: Sequence[int], vectors: Sequence[Sequence[float]]) -> None:
        rows = [{"id": number, "vector": vector} for number, vector in zip(numbers, vectors, strict=True)]
        with self._loaded() as client:
            client.upsert(self._collection, rows, timeout=WRITE_SECONDS)

    def nearest(self, vector: Sequence[float], count: int) -> list[int]:
        with self._loaded() as client:
            [hits] = client.search(self._collection, [vector], limit=count, timeout=READ_SECONDS)
            return [hit["id"] for hit in hits]

    def nearest_exactly(
        self, vector: Sequence[float], condition_on: Callable[[str], str], count: int
    ) -> list[int] | None:
        # Milvus has no way to ask for an exact search of an indexed collection.
        return None

    def forget(self, first: int, last: int) -> None:
        with self._loaded() as client:
            client.delete(
                self._collection, filter=f"id >= {first:d} and id <= {last:d}", timeout=WRITE_SECONDS
            )

    def drop(self) -> None:
        with self._client() as client:
            client.drop_collection(self._collection, timeout=WRITE_SECONDS)

    @contextmanager
    def _loaded(self) -> Iterator[Any]:
        with self._client() as client:
            if client.get_load_state(self._collection, timeout=READ_SECONDS)["state"].name != "Loaded":
                client.load_collection(self._collection, timeout=READ_SECONDS)
            yield client

    @contextmanager
    def _client(self) -> Iterator[Any]:
        if time.monotonic() < _failed_at.get(self._url, -_REST_SECONDS) + _REST_SECONDS:
            raise StoreDown(_DOWN)
        try:
            # The client would keep trying a closed port until its time is up.
            parts = urlsplit(self._url)
            socket.create_connection(
                (parts.hostname, parts.port or _port_of(self._url)), READ_SECONDS
            ).close()
            yield _connected(self._url)
        except ImportError:
            raise StoreDown("its client is not installed. The operator can add the `milvus` extra.") from None
        except Exception as error:
            logger.warning("Milvus failed: %r", error)
            _failed_at[self._url] = time.monotonic()
            raise StoreDown(_DOWN) from None


def _port_of(url: str) -> int:
    return 443 if url.startswith("https") else 19530


@cache
def _connected(url: str) -> Any:
    from pymilvus import MilvusClient

    parts = urlsplit(url)
    credential, _, host = parts.netloc.rpartition("@")
    return MilvusClient(
        f"{parts.scheme}://{host}" + ("" if parts.port else f":{_port_of(url)}"),
        token=unquote(credential),
        db_name=parts.path.strip("/"),
        timeout=READ_SECONDS,
    )
