"""A workspace's log: adding to it, signing it, and proving what is in it."""

import logging
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from apps.audit import services as audit
from apps.core.data.canonical import canonical
from apps.core.db.bulk import insert_all
from apps.core.db.locks import lock_names
from apps.core.errors import Code, SoitError
from apps.core.scope import current_workspace_id, in_workspace, unscoped
from apps.core.telemetry import metrics
from apps.observe.models import Leaf, Log
from apps.observe.seal import keys, merkle
from apps.observe.seal.merkle import HASH_BYTES, Frontier, Subtree
from apps.observe.seal.notes import Checkpoint, InvalidNote
from apps.observe.seal.records import AT_ONCE, Record
from apps.observe.seal.shapes import moment
from apps.outbox import services as outbox
from apps.policy import revisions
from apps.tenancy.models import Workspace

logger = logging.getLogger(__name__)


class SealingStopped(SoitError):
    """The log no longer matches its last checkpoint. Signing more would vouch for the tampering."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            Code.SERVICE_UNAVAILABLE,
            f"Sealing has stopped: {fault}. The operator can check SOIT_SIGNING_KEY, and run "
            "`soit verify --ledger`.",
        )
        self.fault = fault


class Writer:
    def __init__(self, log: Log) -> None:
        self.log, self._frontier = log, _checked_frontier(log)

    def add(self, records: Sequence[Record]) -> None:
        now, leaves = timezone.now(), []
        for record in records:
            leaf = Leaf(
                id=record.id,
                created_at=now,
                workspace_id=self.log.workspace_id,
                log_id=self.log.id,
                index=self._frontier.size,
                digest=record.digest,
                parts=record.parts,
                content_digest=record.content_digest,
                version=record.version,
            )
            if record.labels and record.has_decrypted_labels:
                leaf.labels_salt = secrets.token_hex(32)
                leaf.labels_digest = record.labels_digest(leaf.labels_salt)
            leaf.hashes = b"".join(self._frontier.add(hash_of(leaf)))
            leaves.append(leaf)
        insert_all(leaves)
        _sign(self.log, Checkpoint(self.log.origin, self._frontier.size, self._frontier.root))
        transaction.on_commit(lambda: metrics.SEALED.inc(len(leaves)))


def entry_of(leaf: Leaf) -> dict[str, Any]:
    """Returns the entry that the Merkle tree hashes for a record."""
    return {
        "schema": leaf.version,
        "id": leaf.id,
        "sealed_at": moment(leaf.created_at),
        "parts": leaf.parts,
        "record_sha256": leaf.digest,
        "content_sha256": leaf.content_digest or None,
        **({"labels_sha256": leaf.labels_digest or None} if leaf.version > 1 else {}),
    }


def hash_of(leaf: Leaf) -> bytes:
    return merkle.leaf_hash(canonical(entry_of(leaf)))


def open_log() -> Log:
    """Returns the workspace's open log, creating it if there is none."""
    if (log := Log.objects.filter(closed_at=None).first()) is not None:
        return log
    with transaction.atomic():
        return _locked()


@contextmanager
def writing() -> Iterator[Writer]:
    """Opens a transaction with the log locked. Raises `Stopped` if it does not match its checkpoint."""
    try:
        with transaction.atomic():
            writer = Writer(_locked())
            if writer.log.fault:
                Log.objects.filter(id=writer.log.id).update(fault="")
            yield writer
    except SealingStopped as stop:
        if Log.objects.filter(closed_at=None).exclude(fault=stop.fault).update(fault=stop.fault):
            logger.error("In %s: %s", current_workspace_id(), stop.message)
        raise


def proofs(log: Log, indexes: Collection[int]) -> dict[int, list[bytes]]:
    known = _hashes(log, {one for index in indexes for one in merkle.needed_for_proof(index, log.size)})
    return {index: merkle.inclusion_proof(index, log.size, known) for index in indexes}


def covered_by_checkpoint(leaves: Sequence[Leaf]) -> set[str]:
    """Returns the ids of the leaves that a signed checkpoint covers.

    Each leaf must have been read in the same query as its log.
    """
    found = set()
    for log in {leaf.log for leaf in leaves}:
        own = [leaf for leaf in leaves if leaf.log_id == log.id and leaf.index < log.size]
        with suppress(InvalidNote):
            signed = Checkpoint.opened(log.checkpoint, keys.public())
            paths = proofs(log, [leaf.index for leaf in own])
            found |= {
                leaf.id
                for leaf in own
                if merkle.is_included(hash_of(leaf), leaf.index, signed.size, paths[leaf.index], signed.root)
            }
    return found


@transaction.atomic
def restart(**details: Any) -> Log:
    """Closes the log and starts a new one, with an audit event that records the old log's checkpoint."""
    old = _locked()
    Log.objects.filter(id=old.id).update(closed_at=timezone.now(), fault="")
    details |= {"checkpoint": old.checkpoint, "fault": old.fault}
    audit.record(audit.OPERATOR, "seal.restarted", old, details)
    # So that the bundles of later runs need nothing from the old log.
    for workspace in Workspace.objects.filter(id=old.workspace_id):
        revisions.renew(audit.OPERATOR, workspace)
    return _locked()


def sign_with_present_keys() -> None:
    """Re-signs checkpoints with the current keys, so that an idle log does not depend on an old key."""
    with unscoped():
        stale = list(Log.objects.exclude(signers=keys.fingerprint()).values_list("workspace_id", "id"))
    for workspace_id, log_id in stale:
        with in_workspace(workspace_id), transaction.atomic(), suppress(InvalidNote):
            log = Log.objects.select_for_update(no_key=True).get(id=log_id)
            if (checkpoint := Checkpoint.opened(log.checkpoint, keys.public())).origin == log.origin:
                _sign(log, checkpoint)


def announce_checkpoints() -> None:
    with unscoped():
        grown = list(Log.objects.filter(size__gt=F("announced_size"), fault=""))
    for log in grown:
        with in_workspace(log.workspace_id), transaction.atomic():
            if Log.objects.filter(id=log.id, announced_size__lt=log.size).update(announced_size=log.size):
                facts = {"origin": log.origin, "size": log.size, "checkpoint": log.checkpoint}
                outbox.publish("audit.checkpoint", facts)


def _locked() -> Log:
    lock_names([f"log of {current_workspace_id()}"])
    if (log := Log.objects.select_for_update(no_key=True).filter(closed_at=None).first()) is None:
        log = Log(workspace_id=current_workspace_id(), signed_at=timezone.now())
        log.save(force_insert=True)
        _sign(log, Checkpoint(log.origin, 0, Frontier().root))
    return log


def _sign(log: Log, checkpoint: Checkpoint) -> None:
    log.size, log.checkpoint = checkpoint.size, checkpoint.signed(keys.private())
    log.signers, log.signed_at = keys.fingerprint(), timezone.now()
    log.save(update_fields=["size", "checkpoint", "signers", "signed_at"])


def _checked_frontier(log: Log) -> Frontier:
    try:
        signed = Checkpoint.opened(log.checkpoint, keys.public())
    except InvalidNote as error:
        raise SealingStopped(f"the last checkpoint {error}") from None
    peaks = merkle.subtrees(0, log.size)
    known = _hashes(log, peaks)
    frontier = Frontier(log.size, [known[peak] for peak in peaks])
    has_grown = log.leaves.filter(index__gte=log.size).exists()
    if has_grown or signed != Checkpoint(log.origin, log.size, frontier.root):
        raise SealingStopped("the log does not match its last checkpoint")
    return frontier


def _hashes(log: Log, wanted: Collection[Subtree]) -> dict[Subtree, bytes]:
    """Reads the stored hash of each subtree. The hash is empty if the subtree's last leaf is missing."""
    indexes, stored = sorted({index for index, _ in wanted}), dict[int, bytes]()
    for start in range(0, len(indexes), AT_ONCE):
        rows = log.leaves.filter(index__in=indexes[start : start + AT_ONCE]).values_list("index", "hashes")
        stored |= {index: bytes(hashes) for index, hashes in rows}
    return {
        (index, height): stored.get(index, b"")[height * HASH_BYTES :][:HASH_BYTES]
        for index, height in wanted
    }
