"""RFC 6962's Merkle tree. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

HASH_BYTES = 32

#: A complete subtree, identified by the index of its last leaf and by its height.
Subtree = tuple[int, int]


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def _joined(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def _folded(peaks: Sequence[bytes]) -> bytes:
    root = peaks[-1]
    for peak in reversed(peaks[:-1]):
        root = _joined(peak, root)
    return root


def subtrees(start: int, end: int) -> list[Subtree]:
    """Returns the fewest complete subtrees that cover a range of leaves, largest first."""
    found = []
    while start < end:
        height = (end - start).bit_length() - 1
        start += 1 << height
        found.append((start - 1, height))
    return found


@dataclass
class Frontier:
    """All that must be known of a tree to add to it: the hashes of `subtrees(0, size)`."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    @property
    def root(self) -> bytes:
        return _folded(self.peaks) if self.peaks else sha256().digest()

    def add(self, leaf: bytes) -> list[bytes]:
        """Appends a leaf, and returns the hashes of the subtrees that end with it, by height."""
        made = [leaf]
        while self.size >> (len(made) - 1) & 1:
            made.append(_joined(self.peaks.pop(), made[-1]))
        self.peaks.append(made[-1])
        self.size += 1
        return made


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """Returns the range of leaves under the sibling node at each level, from the leaf up to the root."""
    start, end, found = 0, size, []
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        found.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return found[::-1]


def needed_for_proof(index: int, size: int) -> set[Subtree]:
    return {subtree for leaves in _siblings(index, size) for subtree in subtrees(*leaves)}


def inclusion_proof(index: int, size: int, known: Mapping[Subtree, bytes]) -> list[bytes]:
    return [_folded([known[one] for one in subtrees(*leaves)]) for leaves in _siblings(index, size)]


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(beside := _siblings(index, size)) != len(proof):
        return False
    for (start, _), sibling in zip(beside, proof, strict=True):
        if len(sibling) != HASH_BYTES:
            return False
        leaf = _joined(leaf, sibling) if start > index else _joined(sibling, leaf)
    return leaf == root
