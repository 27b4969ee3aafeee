"""The tree and its notes, against RFC 6962 written out naively and against published examples."""

from base64 import b64decode
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from hypothesis import given
from hypothesis import strategies as st

from apps.observe.seal import merkle, notes
from apps.observe.seal.shapes import plain


def split(entries):
    k = 1
    while 2 * k < len(entries):
        k *= 2
    return k


def naive_root(entries):
    if len(entries) < 2:
        return sha256(b"".join(b"\x00" + entry for entry in entries)).digest()
    k = split(entries)
    return sha256(b"\x01" + naive_root(entries[:k]) + naive_root(entries[k:])).digest()


def naive_path(index, entries):
    if len(entries) == 1:
        return []
    if index < (k := split(entries)):
        return [*naive_path(index, entries[:k]), naive_root(entries[k:])]
    return [*naive_path(index - k, entries[k:]), naive_root(entries[:k])]


def grown(entries, resumed_at=()):
    """As the sealer does it: at some sizes it starts again from what it has stored."""
    frontier, stored = merkle.Frontier(), {}
    for index, entry in enumerate(entries):
        if index in resumed_at:
            frontier = merkle.Frontier(index, [stored[peak] for peak in merkle.subtrees(0, index)])
        stored |= {(index, height): one for height, one in enumerate(frontier.add(merkle.leaf_hash(entry)))}
    return frontier, stored


@given(st.integers(1, 300), st.sets(st.integers(0, 300)), st.data())
def test_roots_and_proofs_are_those_of_the_naive_tree(count, resumed_at, data):
    entries = [str(number).encode() for number in range(count)]
    frontier, stored = grown(entries, resumed_at)
    size = data.draw(st.integers(1, count))
    index, root = data.draw(st.integers(0, size - 1)), naive_root(entries[:size])

    proof = merkle.inclusion_proof(
        index, size, {one: stored[one] for one in merkle.needed_for_proof(index, size)}
    )

    leaf = merkle.leaf_hash(entries[index])
    assert frontier.root == naive_root(entries)
    assert proof == naive_path(index, entries[:size])
    assert merkle.is_included(leaf, index, size, proof, root)
    assert not merkle.is_included(merkle.leaf_hash(b"other"), index, size, proof, root)
    assert not merkle.is_included(leaf, index, size, [*proof, root], root)
    for other in {index - 1, index + 1, size}:
        assert not merkle.is_included(leaf, other, size, proof, root)
    for place in range(len(proof)):
        assert not merkle.is_included(leaf, index, size, [*proof[:place], leaf, *proof[place + 1 :]], root)


def test_the_root_of_certificate_transparencys_own_example():
    entries = [
        "",
        "00",
        "10",
        "2021",
        "3031",
        "40414243",
        "5051525354555657",
        "606162636465666768696a6b6c6d6e6f",
    ]

    assert merkle.Frontier().root == naive_root([])
    assert grown(map(bytes.fromhex, entries))[0].root.hex() == (
        "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"
    )


def test_the_example_note_of_gos_own_package_opens():
    key = Ed25519PublicKey.from_public_bytes(b64decode("ARpc2QcUPDhMQegwxbzhKqiBfsVkmqq/LDE4izWy10TW")[1:])
    text = "If you think cryptography is the answer to your problem,\n"
    text += "then you don't know what your problem is.\n"
    signature = "x08go/ZJkuBS9UG/SffcvIAQxVBtiFupLLr8pAcElZInNIuGUgYN1FFYC2pZSNXgKvqfqdngotpRZb6KE6RyyBwJnAM="

    assert notes.verified(f"{text}\n\u2014 PeterNeumann {signature}\n", [key]) == text


def test_a_checkpoint_opens_with_any_key_that_signed_it_and_with_no_other():
    new, old, other = (Ed25519PrivateKey.from_private_bytes(bytes([number]) * 32) for number in range(3))
    note = (checkpoint := notes.Checkpoint("soit/a", 12, bytes(32))).signed([new, old])

    assert [notes.Checkpoint.opened(note, [key.public_key()]) for key in (new, old)] == [checkpoint] * 2
    with pytest.raises(notes.InvalidNote, match="not signed by a trusted key"):
        notes.Checkpoint.opened(note, [other.public_key()])
    with pytest.raises(notes.InvalidNote, match="changed after"):
        notes.Checkpoint.opened(note.replace("\n12\n", "\n11\n"), [new.public_key()])


def test_numbers_are_sealed_alike_however_the_database_spells_them():
    assert repr(plain({"a": [1.0, -0.0, 1e23, 0.5, True]})) == repr({"a": [1, 0, 10**23, 0.5, True]})
