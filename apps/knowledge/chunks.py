"""Stores chunks encrypted, and reads them back."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from apps.core.crypto import keyring
from apps.knowledge.models import Chunk, Edition
from apps.knowledge.parsing.chunker import Piece


@dataclass(frozen=True)
class Passage:
    chunk: Chunk
    piece: Piece

    @property
    def text(self) -> str:
        return f"{self.piece.columns}\n{self.piece.text.strip()}".strip()

    @property
    def with_heading(self) -> str:
        """The text that is searched: the heading's titles, except those it begins with, and the passage."""
        text = " ".join(self.piece.text.split())
        titles = self.piece.heading.split(" > ")
        own = next((at for at in range(len(titles)) if text.startswith(" ".join(titles[at:]))), len(titles))
        return "\n".join([*filter(None, titles[:own]), self.text])


def encrypt_chunk(edition: Edition, position: int, piece: Piece) -> Chunk:
    chunk = Chunk(edition=edition, number=edition.first + position, page=piece.page)
    content = json.dumps([piece.text, piece.heading, piece.columns], ensure_ascii=False)
    chunk.sealed = keyring.encrypt(content.encode(), owner=chunk.id)
    return chunk


def decrypt_chunk(chunk: Chunk) -> Passage:
    text, heading, columns = json.loads(keyring.decrypt(chunk.sealed, owner=chunk.id))
    return Passage(chunk, Piece(text, chunk.page, heading, columns))


def passages_of(edition: Edition, start: int, count: int) -> list[Passage]:
    numbers = edition.first + start, edition.first + min(start + count, edition.chunk_count) - 1
    return [decrypt_chunk(chunk) for chunk in Chunk.objects.filter(number__range=numbers).order_by("number")]


def every_passage(edition: Edition) -> Iterator[Passage]:
    for start in range(0, edition.chunk_count, 500):
        yield from passages_of(edition, start, 500)
